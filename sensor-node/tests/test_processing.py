"""Windows, counters and positions, through a real outbox."""

import json
import math
import threading
from collections import defaultdict
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.thresholds import Threshold, write_thresholds
from pqcity_node.inputs.preview import Preview
from pqcity_node.inputs.types import parse_sources
from pqcity_node.outbox.processing import windows
from pqcity_node.readings import clock
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.processing.counters import Total, increase
from pqcity_node.readings.reading import Reading, to_items
from pqcity_node.readings.rows import Column
from pqcity_node.readings.rule import MappingRule
from pqcity_node.readings.table.titles import columns_of
from support.captured import Captured

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z
FIRST, SECOND = (f"2026-03-01T12:0{n}:00Z/2026-03-01T12:0{n + 1}:00Z" for n in (0, 1))


class Pi:
    def __init__(self, folder, **keys):
        self.outbox, self.rule = Captured(folder), MappingRule(**keys)

    def read(self, series, *timed, unit=None):
        readings = [Reading(series, v, clock.iso(NOON + t), series, unit) for t, v in timed]
        self.outbox.capture("s", to_items(readings, self.rule))

    def message(self, topic="", **fields):
        mapped = map_message(self.rule, json.dumps(fields).encode(), clock.now(), topic)
        self.outbox.capture("s", to_items(mapped.readings, self.rule))

    def restart(self):
        self.outbox.close()
        self.outbox = Captured(self.outbox.folder)

    def sent(self):
        return {key[1:]: json.loads(body) for key, body in self.outbox.current().items()}

    def closed(self):
        self.outbox.close_windows(all_open=True)
        return self.outbox.results()


def test_a_window_gives_each_statistic_with_its_interval_and_count(tmp_path):
    statistics = ["mean", "min", "max", "sum", "last", "leq"]
    pi = Pi(tmp_path, window="1m", statistics=statistics)
    pi.read("level", (0, 40), (30, 80))
    pi.restart()
    pi.read("level", (59.9, 60))
    assert pi.sent() == {}
    pi.read("level", (60, 1))
    assert pi.outbox.results() == {
        ("level", FIRST): 60,
        ("level/min", FIRST): 40,
        ("level/max", FIRST): 80,
        ("level/sum", FIRST): 180,
        ("level/last", FIRST): 60,
        ("level/leq", FIRST): 75.272,
    }
    assert pi.sent()["level", FIRST]["parameters"] == {"count": 3}
    assert pi.outbox.series()["level/max"]["property"] == "level max"


def test_the_mean_of_decibels_is_by_energy_and_that_of_directions_a_vector(tmp_path):
    pi = Pi(tmp_path, window=60)
    pi.read("noise", (0, 40), (1, 80), unit="dB(A)")
    pi.read("wind_dir", (0, 350), (1, 20), unit="°")
    pi.read("state", (0, "open"))
    assert pi.closed() == {
        ("noise", FIRST): 76.99,
        ("wind_dir", FIRST): 5,
        ("state", "2026-03-01T12:00:00Z"): "open",
    }


def test_a_window_with_no_later_reading_goes_after_its_end_and_despite_a_clock_that_steps_back(
    tmp_path, monkeypatch
):
    pi, now = Pi(tmp_path, window=60), clock.Moment(NOON + 5000, 0)  # the logger's clock lags
    monkeypatch.setattr(clock, "now", lambda: now)
    pi.read("a", (50, 1))
    now = now.shifted(10)
    pi.outbox.close_windows()
    assert pi.sent() == {}
    now = now.shifted(4)
    pi.outbox.close_windows()
    pi.read("a", (70, 2))
    assert list(pi.sent()) == [("a", FIRST)]
    now = now.shifted(-3000)
    pi.outbox.close_windows()
    assert pi.outbox.results() == {("a", FIRST): 1, ("a", SECOND): 2}


def test_readings_from_1970_join_the_windows_of_their_true_times(tmp_path, monkeypatch):
    pi, now = Pi(tmp_path, window=60), clock.Moment(0, 0)
    monkeypatch.setattr(clock, "now", lambda: now)
    for value in (1, 3, 10):
        pi.message(a=value)
        now = now.shifted(40)
    pi.restart()
    now = clock.Moment(NOON + 120, 120)
    pi.outbox.date_waiting_readings()
    assert pi.closed() == {("a", FIRST): 2, ("a", SECOND): 10}


def test_a_forgotten_window_is_not_replaced_by_a_late_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "KEPT_SAMPLES", 0)
    pi = Pi(tmp_path, window=60)
    pi.read("a", (0, 1), (1, 3), (60, 0))
    pi.read("a", (2, 8))
    pi.closed()
    parts = [one for one in pi.sent().values() if one["phenomenonTime"] == FIRST]
    assert [(one["result"], one["parameters"]["count"]) for one in parts] == [(2, 2), (8, 1)]


def test_a_correction_of_a_forgotten_window_is_lost_and_not_counted_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "KEPT_SAMPLES", 0)
    pi = Pi(tmp_path, window=60, statistics=["sum"], time="t", id="n")
    for minute, rain in (0, 1), (1, 2), (0, 5), (1, 3):
        pi.message(rain=rain, t=NOON + 60 * minute, n=minute)
    assert {interval: sum for (_, interval), sum in pi.closed().items()} == {FIRST: 1, SECOND: 3}
    assert pi.outbox.summary().lost == 1


def test_a_service_cannot_count_twice_by_correcting_a_forgotten_window(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "KEPT_SAMPLES", 0)
    pi = Pi(tmp_path, window=60, statistics=["sum"])
    for minute, rain in (0, 1), (1, 2), (0, 5), (1, 3):
        time = clock.iso(NOON + 60 * minute)
        description, item = to_items([Reading("rain", rain, time, "rain")], pi.rule)
        pi.outbox.capture("s", [description, structs.replace(item, key=time)])
    assert sorted(pi.closed().values()) == [1, 3] and pi.outbox.summary().lost == 1


def test_a_new_card_does_not_replace_a_window_of_which_it_read_only_the_end(tmp_path):
    pi = Pi(tmp_path, window=60)
    pi.outbox._intake.processor._delivered["s"] = NOON + 60
    pi.read("a", (50, 1), (60, 2), (110, 4))
    assert pi.closed() == {("a", SECOND): 3}


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 299), st.integers(-50, 50)), min_size=1, max_size=6)
        | st.sampled_from(["restart", "timer", "damage"]),
        max_size=12,
    )
)
def test_late_repeated_and_corrected_readings_give_the_windows_of_the_final_ones(
    tmp_path_factory, steps
):
    pi = Pi(tmp_path_factory.mktemp("pi"), window=60, statistics=["sum", "last"])
    final = {}
    for step in steps:
        if step == "restart":
            pi.restart()
        elif step == "timer":
            pi.closed()
        elif step == "damage":
            pi.outbox._file._set_aside()
            pi.restart()
        else:
            pi.read("a", *step)
            final.update(step)
    expected = defaultdict(int)
    for time, value in sorted(final.items()):
        start = NOON + time // 60 * 60
        interval = f"{clock.iso(start)}/{clock.iso(start + 60)}"
        expected["a/sum", interval] += value
        expected["a/last", interval] = value
    assert pi.closed() == expected
    pi.outbox.close()


@pytest.mark.parametrize(
    ("totals", "wraps_at", "increases"),
    [
        ([65_500, 65_520, 4], None, [20, 20]),
        ([65_530, 4], None, [10]),
        ([9_980, 9_995, 10], None, [15, 15]),
        ([2**64 - 15, 2**64 - 5, 5], None, [10, 10]),
        ([60_000, 60_010, 3, 9], None, [10, 3, 6]),  # a reset, though near a power of two
        (["655.1", "655.3", "0.14"], 655.36, ["0.2", "0.2"]),
        ([5_000, 5_010, 0, 5_030, 5_040], None, [10, 0, 20, 10]),  # 0 while its device starts
        (["1000.5", "1000.4", "1000.6"], None, [None, "0.1"]),
        ([8_000, 8_010, 7_000, 7_005], None, [10, None, 5]),  # another meter
        ([3, 6, 0, 3, 7], None, [3, 0, 3, 4]),  # a small counter that is truly reset
    ],
)
def test_a_counters_increase(totals, wraps_at, increases):
    totals = [Total(60 * n, Decimal(value)) for n, value in enumerate(totals)]
    found = [increase(totals[:n], totals[n], wraps_at).amount for n in range(1, len(totals))]
    assert found == [value if value is None else Decimal(value) for value in increases]


@settings(max_examples=25)
@given(st.permutations(range(8)), st.integers(1, 8), st.sampled_from([None, "2m"]))
def test_increases_add_up_in_whatever_order_the_totals_come(tmp_path_factory, order, size, window):
    pi = Pi(tmp_path_factory.mktemp("pi"), counters=["pulses"], window=window)
    for start in range(0, 8, size):
        pi.read("pulses", *((60 * n, 1000 + n * n) for n in order[start : start + size]))
        pi.restart()
    found = pi.closed()
    assert {series for series, _ in found} == {"pulses/increase"}
    expected = [1, 8, 16, 24] if window else [1, 3, 5, 7, 9, 11, 13]
    assert [found[key] for key in sorted(found)] == expected
    pi.outbox.close()


def places(pi):
    return [
        (series, one.get("FeatureOfInterest", {}).get("feature", {}).get("coordinates"))
        for (series, _), one in pi.sent().items()
        if series.endswith("pm")
    ]


def test_each_reading_gets_the_place_of_its_own_device(tmp_path):
    keys = {"device": "{topic}", "time": "t", "fields": ("pm",)}
    pi = Pi(tmp_path, position=("lat", "lon"), **keys)
    pi.message("bus1", t=NOON, pm=1, lat=48.1, lon=9.1)
    pi.message("bus2", t=NOON, pm=2)
    pi.message("bus1", t=NOON + 5, pm=3)
    pi.message("bus1", t=NOON + 60, pm=4)
    pi.message("bus1", t=NOON + 120, pm=5, lat=0, lon=0)
    here = [9.1, 48.1]
    assert [place for _, place in places(pi)] == [here, None, here, None, None]
    pi.message("bus1", t=NOON + 180, pm=6, lat=4807.038, lon=911.2)
    assert "degrees" in pi.outbox.errors()["s (position)"]


def test_a_repeat_beside_a_new_position_does_not_undo_its_correction(tmp_path):
    pi = Pi(tmp_path, position=("lat", "lon"), window=60)
    rows = [{"pm": pm, "lat": 48, "lon": 9} for pm in (1, 1, 2)]
    read = [Reading(name, value, clock.iso(NOON)) for row in rows for name, value in row.items()]
    pi.outbox.capture("s", to_items(read, pi.rule))
    assert pi.closed()["pm", FIRST] == 2


def test_a_window_has_the_place_of_its_middle(tmp_path):
    pi = Pi(tmp_path, position=("lat", "lon"), time="t", window=60)
    for second in (0, 29, 59):
        pi.message(t=NOON + second, pm=1, lat=48, lon=second)
    pi.closed()
    assert places(pi) == [("pm", [29, 48])]


def source_of(folder, kind, **keys):
    rows = [(f"2026-03-01T12:00:{second:02}Z", value) for second, value in ((0, 1), (30, 4))]
    if kind == "csv":
        (folder / "log.csv").write_text("Time,7\n" + "".join(f"{t},{v}\n" for t, v in rows))
        keys |= {"type": "csv", "path": "log.csv"}
    else:
        stream = {"@iot.id": 7, "name": "Level", "properties": {"noDataValue": -9999}}
        rows.append(("2026-03-01T12:00:40Z", -9999))
        lines = ({"phenomenonTime": t, "result": v, "Datastream": stream} for t, v in rows)
        (folder / "log.json").write_text(json.dumps({"value": list(lines)}))
        keys |= {"url": "log.json", "since": "all"}
    return parse_sources([keys])[0].open(folder)


@pytest.mark.parametrize("kind", ["csv", "sensorthings"])
def test_files_take_the_keys_and_the_preview_shows_what_is_sent(tmp_path, kind):
    keys = {"window": "1m", "statistics": ["mean", "max"]}
    pi = Pi(tmp_path)
    for _ in range(2):
        source_of(tmp_path, kind, **keys).run(pi.outbox, threading.Event(), True)
    assert pi.closed() == {("7", FIRST): 2.5, ("7/max", FIRST): 4}
    assert len(pi.outbox.bodies()) == 2
    (preview := Preview(10)).read(source_of(tmp_path, kind, **keys))
    shown = [(row["series"], bytes(row["result"])) for row in preview.rows()]
    assert shown == [("7", b"2.5"), ("7/max", b"4.0")]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"window": "7m"}, "divides a day"),
        ({"window": "soon"}, "divides a day"),
        ({"statistics": ["max"]}, "needs a `window`"),
        ({"window": 60, "statistics": ["median"]}, "median"),
        ({"counters": {"a": 0}}, "starts over"),
        ({"position": ["lat"]}, "position"),
    ],
)
@pytest.mark.parametrize("source", [{"type": "w1"}, {"url": "log.json"}])
def test_a_mistake_is_named(source, keys, cause):
    with pytest.raises(PqcityError, match=cause):
        parse_sources([source | keys])


def waiting(pi):
    batches = map(pi.outbox.take, pi.outbox.ready(100))
    records = [one for batch in batches for one in batch.records if one.kind == 1]
    return [(one.series, json.loads(one.body)["result"]) for one in records]


def test_a_crossing_does_not_wait_for_the_flush(tmp_path):
    pi = Pi(tmp_path)
    pi.outbox.keep_thresholds(b"1", write_thresholds([Threshold("s", "a", 10, -10)]))
    pi.restart()
    pi.outbox.config.flush_interval = math.inf
    pi.read("a", (0, 10))
    assert waiting(pi) == []
    pi.read("a", (1, 11))
    pi.read("a", (2, 12))
    assert waiting(pi) == [("a", 10), ("a", 11)]
    pi.read("a", (3, -11))
    assert waiting(pi)[2:] == [("a", 12), ("a", -11)]


def test_a_crossing_does_not_wait_for_its_window_and_flapping_costs_little(tmp_path):
    pi = Pi(tmp_path, window="1h")
    pi.outbox.config.flush_interval = math.inf
    pi.outbox.keep_thresholds(b"1", write_thresholds([Threshold("s", "a", 10, None)]))
    pi.read("a", *((second, 20 * (second % 2)) for second in range(200)))
    assert waiting(pi) == [("a", 20)]
    pi.read("a", (230, 1), (260, 2), (261, 3))
    assert waiting(pi) == [("a", 20), ("a", 2)]
    pi.closed()
    assert [one["parameters"]["count"] for one in pi.sent().values()] == [0, 0, 203]


@pytest.mark.parametrize(
    ("times", "coverages"),
    [
        ([*range(0, 120, 10), 130, *range(180, 240, 10)], [1, 1, 1 / 6, 1]),
        (range(30, 120, 10), [0.5, 1]),  # the node starts within the first
        (range(0, 360, 36), [1] * 6),  # a pace that does not divide the window
    ],
)
def test_a_window_that_lacks_readings_says_so(tmp_path, times, coverages):
    pi = Pi(tmp_path, window=60)
    pi.read("a", *((time, 1) for time in times))
    pi.closed()
    found = [one["parameters"].get("coverage", 1) for _, one in sorted(pi.sent().items())]
    assert found == pytest.approx(coverages, abs=1e-6)


@pytest.mark.parametrize(
    "header",
    [
        "Noise (dB(A))",
        "Noise dB(A)",
        "Noise_dB(A)",
        "Noise [dB(A)]",
        "Noise, dB(A)",
        "Noise\n(dB(A))",
    ],
)
def test_a_loggers_title_gives_a_weighted_level_its_whole_unit(header):
    """Without it, the mean would be arithmetic."""
    title, _, below = header.partition("\n")
    assert columns_of([title], [below]) == {0: Column(title, "Noise", "dB(A)")}


@pytest.mark.parametrize("keys", [{}, {"id": "n"}, {"key": "k", "value": "rain"}])
def test_a_message_that_comes_again_after_its_window_is_forgotten_counts_once(
    tmp_path, monkeypatch, keys
):
    monkeypatch.setattr(windows, "KEPT_SAMPLES", 0)
    pi = Pi(tmp_path, window=60, statistics=["sum"], time="t", fields=("rain",), **keys)
    for second, rain in (0, 1), (60, 2), (0, 1), (5, 4), (5, 4):
        pi.message(k="rain", rain=rain, t=NOON + second, n=second)
        pi.restart()
    assert sorted(pi.closed().values()) == [1, 2, 4] and pi.outbox.summary().lost == 0


@pytest.mark.parametrize("first_clock", [NOON + 30, 0], ids=["clock set", "clock unset"])
def test_a_new_card_adds_what_it_measured_itself_to_the_old_cards_window(
    tmp_path, monkeypatch, first_clock
):
    pi, now = Pi(tmp_path, window=60), clock.Moment(first_clock, 0)
    monkeypatch.setattr(clock, "now", lambda: now)
    pi.outbox._intake.processor._delivered["s"] = NOON + 10
    pi.message(a=1)
    now = clock.Moment(NOON + 40, 10)
    pi.outbox.date_waiting_readings()
    pi.closed()
    pi.message(a=3)
    (((_, id), mean),) = pi.closed().items()
    assert mean == 2 and id.startswith(f"{FIRST}#")


@pytest.mark.parametrize(("delivered", "lost"), [(0, 0), (10, 3), (60, 0)])
def test_a_new_card_counts_the_values_that_no_card_sends(tmp_path, delivered, lost):
    """A window's time is its start. Text, and a value beyond a limit, have their own times."""
    pi = Pi(tmp_path, window=60)
    pi.outbox._intake.processor._delivered["s"] = NOON + delivered
    for timed in [(5, 1), (20, 1), (30, 1)], [(40, 1)]:
        pi.read("a", *timed)
        assert pi.closed() == {}
    assert pi.outbox.summary().lost == lost
