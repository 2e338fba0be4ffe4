"""A card that goes back to an old image, and is simply started, counts nothing twice."""

import shutil

import pytest

from pqcity_core.protocol.thresholds import Threshold, write_thresholds
from pqcity_node.readings import clock
from pqcity_node.readings.reading import Reading, to_items
from pqcity_node.readings.rule import MappingRule
from support.simulator import Node

WAIT, WINDOW = 60, 600  # seconds
BEFORE_SYNC = pytest.mark.parametrize("offline", [0, 1, 25], ids="{} readings before sync".format)


class Meter:
    """It is read once in each step, and its total is the step's number."""

    def __init__(self, server, monkeypatch, **keys):
        self.server, self.rule = server, MappingRule(**keys)
        self.start = (server.clocks.true_time() // WINDOW + 1) * WINDOW
        monkeypatch.setattr(clock, "now", lambda: clock.Moment(server.clocks.true_time(), 0))
        self.node = server.enrol("pi")
        self.node.settle()

    def read(self, steps, *, live=True, online=True):
        """The node dates what it reads `live`. Otherwise it reads a logger's file."""
        for step in steps:
            time = self.start + WAIT * step + 1
            self.server.clocks.passed += max(0, time + 1 - self.server.clocks.true_time())
            self.node.outbox.clock.believed = True
            value = step if self.rule.counters else 1
            taken = Reading("m", value, clock.Moment(time, 0) if live else clock.iso(time))
            self.node.outbox.capture("meter", to_items([taken], self.rule))
        if online:
            self.node.drain()

    def read_around_first_sync(self, steps, offline, *, live=True):
        """The first `offline` steps are read before the node reaches its server."""
        self.read(steps[:offline], live=live, online=False)
        self.node.drain()
        self.read(steps[offline:], live=live)

    def take_image(self):
        shutil.copytree(self.node.folder, self.server.root / "image")

    def start_image(self):
        self.node = Node(self.server, self.server.root / "image")

    def total(self):
        self.node.outbox.close_windows(all_open=True)
        self.node.drain()
        return self.server.db.value("SELECT sum(value) FROM readings")

    def lost(self):
        return self.node.outbox.summary().lost


@BEFORE_SYNC
def test_a_counters_span_is_not_counted_twice(server, monkeypatch, offline):
    meter = Meter(server, monkeypatch, counters=["m"])
    meter.read(range(5))
    meter.take_image()
    meter.read(range(5, 25))
    meter.start_image()
    meter.read_around_first_sync(range(40, 70), offline)
    assert (meter.total(), meter.lost()) == (24 + 29, 1)


@BEFORE_SYNC
def test_nor_is_it_in_windows(server, monkeypatch, offline):
    meter = Meter(server, monkeypatch, counters=["m"], window=WINDOW)
    meter.read(range(15))
    meter.take_image()
    meter.read(range(15, 35))
    meter.start_image()
    meter.read_around_first_sync(range(40, 70), offline)
    assert meter.total() == 29 + 29 and meter.lost()


@BEFORE_SYNC
@pytest.mark.parametrize("live", [True, False])
def test_a_fuller_window_stays(server, monkeypatch, offline, live):
    meter = Meter(server, monkeypatch, window=WINDOW, statistics=["sum"])
    meter.read(range(15), live=live)
    meter.take_image()
    meter.read(range(15, 35), live=live)
    meter.start_image()
    meter.read_around_first_sync(range(40, 70), offline, live=live)
    assert (meter.total(), meter.lost()) == (30 + 30, 5)


@pytest.mark.parametrize("offline", [0, 1, 40])
@pytest.mark.parametrize(
    ("keys", "total"),
    [({"counters": ["m"]}, 69), ({"window": WINDOW, "statistics": ["sum"]}, 70)],
    ids=["counter", "window"],
)
def test_a_file_that_is_read_again_leaves_no_gap(server, monkeypatch, offline, keys, total):
    meter = Meter(server, monkeypatch, **keys)
    meter.read(range(15), live=False)
    meter.take_image()
    meter.read(range(15, 35), live=False)
    meter.start_image()
    meter.read_around_first_sync(range(15, 70), offline, live=False)
    assert meter.total() == total


@pytest.mark.parametrize(
    ("keys", "total"),
    [({"counters": ["m"]}, 69), ({"window": WINDOW, "statistics": ["sum"]}, 70 - 3)],
    ids=["counter", "window"],
)
@pytest.mark.parametrize("beside", [[], ["live"]], ids=["alone", "beside a live counter"])
def test_a_backlog_keeps_what_the_later_life_never_reported(
    server, monkeypatch, keys, total, beside
):
    """The logger's rows are days old when they are read, and those of step 52 to 54 are missing."""
    meter = Meter(server, monkeypatch, **keys)
    meter.start -= 1000 * WINDOW
    meter.read(range(15), live=False)
    meter.take_image()
    for source in 2 * beside:
        server.clocks.passed += WAIT
        standing = Reading("m", 0, clock.now())
        meter.node.outbox.capture(source, to_items([standing], MappingRule(counters=["m"])))
    meter.read(range(15, 35), live=False)
    meter.start_image()
    meter.read(range(15, 52), live=False)
    meter.read(range(55, 70), live=False)
    meter.node.restart()
    assert meter.total() == total


@BEFORE_SYNC
@pytest.mark.parametrize("window", [WINDOW, "1d"], ids=["ended", "not ended"])
def test_a_counter_that_once_had_a_window_counts_nothing_twice(
    server, monkeypatch, offline, window
):
    meter = Meter(server, monkeypatch, counters=["m"], window=window)
    meter.start += -meter.start % 86_400
    meter.read(range(11))
    assert meter.total() == 10
    meter.rule = MappingRule(counters=["m"])
    meter.read(range(11, 25))
    meter.take_image()
    meter.read(range(25, 35))
    meter.start_image()
    meter.read_around_first_sync(range(40, 70), offline)
    assert (meter.total(), meter.lost()) == (34 + 29, 1)


def test_text_from_the_later_life_leaves_an_unsent_window_whole(server, monkeypatch):
    meter = Meter(server, monkeypatch, window=WINDOW)
    meter.read(range(18))
    meter.take_image()
    server.clocks.passed += WAIT
    meter.node.outbox.capture("meter", to_items([Reading("m", "ERR", clock.now())], meter.rule))
    meter.node.drain()
    meter.start_image()
    meter.read(range(20, 40))
    assert (meter.total(), meter.lost()) == (4, 0)  # four windows, each with a mean of 1


def test_a_fuller_window_stays_though_its_first_value_passed_a_limit(server, monkeypatch):
    def read(steps):
        for step in steps:
            time = meter.start + WAIT * step
            server.clocks.passed += max(0, time + 1 - server.clocks.true_time())
            meter.node.outbox.clock.believed = True
            taken = Reading("m", 101 if step == 20 else 1, clock.iso(time))
            meter.node.outbox.capture("meter", to_items([taken], meter.rule))
        meter.node.drain()

    meter = Meter(server, monkeypatch, window=WINDOW)
    meter.node.outbox.keep_thresholds(b"1", write_thresholds([Threshold("meter", "m", 50, None)]))
    read(range(25))
    meter.take_image()
    read(range(25, 33))
    meter.start_image()
    read(range(40, 51))
    query = "SELECT value FROM reading WHERE state = 1 AND time = ? ORDER BY value"
    assert server.db.rows(query, meter.start + 2 * WINDOW) == [(11,), (101,)]


def test_restarts_before_the_first_sync_do_not_hide_an_old_image(server, monkeypatch):
    meter = Meter(server, monkeypatch, counters=["m"])
    meter.read(range(5))
    meter.take_image()
    meter.read([5])
    meter.start_image()
    for step in range(6, 12):
        meter.read([step], online=False)
        meter.node.restart()
    assert (meter.total(), meter.lost()) == (5 + 5, 1)


@BEFORE_SYNC
@pytest.mark.parametrize("keys", [{}, {"window": WINDOW}], ids=["counter", "window"])
def test_a_card_that_has_only_been_off_loses_nothing(server, monkeypatch, offline, keys):
    meter = Meter(server, monkeypatch, counters=["m"], **keys)
    meter.read(range(15))
    meter.node.restart()
    meter.read(range(40, 40 + offline), online=False)
    meter.node.restart()
    meter.read(range(40 + offline, 70))
    assert (meter.total(), meter.lost()) == (69, 0)


def test_an_outbox_that_has_lost_its_notes_is_no_old_image(server, monkeypatch):
    meter = Meter(server, monkeypatch, counters=["m"])
    meter.read(range(15))
    meter.node.outbox._file.db.execute("DELETE FROM note")
    meter.node.restart()
    meter.read(range(20, 30))
    assert (meter.total(), meter.lost()) == (29, 0)


def test_a_single_run_waits_quietly_for_its_sync_and_then_sends_the_open_window(
    server, monkeypatch
):
    meter = Meter(server, monkeypatch, window=WINDOW, statistics=["sum"])
    meter.read(range(5))
    meter.node.restart()
    meter.node.outbox._on_capture = (wakes := []).append
    meter.node.outbox.close_windows(all_open=True)
    assert wakes == []
    meter.node.drain()
    assert list(server.values().values()) == [5]
