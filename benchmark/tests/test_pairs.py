"""The sweep, against a real server."""

import sqlite3
from contextlib import closing

import pytest

from pqcity_bench import testbed
from pqcity_bench.results.findings import findings
from pqcity_bench.studies import folder, pairs
from pqcity_bench.studies.clocks import Budget
from pqcity_bench.studies.rows import STEPS, Step
from pqcity_bench.studies.run import Run
from pqcity_core.errors import PqcityError
from pqcity_crypto import ALGORITHMS, algorithm


def test_the_usual_sweep_has_every_family_and_names_give_every_combination():
    swept = {(row.kind, row.family) for pair in pairs.select((), ()) for row in pair}
    assert swept == {(row.kind, row.family) for row in ALGORITHMS if row.kind != "cipher"}
    assert len(pairs.select(["ML-KEM"], ["Falcon-512,Ed25519"])) == 6


def test_packets_are_full_segments():
    assert [pairs.packets(size, 1500) for size in (1, 1460, 1461)] == [1, 1, 2]


def test_rows_agree_with_the_servers_and_say_what_it_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(testbed, "ALGORITHMS", [*map(algorithm, ("X-Wing", "ML-DSA-65"))])
    sweep, once = pairs.select((), ["Ed25519,ML-DSA-65"]), Budget(60, runs=1)
    with testbed.enrolled_node() as node:
        refused, row = pairs.measure(Run(tmp_path, "pi"), node, sweep, once, "http", False)
        columns = ", ".join(f"{step}_ns / 1000.0" for step in STEPS)
        query = f"SELECT device, readings, wire_bytes, {columns} FROM timings ORDER BY time DESC"
        with closing(sqlite3.connect(node.parent / "server/data/telemetry.db")) as database:
            theirs = database.execute(query).fetchone()
    assert theirs[:3] == ("pi", 100, row.frame_bytes)
    ours = [getattr(row, f"{step}_us") for step in STEPS]
    assert ours == pytest.approx(theirs[3:], rel=0.001, abs=0.01)  # as rounded in the file
    assert "does not accept Ed25519" in refused.problem and refused.round_trip_us is None
    assert not node.exists()


def test_the_sweep_alone_settles_the_stuttgart_rankings_of_what_it_ran(tmp_path):
    sweep = pairs.beside_default([algorithm("ML-KEM-768"), algorithm("SLH-DSA-SHA2-128f")])
    pairs.measure(Run(tmp_path), None, sweep, Budget(1, runs=5), "http", False)
    data = folder.load([tmp_path])
    steps = {(row.algorithm, row.operation): row for row in data.good(Step)}
    assert len(steps) == 4 * 3 and steps["ML-DSA-65", "sign"].rounds == 5
    outcomes = {finding.claim: finding.outcome for finding in findings(data)}
    assert outcomes["Dilithium signs fastest"].ours.startswith("sign: SLH-DSA-SHA2-128f takes")
    assert outcomes["Falcon-512 verifies fastest"].verdict == "not measured"


@pytest.mark.optional
def test_a_server_that_is_gone_ends_the_run(tmp_path):
    with testbed.enrolled_node() as node:
        node = node.rename(tmp_path / "node")
    with pytest.raises(PqcityError, match=r"no answer from the server \(cannot reach"):
        pairs.measure(Run(tmp_path), node, pairs.select(["X-Wing"], ()), Budget(0), "http")
