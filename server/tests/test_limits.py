"""When a series is beyond its limit, since when, and what ends that."""

import time

import pytest

from pqcity_server.query import troubles, watch
from pqcity_server.query.watch.pace import Pace, Reading
from support.simulator import reading

HOUR = 3600
LIMITS = 'series = [{node = "pi", high = 100, low = 0, no_data = 9999}]'


class Gauge:
    def __init__(self, server):
        server.configure(LIMITS)
        self.server, self.node, self.ids = server, server.enrol("pi"), iter(range(10**6))
        server.watch()

    def send(self, *values, age=0, id=None):
        now = self.server.clocks.true_time() - age
        self.node.capture(*(reading(id or next(self.ids), value, now) for value in values))
        self.node.drain()
        return now

    def measure(self, *values, **more):
        """The side and the value of each crossing that holds afterwards."""
        self.send(*values, **more)
        return self.beyond()

    def beyond(self):
        return [(each.subject, each.value) for each in self.server.watch() if each.kind == "limit"]

    def set(self, old, new):
        toml = self.server.folder / "server.toml"
        toml.write_text(toml.read_text().replace(old, new))
        self.server.upkeep()
        return self.beyond()


@pytest.fixture
def gauge(server):
    return Gauge(server)


def test_a_crossing_stays_with_its_last_value_until_a_number_is_within(server, gauge):
    assert gauge.measure(100) == []
    began = gauge.send(800)
    assert gauge.measure(900) == [("high", 900)]
    assert gauge.measure("NaN", 9999, "off") == [("high", 900)]
    server.listen_for(30 * 24 * HOUR)
    server.restart()
    (crossing,) = (each for each in server.watch() if each.kind == "limit")
    assert (crossing.cause, crossing.since) == (
        "900 is above its high limit of 100.",
        pytest.approx(began, abs=0.01),
    )
    assert gauge.measure(-1) == [("low", -1)] and gauge.measure(0) == []
    assert [each.outcome for each in troubles.past(server.db, 9) if each.kind == "limit"] == [
        "0 is back within its low limit of 0.",
        "-1 is back within its high limit of 100.",
    ]


@pytest.mark.parametrize("restarts", [False, True])
def test_readings_count_after_a_nodes_clock_steps_back_50_minutes(server, gauge, restarts):
    assert gauge.measure(50) == []
    assert gauge.measure(150, age=3000) == [("high", 150)]
    assert server.watch()[0].since == pytest.approx(time.time(), abs=60)
    if restarts:
        server.restart()
    assert gauge.beyond() == [("high", 150)]
    assert gauge.measure(60, age=3000) == []


def test_a_latecomer_ends_no_crossing_and_the_correction_of_an_old_reading_begins_none(gauge):
    gauge.send(50, age=900, id="old")
    assert gauge.measure(50) == gauge.measure(150, age=900, id="old") == []
    assert gauge.measure(150) == gauge.measure(50, age=600) == [("high", 150)]


def test_of_a_backfill_only_the_newest_number_is_judged_once_it_is_over(server, gauge):
    for age, value in (9, 150), (8, 50), (7, 150), (6, 50), (5, 160), (4, 170):
        assert gauge.measure(value, age=age * HOUR) == []
    assert gauge.measure(50, age=-(10**9)) == []
    (crossing,) = (each for each in server.listen_for(30) if each.kind == "limit")
    assert (crossing.value, crossing.alarm) == (170, 1)
    assert crossing.since == pytest.approx(time.time() - 5 * HOUR, abs=60)
    assert server.count("troubles WHERE kind = 'limit'") == 1


def test_a_crossing_that_a_backfill_brings_up_to_now_began_with_its_first_number(server, gauge):
    for age, value in (4, 50), (3, 150), (2, 160), (0, 170):
        gauge.send(value, age=age * HOUR)
    (crossing,) = (each for each in server.watch() if each.kind == "limit")
    assert (crossing.value, crossing.alarm) == (170, 1)
    assert crossing.since == pytest.approx(time.time() - 3 * HOUR, abs=60)


def test_history_that_follows_the_live_reading_shows_when_its_crossing_began(server, gauge):
    assert gauge.measure(170) == [("high", 170)]
    for age, value in (5, 150), (4, 50), (3, 150), (2, 160):
        assert gauge.measure(value, age=age * HOUR) == [("high", 170)]
    server.listen_for(60)
    ((since,),) = server.db.rows("SELECT since FROM troubles WHERE kind = 'limit'")
    assert since == pytest.approx(time.time() - 3 * HOUR, abs=60)


def test_a_flood_that_came_and_went_while_the_server_was_off_is_in_the_history(server, gauge):
    gauge.measure(50)
    server.restart()
    server.run_for(5 * HOUR)
    began, ended = gauge.send(150, age=4 * HOUR), gauge.send(50, age=3 * HOUR)
    assert gauge.beyond() == []
    (flood,) = troubles.past(server.db, 9)
    assert (flood.since, flood.ended) == pytest.approx((began, ended), abs=0.01)


def test_a_changed_limit_applies_to_the_last_number(gauge):
    assert gauge.measure(90) == [] and gauge.set("high = 100", "high = 80") == [("high", 90)]
    assert gauge.set("high = 80", "high = 95") == []
    assert gauge.measure(7777) == [("high", 7777)] and gauge.set("9999", "7777") == []
    assert gauge.measure(99) == [("high", 99)] and gauge.set("high = 95,", "") == []
    assert gauge.measure(-5) == [("low", -5)] and gauge.set("low = 0", "low=0,retired=true") == []
    assert [each.outcome for each in troubles.past(gauge.server.db, 2)] == [
        None,
        "It is no longer held to a high limit.",
    ]


def test_a_command_sees_a_crossing_that_no_watcher_has_stored(server, gauge):
    gauge.send(150)
    server.watcher.note_stop()
    found = watch.current(server.reader, server.folder, time.time())
    assert [each.kind for each in found] == ["stopped", "limit"] and server.count("trouble") == 0


def test_an_erasure_takes_the_history_and_what_still_holds_is_found_again(server, gauge):
    cut = gauge.send(777, age=300) + 1
    gauge.send(50, age=200)
    assert gauge.measure(150) == [("high", 150)] and server.count("trouble") == 2
    server.erase("pi", until=cut)
    assert gauge.beyond() == [("high", 150)]
    assert server.db.rows("SELECT value FROM trouble") == [(150,)]


def test_what_was_read_before_an_erasure_is_not_stored_after_it(server, gauge, monkeypatch):
    from pqcity_server.query.watch.limits import Limits

    def follow_and_erase(*given):
        monkeypatch.undo()
        Limits.follow(*given)
        server.erase("pi")

    gauge.send(777)
    monkeypatch.setattr(Limits, "follow", follow_and_erase)
    assert gauge.beyond() == [] and server.count("trouble") == server.count() == 0


@pytest.mark.parametrize(
    ("times", "receipts", "counted"),
    [
        ([0, 1, 2], [10, 10, 10], [0, 0, 0]),  # a backfill
        ([0, 1, 2], [0, 10, 10], [1, 1, 1]),  # a backlog after an outage
        ([0, 1, 2], [3, 4, 5], [0, 1, 1]),  # a service that always publishes late
        ([1000, 1001, 1002], [0, 1, 2], [0, 1, 1]),  # a wrong clock
        ([1000, 1001, 2], [0, 1, 2], [0, 1, 1]),  # which is put right
        ([0, 1000, 1], [0, 0.5, 1], [1, 0, 1]),  # one wrong date hides nothing
        ([1, 0.2, 0.3, 0.4], [1, 1.1, 1.2, 1.3], [1, 0, 1, 1]),  # a clock that was put back
        ([1, 0.2, 1.2, 0.4], [1, 1.1, 1.2, 1.3], [1, 0, 1, 0]),  # latecomers
    ],
)
def test_which_readings_within_the_limits_count(times, receipts, counted):
    readings = [Reading(0, 2, t * HOUR, r * HOUR) for t, r in zip(times, receipts, strict=True)]
    pace = Pace(readings[0])
    assert [pace.counts(each, is_beyond=False) for each in readings] == counted
