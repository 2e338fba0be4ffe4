"""Notices, through Apprise to a webhook, with the passing of time simulated."""

import json
import time
from contextlib import closing

import pytest

from pqcity_core.protocol.frames import Reason
from pqcity_server.publish import server_health
from pqcity_server.publish.notices.alarms import Pace
from pqcity_server.publish.notices.crossings import _counts, _Reading
from pqcity_server.publish.notices.watch import Watch
from pqcity_server.store import cursors
from support.simulator import reading
from support.targets import Hook, forward
from support.web import described

HOUR = 3600
LIMITS = 'series = [{series = "1", high = 100, low = 0, no_data = 9999}]'


class Operator:
    def __init__(self, server, hook):
        self.server, self.hook, self.ids = server, hook, iter(range(10**6))
        server.configure(f'zone = "Asia/Kolkata"\nnotify = ["json://{hook.address}/s3cret"]')
        self.passed = self.clock_error = 0
        self.restart()

    def restart(self, ago=0):
        """As after `kill -9`. The database has the real time, so a long run starts in the past."""
        clocks = lambda: time.time() + self.passed + self.clock_error, lambda: self.passed
        self.passed = -ago
        self.watch = Watch(self.server.folder, self.server.authority.config, *clocks)
        self.watch.chores[1]()
        self.passed = 0

    def wait(self, seconds=2, steps=3):
        """The notices that came meanwhile."""
        for _ in range(steps):
            for chore in self.watch.chores:
                chore()
            self.passed += seconds / (steps - 1)
        notices = [json.loads(body)["message"] for body in self.hook.taken]
        self.hook.taken.clear()
        return notices

    def measure(self, node, *values, age=0):
        now = time.time() - age
        node.capture(*(reading(next(self.ids), value, now) for value in values))
        node.drain()


@pytest.fixture
def operator(server):
    with closing(Hook()) as hook:
        yield Operator(server, hook)


def test_one_notice_for_a_crossing_one_for_its_end_and_few_for_flapping(server, operator):
    server.configure(LIMITS)
    node = server.enrol("pi", mode=None)
    node.capture(described("1", name="River\n<b>level", unit="cm"))
    operator.measure(node, *[150, 50] * 20, age=2 * HOUR)  # a backfill
    operator.measure(node, 150, age=-(10**9))
    operator.measure(node, 100, 9999, "high")
    assert operator.wait() == []
    operator.measure(node, 100.5, 120)
    (notice,) = operator.wait()
    what = "IST  River <b>level (series 1) of pi is "
    assert notice.endswith(f"{what}above its high limit of 100 cm: 100.5 cm.")
    operator.restart()
    operator.measure(node, 50, age=600)  # a latecomer
    operator.measure(node, 130)
    assert operator.wait() == []
    operator.measure(node, 90)
    (notice,) = operator.wait()
    assert notice.endswith(f"{what}back within its high limit of 100 cm: 90 cm.")

    notices = []
    for value in [101, 99] * 6:
        operator.measure(node, value)
        notices += operator.wait(20)
    assert len(notices) == 1 and "above" in notices[0]
    operator.restart()
    assert ["back within" in each for each in operator.wait(200, 6)] == [True]
    operator.measure(node, -1)
    assert "below its low limit of 0 cm: -1 cm" in operator.wait()[0]
    toml = server.folder / "server.toml"
    toml.write_text(toml.read_text().replace("low = 0,", ""))
    server.upkeep()
    assert "no longer held to a low limit" in operator.wait()[0]


def test_a_flood_is_told_after_the_recipient_and_the_server_were_down(server, operator):
    server.configure(LIMITS)
    node, hook = server.enrol("pi"), operator.hook
    hook.answer, hook.location = lambda _: 307, f"{hook.url}/elsewhere"
    for value in 150, 50:
        operator.measure(node, value)
        assert operator.wait() == []
    (trouble,) = server_health.survey(server.db, server.folder, time.time()).troubles
    assert trouble.cause == "Notices to URL 1 (json) fail: it answered HTTP 307."
    assert {path for path, _ in hook.requests} == {"/s3cret"}
    assert "s3cret" not in (server.folder / "keys" / "notices.json").read_text()
    operator.restart()
    hook.answer = lambda _: 200
    (notice,) = operator.wait()
    assert ["above" in notice, "back within" in notice.splitlines()[1]] == [True, True]
    assert not server_health.survey(server.db, server.folder, time.time()).troubles

    operator.measure(node, 151)
    assert "151" in operator.wait()[0]
    server.db.change("DELETE FROM series_info")  # as an erasure does
    assert operator.wait(2 * HOUR, 5) == []
    assert ": 151" not in (server.folder / "keys" / "notices.json").read_text()


@pytest.mark.parametrize(
    ("times", "receipts", "counted"),
    [
        ([0, 1, 2], [10, 10, 10], [0, 0, 0]),  # a backfill
        ([0, 1, 2], [0, 10, 10], [1, 1, 1]),  # a backlog after an outage
        ([0, 1, 2], [3, 4, 5], [0, 1, 1]),  # a service that always publishes late
        ([1000, 1001, 1002], [0, 1, 2], [0, 1, 1]),  # a wrong clock
        ([1000, 1001, 2], [0, 1, 2], [0, 1, 1]),  # which is put right
        ([0, 1000, 1], [0, 0.5, 1], [1, 0, 1]),  # one wrong date hides nothing
    ],
)
def test_which_readings_count(times, receipts, counted):
    pace = Pace(times[0] * HOUR, receipts[0] * HOUR)
    pairs = zip(times, receipts, strict=True)
    found = [_counts(pace, _Reading("", 1, 0, 2, t * HOUR, r * HOUR)) for t, r in pairs]
    assert found == counted


def test_silence_is_told_once_and_never_blamed_on_the_servers_own_stop(server, operator):
    names = [f"n{n:02}" for n in range(40)]
    rows = [(name, b"", 0, time.time() - 2 * HOUR) for name in names]
    server.db.insert("node (name, identity, enrolled, last_seen)", rows)
    assert operator.wait(60) == []
    operator.restart(ago=HOUR)
    operator.clock_error = 10**8
    assert operator.wait(60) == []
    operator.clock_error = 0
    operator.restart(ago=HOUR)
    (notice,) = operator.wait(60)
    assert "40 nodes are silent: n00; n01;" in notice and notice.endswith("n29 and 10 more.")
    operator.restart(ago=HOUR)
    assert operator.wait(60) == []
    notices = []
    for name in names:
        server.db.change("UPDATE node SET last_seen = ? WHERE name = ?", time.time(), name)
        notices += operator.wait(10, 2)
    notices += operator.wait(600)
    assert len(notices) <= 4 and "n00 is reporting again." in notices[0]
    assert "nodes are reporting again" in notices[-1]


def test_a_silent_series_of_a_node_that_reports(server, operator):
    node, now = server.enrol("pi"), time.time()
    node.capture(*(reading(n, time=now - 3 * HOUR + 60 * n) for n in range(100, 110)))
    node.capture(*(reading(n, time=now - 3 * HOUR + 60 * n) for n in range(100)))
    node.drain()
    operator.restart(ago=HOUR)
    assert operator.wait(70) == []  # the node has only just connected
    server.db.change("UPDATE node SET active_since = ?", now - HOUR)
    (notice,) = operator.wait(140, 5)
    assert "Series 1 of pi has had no reading for 7" in notice
    node.capture(reading(200, time=now))
    node.drain()
    assert "Series 1 of pi has readings again." in operator.wait(140, 5)[0]


def test_the_fleets_and_the_servers_other_faults(server, operator, monkeypatch):
    def beat(backlog):
        status = {"version": "1", "backlog": backlog, "backlog_age": 700, "interval": 900}
        node.sender.beat(json.dumps(status).encode())
        node.settle()

    node = server.enrol("pi")
    beat(0)
    beat(100)
    assert operator.wait(20) == []
    beat(200)
    server.configure(forward(type="webhook", url="http://127.0.0.1/s3cret", name="archive"))
    operator.measure(node, 1)
    server.db.change("UPDATE batch SET time = time - 700")
    cursors.note_error(server.db, "archive", "HTTP 503")
    server.ingest.writer.refusals.count("pi", Reason.BAD_SIGNATURE, 3)
    server.upkeep()
    for task in "backup", "audit":
        server.db.note_task(task, time.time(), False, "Oops.")
    with monkeypatch.context() as patch:
        patch.setattr(server_health, "LOW_DISK_BYTES", 10**18)
        (notice,) = operator.wait(20)
    for words in (
        *("pi: A growing backlog of 200 readings", "Forwarding to archive fails: HTTP 503"),
        *("pi were refused as suspicious", "backup failed: Oops.", "audit found faults: Oops."),
        "The disk has only",
    ):
        assert words in notice
    beat(0)
    cursors.advance(server.db, "archive", 0, 2**40, 0, ["reading '1'"])
    server.db.change("UPDATE task SET ok = 1")
    (notice,) = operator.wait(20)
    assert len(notice.splitlines()) == 6 and "archive lacks readings: it has refused 1" in notice
    (notice,) = operator.wait(2 * HOUR, 6)
    assert notice.count("for an hour.") == 2
