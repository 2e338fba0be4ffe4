"""Merging, verdicts, the page and the recommendation, on made-up measurements."""

import codecs
import re
import subprocess
import tomllib

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from pqcity.bench import bench
from pqcity_bench.machine import Machine
from pqcity_bench.results import report
from pqcity_bench.results.findings import findings
from pqcity_bench.results.inversions import UNEXPLAINED, inversions
from pqcity_bench.results.recommend import Needs, recommend
from pqcity_bench.results.verdicts import CONFIRMED, CONTRADICTED, NEEDS_PI, NOT_MEASURED, TIE
from pqcity_bench.studies import folder
from pqcity_bench.studies.rows import Count, Handshake, Payload, Primitive
from pqcity_bench.studies.timing import OPERATIONS
from pqcity_core.errors import PqcityError
from pqcity_crypto import algorithm
from pqcity_node.settings import config
from support import release

PI3, ZERO = "Raspberry Pi 3 Model B Rev 1.2", "Raspberry Pi Zero 2 W Rev 1.0"
MS = {  # keygen, then both operations
    "ML-KEM-512": (0.1, 0.1, 0.1),
    "ML-KEM-768": (1.18, 0.9, 1.12),
    "HQC-128": (20, 40, 60),
    "Classic-McEliece-348864": (3000, 1, 150),
    "ML-DSA-44": (1, 1, 0.8),
    "ML-DSA-65": (1, 1.55, 1.03),
    "Falcon-512": (50, 20, 0.3),
    "Falcon-1024": (150, 40, 0.6),
    "Rainbow-V-Classic": (9000, 234, 200),
    "Ed25519": (0.01, 0.01, 0.01),
}


def run(path, device="box", board="", slower=1, ms=MS):
    cpu = "Cortex-A53" if board else "Other"
    about = {"date": path.name, "cores": 4, "load": 0}
    folder.write(path, Machine, [Machine(device=device, board=board, cpu=cpu, **about)])
    copied = ("kind", "family", "level", "status", "public_bytes", "output_bytes")
    rows = [
        Primitive(
            device=device,
            algorithm=row.name,
            backend=row.backends[-1],
            operation=operation,
            mean_us=time * 1000 * slower,
            median_us=time * 1000 * slower,
            runs=20,
            rounds=20,
            ci_low_us=time * 980 * slower,
            ci_high_us=time * 1020 * slower,
            **{name: getattr(row, name) for name in copied},
        )
        for row in map(algorithm, ms)
        for operation, time in zip(OPERATIONS[row.kind], ms[row.name], strict=True)
    ]
    folder.write(path, Primitive, rows)
    return path


def add_backend(path, name, backend, faster):
    rows = folder.read(path, Primitive)
    times = ("mean_us", "ci_low_us", "ci_high_us")
    more = [
        replace(row, backend=backend, **{time: getattr(row, time) / faster for time in times})
        for row in rows
        if (row.algorithm, row.backend) == (name, "pqclean")
    ]
    folder.write(path, Primitive, rows + more)


def outcome(words, *folders):
    (found,) = (f for f in findings(folder.load(folders)) if words in f"{f.study} {f.claim}")
    return found.outcome


def verdict(words, *folders):
    return outcome(words, *folders).verdict


@pytest.mark.parametrize(
    ("words", "board", "change", "expected"),
    [
        ("fastest KEM", "", {}, CONFIRMED),
        ("fastest KEM", "", {"HQC-128": (20, 40, 0.01)}, CONTRADICTED),
        ("fastest KEM", "", {"HQC-128": (20, 40, 0.098)}, TIE),
        ("fastest KEM", "", {"HQC-128": (20, 40, 0.102)}, TIE),
        ("HQC encapsulates slowest", "", {"HQC-128": (20, 1.01, 60)}, TIE),
        ("HQC encapsulates slowest", "", {}, CONFIRMED),
        ("HQC encapsulates slowest", "", {"HQC-128": (20, 0.95, 60)}, CONTRADICTED),
        ("Dilithium signs", "", {}, CONFIRMED),
        ("Falcon-512 verifies", "", {}, CONFIRMED),
        ("Falcon-512 verifies", "", {"ML-DSA-44": (1, 1, 0.1)}, CONTRADICTED),
        ("Falcon makes keys", "", {}, CONTRADICTED),
        ("Falcon makes keys", "", {"Falcon-512": (0.5, 20, 0.3)}, CONFIRMED),
        ("Rainbow V", "", {}, NEEDS_PI),
        ("Rainbow V", PI3, {}, CONFIRMED),
        ("Rainbow V", PI3, {"Rainbow-V-Classic": (9000, 500, 200)}, CONTRADICTED),
        ("100 to 250 ms", ZERO, {}, CONFIRMED),
        ("over 17 s", PI3, {}, NOT_MEASURED),
        ("1.18 / 0.9", PI3, {}, CONFIRMED),
        ("1.18 / 0.9", PI3, {"ML-KEM-768": (1.18, 0.9, 0.1)}, CONTRADICTED),
        ("0.11 / 0.11", PI3, {}, NEEDS_PI),
        ("0.11 / 0.11", "Raspberry Pi 4 Model B Rev 1.5", {}, CONTRADICTED),
        ("about 50 ms", "", {}, CONTRADICTED),
        ("about 50 ms", "", {"ML-KEM-768": (50, 50, 50)}, CONFIRMED),
        ("about 50 ms", PI3, {}, NOT_MEASURED),
        ("20% slower", PI3, {}, NEEDS_PI),
    ],
)
def test_a_verdict_follows_the_measurements(tmp_path, words, board, change, expected):
    assert verdict(words, run(tmp_path, board=board, ms=MS | change)) == expected


def test_a_ranking_that_turns_on_the_back_end_says_so_in_the_details(tmp_path):
    add_backend(run(tmp_path), "ML-DSA-44", "native", faster=10)
    found = outcome("Falcon-512 verifies", tmp_path)
    assert found[:2] == (CONFIRMED, "verify: Falcon-1024 takes 2.0 times as long")
    assert found.details[1].startswith("Fastest back ends: contradicted")
    assert "ML-DSA-44 80 µs (native, 20 runs)" in found.details[1]


def test_counts_judge_a_ranking_apart_from_times_and_never_a_time(tmp_path):
    def counts(falcon):
        same = {"device": "A53", "backend": "pqclean", "operation": "sign", "runs": 3}
        signers = ("ML-DSA-65", "ML-DSA", 100), ("Falcon-1024", "Falcon", falcon)
        rows = [Count(algorithm=a, family=f, instructions=n, **same) for a, f, n in signers]
        folder.write(run(tmp_path), Count, rows)
        return outcome("Dilithium signs", tmp_path)

    assert [counts(n).by_count for n in (200, 105, 50)] == [CONFIRMED, TIE, CONTRADICTED]
    assert counts(50).verdict == CONFIRMED
    time = outcome("1.55 / 1.03", tmp_path)
    assert time.verdict == NEEDS_PI and "100 instructions (pqclean, 3 runs)" in time.details[0]


def test_counts_merge_once_and_stay_in_a_report_that_is_written_again(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "can_plot", lambda: False)
    counts = [Count(device="A53", algorithm="X-Wing", backend="native", family="X", instructions=9)]
    for name in "ab":
        folder.write(run(tmp_path / name), Count, counts)
    merged = folder.load([tmp_path / "a", tmp_path / "b"])
    assert merged.all(Count) == counts and merged.devices == ["box", "box (2)"]
    report.write(folder.load([run(tmp_path / "new")]), tmp_path / "a")
    assert "| X-Wing | native |" in (tmp_path / "a/details.md").read_text()


def test_a_larger_set_that_is_clearly_faster_is_listed_with_its_cause(tmp_path):
    ms = {
        "ML-DSA-44": (1, 1, 1),
        "ML-DSA-65": (2, 0.5, 0.99),
        "SLH-DSA-SHA2-192s": (1, 9, 1),
        "SLH-DSA-SHA2-256s": (2, 8, 2),
        "SLH-DSA-SHA2-256f": (1, 1, 1),
    }
    found = inversions(folder.load([run(tmp_path, ms=ms)]))
    assert [(*i.larger.row.job, i.larger.row.operation, i.cause == UNEXPLAINED) for i in found] == [
        ("ML-DSA-65", "pqclean", "sign", True),
        ("SLH-DSA-SHA2-256s", "pycryptodome", "sign", False),
    ]


def test_a_ranking_with_no_rival_is_not_confirmed(tmp_path):
    assert verdict("fastest KEM", run(tmp_path, ms={"ML-KEM-768": (1, 1, 1)})) == NOT_MEASURED


@pytest.mark.parametrize(("slower", "expected"), [(1.2, CONFIRMED), (1, CONTRADICTED)])
def test_two_pis_are_compared(tmp_path, slower, expected):
    folders = run(tmp_path / "a", "3B", PI3), run(tmp_path / "b", "zero", ZERO, slower)
    assert verdict("20% slower", *folders) == expected


@pytest.mark.parametrize(("sent", "expected"), [(10_200, CONFIRMED), (15_000, CONTRADICTED)])
def test_handshake_bytes_are_compared(tmp_path, sent, expected):
    suite = {"kind": "pq", "group": "MLKEM768", "signature": "ML-DSA-65", "client_bytes": 1400}
    folder.write(run(tmp_path), Handshake, [Handshake(device="box", server_bytes=sent, **suite)])
    assert verdict("11,694", tmp_path) == verdict("7,480", tmp_path) == expected


@pytest.mark.parametrize(
    ("large", "each", "expected"), [(32, 3370, CONFIRMED), (2, 100, CONTRADICTED)]
)
def test_payload_ratios_are_compared_by_the_studys_method(tmp_path, large, each, expected):
    times = ("X25519", 5e8, 1), ("X25519", 16e9, large), ("ML-KEM-768", 5e8, 1.3)
    same = {"device": "box", "cipher": "c", "each_block_extrapolated_us": each}
    rows = [Payload(kem=kem, size_bytes=int(n), encrypt_us=us, **same) for kem, n, us in times]
    folder.write(run(tmp_path), Payload, rows)
    assert verdict("35 times", tmp_path) == verdict("3,000 times", tmp_path) == expected
    assert outcome("3,000 times", tmp_path).ours.startswith(f"{each:,} times")


def test_the_first_releases_folder_merges_and_its_close_times_tie(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "can_plot", lambda: False)
    command = ["git", "-C", release.CHECKOUT, "archive", release.FIRST, "results"]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("this checkout's history does not reach the release")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    old = tmp_path / "results"
    before = folder.load([old])
    page = report.write(folder.load([old, run(tmp_path / "new")]), old).read_text()
    (device,) = before.devices
    assert folder.load([old]).good(Primitive, device) == before.good(Primitive)
    assert len(before.good(Primitive)) == 482 and "not taken in rounds" in page
    advice = recommend(before, None, None, Needs(level=1, native=True))
    assert 'signature = "ML-DSA-44"' in advice and "A tie in time" in advice


def test_runs_merge_once_each_and_like_names_stay_apart(tmp_path):
    one, two = run(tmp_path / "1"), run(tmp_path / "2", slower=2)
    merged = folder.load([one, two, one])
    assert merged.devices == ["box", "box (2)"]
    assert [merged.good(Primitive, name)[0].mean_us for name in merged.devices] == [100, 200]


def test_a_table_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    clean = folder.load([run(tmp_path, "=1+1")])
    for path in tmp_path.glob("*.csv"):
        text = path.read_bytes()
        assert b"\n'=1+1," in text
        text = text.replace(b"False", b"FALSE").replace(b"\n", b"\r\n") + b",,\r\n"
        path.write_bytes(codecs.BOM_UTF8 + text)
    assert folder.load([tmp_path]) == clean and clean.devices == ["=1+1"]
    (tmp_path / "machines.csv").write_text("device;date\nbox;today\n")
    with pytest.raises(PqcityError, match=r"machines\.csv is not a table .* with commas"):
        folder.load([tmp_path])


def test_without_plots_the_page_says_so_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "can_plot", lambda: False)
    result = CliRunner().invoke(bench, ["report", str(run(tmp_path, "<b>|[x](y)"))])
    page = (tmp_path / "README.md").read_text()
    assert result.stdout == f"{tmp_path / 'README.md'}\n"
    assert ".[plots]" in result.stderr and ".[plots]" in page
    assert r"\<b\>\|\[x\](y)" in page and "<b>" not in page
    details = (tmp_path / "details.md").read_text()
    assert "Fukuoka" in details and "<b>" not in details
    assert "| Falcon makes keys fastest | contradicted |" in page


@pytest.mark.system
def test_the_page_shows_each_plot_and_leaves_no_stale_one(tmp_path):
    out = tmp_path / "out"
    (out / "plots").mkdir(parents=True)
    (out / "plots/old.png").touch()
    (out / "README.md").write_text("Written by `pqcity bench report`. ![](plots/old.png)")
    ms = {"X-Wing": (1, 2, 3), "ML-DSA-65": (1, 2, 3)}
    data = folder.load([run(tmp_path / "in", "$\\x$ ../..", ms=ms)])
    top = report.write(data, out).read_text().partition("\n## ")[0]
    assert "X-Wing with ML-DSA-65**" in top and top.count("](plots/") == 1
    assert "4 ms at the node, 6 ms at the server and 4,431 bytes" in top
    shown = re.findall(r"\(plots/(.*)\)", (out / "details.md").read_text())
    assert sorted(shown) == sorted(path.name for path in (out / "plots").iterdir())
    assert len(shown) == 10 and folder.load([out]) == data


def test_the_page_explains_a_smaller_set_that_runs_on_slower_code(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "can_plot", lambda: False)
    add_backend(run(tmp_path), "ML-KEM-768", "cryptography", faster=100)
    page = report.write(folder.load([tmp_path]), tmp_path).read_text()
    assert "| Fastest, level 1 | ML-KEM-768 + ML-DSA-44 |" in page
    assert "ML-KEM-512 is slower than ML-KEM-768 because a default install runs it on `pq" in page


def test_a_report_loses_no_other_devices_measurements(tmp_path):
    with pytest.raises(PqcityError, match="'pi' that would be lost"):
        report.write(folder.load([run(tmp_path / "a")]), run(tmp_path / "b", "pi"))


@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("report", "README.md", "# Benchmark results\nMy own."),
        ("all", "details.md", "Mine"),
        ("report", "primitives.csv", "name,price\ncube,3\n"),
        ("report", "plots/kems-sizes.png", "a drawing"),
        ("pi", "machines.csv", "lathe,drill\n"),
        ("leakage", "leakage.csv", "device,subject,backend,my note\na,b,c,d\n"),
        ("payload", "payload.csv", ""),
    ],
)
def test_out_overwrites_only_a_benchmarks_own_files(tmp_path, monkeypatch, command, name, text):
    drawn = [("kems-sizes.png", "title", b"")]
    monkeypatch.setattr("pqcity_bench.results.plots.draw", lambda _: drawn)
    theirs = tmp_path / "out" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text(text)
    runs = [str(run(tmp_path / "in"))] * (command == "report")
    result = CliRunner().invoke(bench, [command, *runs, "--out", str(tmp_path / "out")])
    assert f"{theirs} is not" in str(result.exception) and theirs.read_text() == text
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == [theirs]


@pytest.mark.parametrize(
    ("needs", "kem", "signature"),
    [
        (Needs(), "ML-KEM-768", "ML-DSA-65"),
        (Needs(level=1), "ML-KEM-512", "ML-DSA-44"),
        (Needs(level=1, max_bytes=2000, candidates=True), "ML-KEM-512", "Falcon-512"),
        (Needs(level=1, max_ms=30, candidates=True), "Classic-McEliece-348864", "Falcon-512"),
        # Seldom sending, McEliece's key outweighs its ciphertexts; often, the server falls behind.
        (Needs(1, max_ms=30, per_minute=0.01, candidates=True), "ML-KEM-512", "Falcon-512"),
        (Needs(1, max_ms=30, per_minute=600, candidates=True), "ML-KEM-512", "Falcon-512"),
        (Needs(1, max_ms=30, per_minute=6000, candidates=True), "ML-KEM-512", "ML-DSA-44"),
    ],
)
def test_the_recommendation_is_a_node_toml(tmp_path, needs, kem, signature):
    lines = recommend(folder.load([run(tmp_path)]), None, None, needs)
    assert tomllib.loads(lines) == {"kem": kem, "signature": signature}
    (tmp_path / "node.toml").write_text(lines)
    assert config.load(tmp_path).kem == kem


@pytest.mark.parametrize(
    ("needs", "complaint"),
    [
        (Needs(level=5), "level 5 or more"),
        (Needs(max_ms=1), r"the fastest takes 2\.45 ms"),
        (Needs(max_bytes=1000), "the least is 4,399.*--candidates"),
    ],
)
def test_needs_that_nothing_meets_are_told_how_near_they_came(tmp_path, needs, complaint):
    with pytest.raises(PqcityError, match=complaint):
        recommend(folder.load([run(tmp_path)]), None, None, needs)


def test_the_recommendation_quotes_a_default_install_and_never_the_lab(tmp_path):
    run(tmp_path, ms=MS | {"SQIsign-I": (1, 0.1, 0.1)})
    add_backend(tmp_path, "Falcon-512", "pqclean-rs", faster=100)
    add_backend(tmp_path, "ML-DSA-44", "native", faster=10)
    data, needs = folder.load([tmp_path]), Needs(level=1, max_ms=5, candidates=True)
    plain, native = (recommend(data, None, None, needs._replace(native=n)) for n in (False, True))
    assert 'signature = "ML-DSA-44"  # sign 1 ms (pqclean, 20 runs)' in plain
    assert 'signature = "ML-DSA-44"  # sign 100 µs (native, 20 runs)' in native


def test_an_implementation_with_an_advisory_is_never_recommended(tmp_path):
    data = folder.load([run(tmp_path, ms=MS | {"HQC-128": (0.01, 0.01, 0.01)})])
    assert "HQC" not in recommend(data, None, None, Needs(level=1, candidates=True))


@pytest.mark.parametrize(("sign", "chosen", "ties"), [(0.99, "44", 1), (0.8, "65", 0)])
def test_a_tie_is_called_one_and_goes_to_fewer_bytes(tmp_path, sign, chosen, ties):
    data = folder.load([run(tmp_path, ms=MS | {"ML-DSA-65": (1, sign, 0.8)})])
    lines = recommend(data, None, None, Needs(level=1))
    assert tomllib.loads(lines)["signature"] == f"ML-DSA-{chosen}"
    assert lines.count("# A tie in time: ML-KEM-512 + ML-DSA-65") == ties


def test_among_several_devices_the_node_must_be_named(tmp_path):
    data = folder.load([run(tmp_path / "a", "pi", slower=10), run(tmp_path / "b", "rack")])
    with pytest.raises(PqcityError, match="--device as one of 'pi', 'rack'"):
        recommend(data, None, None, Needs())
    assert "24.5 ms on 'pi', 2.15 ms on the server" in recommend(data, "pi", "rack", Needs())
