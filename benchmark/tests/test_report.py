"""Merging, verdicts, the page and the recommendation, on made-up measurements."""

import codecs
import re
import tomllib

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from pqcity.bench import bench
from pqcity_bench.machine import Machine
from pqcity_bench.results import report
from pqcity_bench.results.findings import CONFIRMED, CONTRADICTED, NEEDS_PI, NOT_MEASURED, findings
from pqcity_bench.results.recommend import Needs, recommend
from pqcity_bench.studies import folder
from pqcity_bench.studies.rows import Handshake, Payload, Primitive
from pqcity_bench.studies.timing import OPERATIONS
from pqcity_core.errors import PqcityError
from pqcity_crypto import algorithm
from pqcity_node import config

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
            device=device, algorithm=row.name, backend=row.backends[-1], operation=operation,
            mean_us=time * 1000 * slower, median_us=time * 1000 * slower, runs=1,
            **{name: getattr(row, name) for name in copied},
        )
        for row in map(algorithm, ms)
        for operation, time in zip(OPERATIONS[row.kind], ms[row.name], strict=True)
    ]  # fmt: skip
    folder.write(path, Primitive, rows)
    return path


def verdict(words, *folders):
    (found,) = (f for f in findings(folder.load(folders)) if words in f"{f.study} {f.claim}")
    return found.verdict


@pytest.mark.parametrize(
    ("words", "board", "change", "expected"),
    [
        ("fastest KEM", "", {}, CONFIRMED),
        ("fastest KEM", "", {"HQC-128": (20, 40, 0.01)}, CONTRADICTED),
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


def test_a_ranking_that_turns_on_the_back_end_says_so(tmp_path):
    rows = folder.read(run(tmp_path), Primitive)
    vectorised = [replace(r, backend="native", median_us=9) for r in rows if r.family == "ML-DSA"]
    folder.write(tmp_path, Primitive, rows + vectorised)
    (found,) = (f for f in findings(folder.load([tmp_path])) if "verifies" in f.claim)
    assert found.verdict == CONFIRMED and "But contradicted on the fastest" in found.ours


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
    ("large", "kem", "expected"), [(32, 3000, CONFIRMED), (2, 1, CONTRADICTED)]
)
def test_payload_ratios_are_compared(tmp_path, large, kem, expected):
    times = ("X25519", 5e8, 1), ("X25519", 16e9, large), ("ML-KEM-768", 5e8, kem)
    rows = [
        Payload(device="box", kem=name, cipher="c", size_bytes=int(size), encrypt_us=time)
        for name, size, time in times
    ]
    folder.write(run(tmp_path), Payload, rows)
    assert verdict("35 times", tmp_path) == verdict("3,000 times", tmp_path) == expected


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
    assert "Fukuoka" in page and "| Falcon makes keys fastest | contradicted |" in page


def test_the_page_shows_each_plot_and_leaves_no_stale_one(tmp_path):
    out = tmp_path / "out"
    (out / "plots").mkdir(parents=True)
    (out / "plots/old.png").touch()
    (out / "README.md").write_text("# Benchmark results\n![](plots/old.png)")
    data = folder.load([run(tmp_path / "in", "$\\x$ ../..", ms={"ML-KEM-768": (1, 2, 3)})])
    shown = re.findall(r"\(plots/(.*)\)", report.write(data, out).read_text())
    assert sorted(shown) == sorted(path.name for path in (out / "plots").iterdir())
    assert len(shown) == 5 and folder.load([out]) == data


def test_a_report_overwrites_nothing_of_others(tmp_path):
    data = folder.load([run(tmp_path / "a")])
    with pytest.raises(PqcityError, match="'pi' that would be lost"):
        report.write(data, run(tmp_path / "b", "pi"))
    (tmp_path / "README.md").write_text("# My project")
    with pytest.raises(PqcityError, match="not a benchmark report"):
        report.write(data, tmp_path)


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


def test_among_several_devices_the_node_must_be_named(tmp_path):
    data = folder.load([run(tmp_path / "a", "pi", slower=10), run(tmp_path / "b", "rack")])
    with pytest.raises(PqcityError, match="--device as one of 'pi', 'rack'"):
        recommend(data, None, None, Needs())
    assert "24.5 ms on 'pi', 2.15 ms on the server" in recommend(data, "pi", "rack", Needs())
