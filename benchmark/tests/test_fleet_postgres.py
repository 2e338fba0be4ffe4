"""The fleet benchmark's arithmetic, its model of a node, and one small run."""

import os
from queue import Empty, SimpleQueue
from time import monotonic

import pytest

from pqcity_bench import postgres
from pqcity_bench.fleet import report
from pqcity_bench.fleet.members import Sealed
from pqcity_bench.fleet.run import Cpu, Figures, Rate, Rates
from pqcity_bench.fleet.traffic import drive
from pqcity_broker import mosquitto
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.receipt import Outcome, Receipt, Ticket
from pqcity_node.uplink import pace
from support.city import need, pqcity


class Wire:
    """Answers each frame at once, but for the first `lost`."""

    def __init__(self, key, lost=0):
        self.key, self.lost, self.answers, self.most = key, lost, SimpleQueue(), 0
        self.sent = 0

    def send(self, node, frame):
        self.sent += 1
        if self.sent > self.lost:
            receipt = Ticket.of(self.key, frame).seal(Receipt(Outcome.STORED))
            self.answers.put((node, receipt, monotonic()))
            self.most = max(self.most, self.answers.qsize())

    def receive(self, timeout):
        try:
            return self.answers.get(timeout=max(timeout, 0))
        except Empty:
            return None


def backlog(count):
    return [Sealed(f, Ticket.of(b"key", f)) for f in (os.urandom(8) for _ in range(count))]


def test_a_lost_frame_goes_again_and_the_window_grows_as_a_nodes_does(monkeypatch):
    monkeypatch.setattr(pace, "MIN_WAIT", 0.01)
    wire = Wire(b"key", lost=2)
    traffic = drive(wire, {"a": backlog(100)})
    assert (traffic.frames, wire.sent, wire.most) == (100, 102, pace.MAX_WINDOW)


def test_only_an_authentic_receipt_counts():
    with pytest.raises(Refused):
        drive(Wire(b"another key"), {"a": backlog(1)})


def test_sizing_follows_from_the_cost_of_a_message():
    cached, fetched = Rate(900, Cpu(0.001, 0.001, 0.0001)), Rate(500, Cpu(0.002, 0.001, 6e-5))
    rates = [Rates(name, 1, cached, fetched, 10_000) for name in ("SQLite", "PostgreSQL")]
    figures = Figures(0, 0, 60, {}, None, [], rates, 0.25)
    assert report.sizing(figures, 6_000) == ("6,000", "1", "1", "1%", "0.15 s", "86 GB")
    assert report.sizing(figures, 10**6) == (
        "1,000,000",
        "67",
        "34",
        "167%",
        "25.00 s",
        "14,400 GB",
    )
    limits = [round(nodes) for nodes, _ in report.limits(figures)]
    assert limits == [15_000, mosquitto.MAX_CONNECTIONS, 80_000, 300_000]


@pytest.mark.optional
def test_a_small_fleet_runs_through_every_stage():
    need(mosquitto.find() and postgres.programs(), "Mosquitto or PostgreSQL")
    table = pqcity("bench", "fleet", "--nodes=100", "--connections=5", "--period=1").stdout
    assert "| 315 messages in " in table
    assert "own connections: median, p99" in table
    for row in ("SQLite | 1 | cached", "PostgreSQL | 1 | fetched", "PostgreSQL | 2 | cached"):
        assert f"| {row} | " in table
    cpu = [line.split(" | ")[-1][:-2] for line in table.splitlines() if "| PostgreSQL | " in line]
    workers, database, *_ = zip(*(map(float, row.split(", ")) for row in cpu), strict=True)
    assert sum(workers) > 0 and sum(database) > 0  # so few messages may cost Mosquitto no tick
    assert table.index("Extrapolated") < table.index("| 1,000,000 | ")
