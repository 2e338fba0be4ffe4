"""Each benchmark, briefly, through the command. `make test-bench` runs the optional ones."""

import csv
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from pqcity_bench import machine
from pqcity_bench.studies.rows import STEPS
from pqcity_crypto import algorithm

NAMES = ("ML-KEM-768", "ML-DSA-65", "Falcon-512", "Ed25519", "HAWK-512", "AES-256-GCM")


def bench(*arguments, cwd, code=0):
    command = [Path(sys.executable).with_name("pqcity"), "bench", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


def rows(folder, name):
    with (folder / "bench-results" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["primitives", "--algorithm", "ML-KEN-768"], "did you mean ML-KEM-768"),
        (["payload", "--kem", "ML-DSA-65"], "is not a kem"),
        (["pairs", "--dir", "."], "holds no enrolled node"),
        (["leakage", "--kem", "ML-DSA-65"], "is not a kem"),
        (["recommend"], "holds no measurements"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, complaint):
    done = bench(*arguments, cwd=tmp_path, code=1)
    assert complaint in done.stderr and done.stderr.count("\n") == 1
    assert not done.stdout and not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def openssl():
    return Path(os.environ.get("OPENSSL", "build/openssl/bin/openssl")).absolute()


@pytest.fixture(scope="module")
def whole(tmp_path_factory, openssl):
    folder = tmp_path_factory.mktemp("whole")
    arguments = "--algorithm", ",".join(NAMES), "--seconds", 0.05, "--largest", "100MB"
    done = bench("all", *arguments, "--openssl", openssl, cwd=folder)
    assert done.stdout == "bench-results/README.md\n"
    return folder


@pytest.mark.optional
def test_primitives_cover_every_back_end(whole):
    found = rows(whole, "primitives")
    for known in map(algorithm, NAMES):
        own = [row for row in found if row["algorithm"] == known.name]
        assert {row["backend"] for row in own} == set(known.backends)
        assert {row["backend"] for row in own if row["mean_us"]} == set(known.available)
    for row in found:
        assert row["problem"].startswith("not installed") or int(row["peak_kb"]) > 0
    scaling = {(row["using"], int(row["workers"])) for row in rows(whole, "scaling")}
    assert {("threads", 1), ("processes", min(16, machine.cores()))} <= scaling


@pytest.mark.optional
def test_pairs_give_eight_steps_in_four_settings(whole):
    found = [row for row in rows(whole, "pairs") if "not installed" not in row["problem"]]
    assert {row["signature"] for row in found} >= {"ML-DSA-65", "Falcon-512", "Ed25519"}
    assert all(row[f"{step}_us"] for row in found for step in (*STEPS, "round_trip"))
    default = {
        (row["transport"], row["compression"]): row
        for row in found
        if (row["kem"], row["signature"]) == ("X-Wing", "ML-DSA-65")
    }
    for transport in ("mqtt", "http"):
        small, large = default[transport, "True"], default[transport, "False"]
        assert 1120 + 3309 < int(small["frame_bytes"]) < 7000
        assert 42_700 + 1120 + 3309 < int(large["frame_bytes"]) < 49_000
        assert int(large["packets_512"]) == -(-int(large["frame_bytes"]) // 472)


@pytest.mark.optional
def test_payloads_take_flat_memory(whole):
    found = [row for row in rows(whole, "payload") if row["kem"] == "X25519"]
    assert [int(row["size_bytes"]) for row in found] == [10**power for power in range(3, 9)]
    assert int(found[-1]["peak_kb"]) - int(found[0]["peak_kb"]) < 10_000


@pytest.mark.optional
def test_handshakes_carry_the_keys_that_they_name(whole):
    found = {(row["group"], row["signature"]): row for row in rows(whole, "tls")}
    assert {row["kind"] for row in found.values()} == {"classical", "hybrid", "post-quantum"}
    assert all(int(row["runs"]) for row in found.values())
    classical, quantum = found["X25519", "ED25519"], found["MLKEM768", "ML-DSA-65"]
    assert int(classical["client_bytes"]) < 500 and 1184 < int(quantum["client_bytes"]) < 1600
    assert 0 < int(quantum["server_bytes"]) - (1088 + 1952 + 2 * 3309) < 700


@pytest.mark.optional
def test_the_report_and_the_recommendation(whole):
    page, details = ((whole / "bench-results" / n).read_text() for n in ("README.md", "details.md"))
    assert "11,694 bytes | confirmed" in page and "It flagged the function that leaks" in page
    assert page.count("](plots/") == 1 and "## Pairs" in details
    assert details.count("](plots/") == len(list(whole.glob("bench-results/plots/*.png"))) == 12
    advice = tomllib.loads(bench("recommend", cwd=whole).stdout)
    assert advice == {"kem": "ML-KEM-768", "signature": "ML-DSA-65"}


@pytest.mark.optional
def test_each_command_resumes_and_prints_what_the_folder_holds(whole, openssl):
    before = {path: path.read_bytes() for path in whole.glob("bench-results/[lpts]*.csv")}
    for arguments, shown in (
        (["primitives", "--algorithm", "ed25519"], "verify"),
        (["pairs", "--signature", "ed25519", "--transport", "http"], "Round trip"),
        (["payload", "--largest", "1MB"], "100 KB"),
        (["leakage", "--kem", "ml-kem-768"], "does not prove constant time"),
        (["tls", "--openssl", openssl], "X25519MLKEM768"),
    ):
        assert shown in bench(*arguments, cwd=whole).stdout
    assert len(before) == 7 and before == {path: path.read_bytes() for path in before}
