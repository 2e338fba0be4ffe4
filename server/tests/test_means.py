"""Values, means and coverage, against a calculation that shares no code with the server's."""

import csv
import io
import math
import random
from collections import defaultdict
from datetime import datetime, timedelta
from fractions import Fraction
from statistics import fmean
from zoneinfo import ZoneInfo

import pytest

from pqcity_core.means import kind_of_mean
from pqcity_core.overlay import Overlay
from pqcity_server.config.selection import Selection
from pqcity_server.query import hours, means, overlays, series
from pqcity_server.store import figures, retention
from support.overlays import (
    average,
    mark,
    say,
    set_sections,
    unmark,
    window,
    work_out,
    write_sections,
)
from support.simulator import reading
from support.web import described, written

HOUR, DAY, WAIT, NO_DATA = 3600, 86_400, 600, -999
START = 1_700_000_000 // HOUR * HOUR
UNITS = {"no2": "µg/m³", "noise": "dB(A)", "wind": "°", "plain": "m"}


class Year:
    """Four series on the days of both changes of the clock, and what the operator has done."""

    def __init__(self, server, zone, days, seed):
        self.server, self.zone, self.chance = server, ZoneInfo(zone), random.Random(seed)
        self.raw, self.marks, self.calibrations, self.valid = {}, [], {}, {}
        self.times = [
            when
            for first in map(self.at, days)
            for when in range(first, first + 2 * DAY + 2 * HOUR, WAIT)
        ]
        server.configure(f'zone = "{zone}"\nrotate_days = 1e6')
        self.node = server.enrol("pi")
        for name, unit in UNITS.items():
            measure = "Wind direction" if name == "wind" else name
            self.node.capture(described(name, property=measure, unit=unit, no_data=NO_DATA))

    def at(self, text):
        return int(datetime.fromisoformat(text).replace(tzinfo=self.zone).timestamp())

    def send(self, times):
        for name in UNITS:
            for when in times:
                raw = round(self.chance.gauss(0, 40) % 360 if name == "wind" else self.any(), 1)
                self.raw[name, when] = raw = NO_DATA if self.chance.random() < 0.02 else raw
                self.node.capture(reading(when, raw, when, name))
        self.node.drain()

    def any(self):
        return self.chance.uniform(30, 95)

    def write(self):
        sections = [f'series = "{name}"\nvalid = {ends}' for name, ends in self.valid.items()]
        for name, own in self.calibrations.items():
            each = (f"{{since = {at}, gain = {gain}, offset = {by}}}" for at, gain, by in own)
            sections.append(f'series = "{name}"\ncalibration = [{", ".join(each)}]')
        write_sections(self.server, *sections)

    def mark(self, name, since, until):
        mark(self.server, "pi", since, until, "broken", "--series", name)
        self.marks.append((name, since, until, True))

    def unmark(self, name, since, until):
        unmark(self.server, "pi", since, until, "--series", name)
        self.marks.append((name, since, until, False))

    def value(self, name, when):
        marked = [
            is_on for of, since, until, is_on in self.marks if of == name and since <= when < until
        ]
        if (raw := self.raw[name, when]) == NO_DATA or marked[-1:] == [True]:
            return None
        value = Fraction(str(raw))
        for since, gain, offset in sorted(self.calibrations.get(name, ())):
            if self.at(since) <= when:
                value = Fraction(str(raw)) * Fraction(str(gain)) + Fraction(str(offset))
                value %= 360 if name == "wind" else 10**9
        low, high = self.valid.get(name, (-math.inf, math.inf))
        return float(value) if low <= value <= high else None

    def period(self, kind, when):
        if kind == "hour":
            return when // HOUR * HOUR, HOUR
        day = datetime.fromtimestamp(when, self.zone).date()
        start, end = (self.at(str(day + timedelta(more))) for more in (0, 1))
        return start, end - start

    def check(self, *, has_readings=True, periods=("hour", "day")):
        db = self.server.db
        if has_readings:
            found = db.rows("SELECT series, time, value, raw_value FROM readings")
            wanted = [(*key, self.value(*key), raw) for key, raw in self.raw.items()]
            assert sorted(found) == sorted(wanted)
        names = {each.id: each.series for each in series.load(db)}
        for kind in periods:
            groups, found = defaultdict(list), {}
            for name, when in self.raw:
                if (value := self.value(name, when)) is not None:
                    groups[name, *self.period(kind, when)].append(value)
            for start, of in means.Means(db, None, Selection(), kind, self.zone):
                for id, (own, coverage) in of.items():
                    assert not own.uncertain
                    found[names[id], start] = own.numbers, own.low, own.high, own.mean(), coverage
            assert found.keys() == {key[:2] for key in groups}
            for (name, start, length), values in groups.items():
                count, mean = len(values), average(UNITS[name], values)
                wanted = count, min(values), max(values), mean, count * WAIT / length
                assert found[name, start] == pytest.approx(wanted, abs=1e-7), (name, start)

    def check_stale_and_fresh(self, **how):
        self.write()
        self.server.upkeep()
        assert hours.stale(self.server.db, range(5))
        self.check(**how)
        work_out(self.server)
        self.check(**how)


@pytest.mark.system
@pytest.mark.parametrize(
    ("zone", "spring", "autumn"),
    [
        ("Europe/Berlin", "2023-03-26", "2023-10-29"),
        ("Australia/Adelaide", "2023-10-01", "2024-04-07"),  # whose days start within an hour
    ],
)
def test_means_and_coverage_through_all_that_can_happen(server, monkeypatch, zone, spring, autumn):
    monkeypatch.setattr(figures, "READINGS_A_STEP", 400)
    year = Year(server, zone, (spring, autumn), seed=zone)
    first, second = year.at(spring), year.at(autumn)
    assert {year.period("day", at)[1] for at in (first, second)} == {23 * HOUR, 25 * HOUR}
    late = year.times[100::47]
    year.send([when for when in year.times if when not in late])
    year.calibrations = {
        "no2": [(f"{autumn}T05:20:00", 0.9, 2), (spring, 1.02, -0.4)],
        "noise": [(f"{spring}T12:30:00", 1.01, -1.5)],
        "wind": [(autumn, 1, 25)],
    }
    year.valid = {"no2": [35, 90]}
    year.mark("no2", first + 5000, first + 20_000)
    year.mark("wind", late[0] - 900, late[0] + 900)
    year.write()
    work_out(server)
    year.send(late)
    year.check()

    year.send(year.chance.sample(year.times, 30))  # corrections
    year.check()

    say(server, "backup", backup := server.root / "backup.tar")
    year.mark("noise", second + 1000, second + 30_000)
    year.unmark("no2", first + 9000, first + 11_000)
    server.stop()
    say(server, "restore", backup)
    server.restart()
    year.check()

    del year.calibrations["no2"][0]
    year.check_stale_and_fresh()

    gone = first + DAY + 1000, first + DAY + 9000
    server.erase("pi", since=gone[0], until=gone[1])
    year.raw = {key: raw for key, raw in year.raw.items() if not gone[0] <= key[1] < gone[1]}
    year.check()

    # Retention takes some of each hour, and then all. A day is exact only if it is of whole hours.
    expired = {"has_readings": False, "periods": ("hour", "day")[: 1 + (first % HOUR == 0)]}
    monkeypatch.setattr(retention, "BATCHES_A_STEP", 1)
    server.configure("retention_days = 1")
    server.run_for(2 * DAY)
    year.check(**expired)
    while server.count():
        server.upkeep()
    year.check(**expired)
    year.calibrations["noise"] = [(f"{spring}T12:30:00", 1, 3)]
    year.calibrations["wind"] = [(autumn, -1, 360)]
    year.unmark("noise", second + 1000, second + 30_000)
    year.mark("no2", second // HOUR * HOUR, second // HOUR * HOUR + 3 * HOUR)
    year.check_stale_and_fresh(**expired)


def exported(server, *flags):
    return list(csv.DictReader(io.StringIO(say(server, "export", *flags).removeprefix("\ufeff"))))


def send(node, *records):
    node.capture(*records)
    node.drain()


def hour_of(name, values, start=START):
    step = HOUR // len(values)
    return [reading(start + n * step, v, start + n * step, name) for n, v in enumerate(values)]


def test_stored_levels_get_their_mean_once_the_unit_is_known_and_a_key_settles_it(server):
    node = server.enrol("pi")
    send(node, *hour_of("1", [46.777] * 59 + [90.17]))
    assert float(exported(server, "--hourly")[0]["Mean"]) == pytest.approx(47.5, abs=0.01)
    send(node, described("1", unit="dB(A)"))
    assert float(exported(server, "--hourly")[0]["Mean"]) == pytest.approx(72.4, abs=0.01)
    set_sections(server, 'mean = "arithmetic"')
    assert float(exported(server, "--hourly")[0]["Mean"]) == pytest.approx(47.5, abs=0.01)
    assert server.count("hourly_figure") == 0


@pytest.mark.parametrize(
    ("unit", "measure", "kind"),
    [
        *((unit, "x", "energy") for unit in ("dB", "dB(A)", "dBA", "db a", "dBm", "Dezibel")),
        *((unit, "x", "arithmetic") for unit in ("dbar", "dB/km", "m", None)),
        (None, "LAeq", "energy"),
        *(("°", each, "vector") for each in ("Wind direction", "wind_dir", "Windrichtung", "WD")),
        *((None, each, "vector") for each in ("wind_from_direction", "heading")),
        *(("°", each, "arithmetic") for each in ("Temperature", "latitude", "Direct tilt")),
        ("°C", "Temperature, north direction", "arithmetic"),
        (None, "Cars in direction north", "arithmetic"),
    ],
)
def test_the_usual_kind_of_mean(unit, measure, kind):
    assert kind_of_mean(unit, measure) == kind


def test_directions_that_cancel_out_have_no_mean(server):
    records = hour_of("1", [90, 270]) + hour_of("1", [350, 10], START + HOUR)
    send(server.enrol("pi"), described("1", property="wind direction", unit="deg"), *records)
    assert [row["Mean"] for row in exported(server, "--hourly")] == ["", "0.0"]


def test_a_line_takes_the_mean_of_its_latest_series_and_each_its_own_overlay(server):
    send(server.enrol("old"), *hour_of("1", [50, 70])[:1], *hour_of("1", [60], START - HOUR))
    send(server.enrol("new"), described("1", unit="dB"), *hour_of("1", [50, 70])[1:])
    set_sections(
        server, 'node = "new"\ncontinues = "old"', 'node = "old"\ncalibration = [{offset = 10}]'
    )
    found = [float(row["Mean"]) for row in exported(server, "--hourly")]
    assert found == pytest.approx([70, average("dB", [60, 70])], abs=1e-3)


@pytest.mark.parametrize("name", ["no2", "noise", "wind"])
def test_windows_give_the_mean_of_their_raw_values(server, name):
    """The fourth window comes in two parts, the last is missing, and one value is sent ahead."""
    chance, node = random.Random(1), server.enrol("pi")
    statistic = {"no2": "mean", "noise": "leq", "wind": "direction"}[name]
    raw = [[chance.uniform(20, 140) for _ in range(count)] for count in (60, 3, 25, 7, 11)]
    send(node, described("1", statistic=statistic), window("1", 9, START + 5, 0, 150, count=0))
    for id, values in enumerate(raw):
        sums = (fmean(f(math.radians(v)) for v in values) for f in (math.sin, math.cos))
        more = {"resultant": math.hypot(*sums)} if name == "wind" else {}
        start = START + min(id, 3) * 720
        send(
            node,
            window("1", id, start, 720, average(UNITS[name], values), count=len(values), **more),
        )
    wanted = pytest.approx(
        (average(UNITS[name], [v for own in raw for v in own]), 150, 80), rel=1e-5
    )
    server.configure("retention_days = 1")
    for _ in ("stored", "expired"):
        (row,) = exported(server, "--hourly")
        assert tuple(float(row[key]) for key in ("Mean", "Maximum", "Coverage (%)")) == wanted
        server.run_for(2 * DAY)
        set_sections(server, "valid = [0, 400]")
    assert server.count() == 0


def test_what_expired_hours_cannot_settle_is_said(server):
    node = server.enrol("pi")
    for name, values in {"a": [10, 20], "b": [10, 20], "c": [50, 70], "d": [10, 20]}.items():
        send(node, *hour_of(name, values), *hour_of(name, [12, 14], START + HOUR))
    server.configure("retention_days = 1")
    server.run_for(2 * DAY)
    assert server.count() == 0
    set_sections(
        server,
        'series = "a"\ncalibration = [{gain = -2, offset = 1}]',
        'series = "b"\nvalid = [0, 15]',
        'series = "c"\nunit = "dB"',
    )
    mark(server, "pi", START + 900, START + HOUR, "open lid", "--series", "d")
    rows = exported(server, "--hourly")
    unsure = "approximate, since retention has removed 2 readings"
    keys = "Series", "Mean", "Minimum", "Raw mean", "Note"
    assert [tuple(row[key].removesuffix(".0") for key in keys) for row in rows] == [
        ("a", "-29", "-39", "15", "calibrated"),
        ("b", "", "", "15", f"2 left out; {unsure}"),
        ("c", "60", "50", "60", unsure),
        ("d", "", "", "15", f"2 left out; marked invalid: open lid; {unsure}"),
        ("a", "-25", "-27", "13", "calibrated"),
        ("b", "13", "12", "13", ""),
        ("c", "13", "12", "13", unsure),
        ("d", "13", "12", "13", ""),
    ]
    unmark(server, "pi")
    set_sections(server)
    assert [row["Mean"] for row in exported(server, "--hourly")[:4]] == [
        "15.0",
        "15.0",
        "60.0",
        "15.0",
    ]
    assert server.count("hourly_figure") == server.count("overlay") == 0


def test_a_reading_that_comes_again_after_retention_counts_once_and_a_new_one_joins_it(server):
    node = server.enrol("pi")
    server.configure("retention_days = 1")
    send(node, described("1", unit="dB"), *(first := hour_of("1", [50, 70, 60]))[:2])
    server.run_for(2 * DAY)
    send(node, *first[1:])
    for _ in range(2):
        (own,) = means.between(server.db, None, START, START + HOUR).values()
        assert (own.numbers, own.mean()) == (3, pytest.approx(average("dB", [50, 70, 60])))
        set_sections(server, "valid = [0, 140]")
        server.run_for(2 * DAY)


def test_the_rule_is_the_same_in_sql_and_in_python_whatever_the_numbers(server):
    results = ["1e308", "-1e308", "5e-324", "1e-101", "0", "-0.0", "0.1", "12.3", "359.9", "360"]
    results += ["1e99", "-999", "101325.25", "3e-12", '"off"', "true", "null", "-25", "335"]
    node = server.enrol("pi")
    for name in "abcde":
        for at, result in enumerate(results):
            node.capture(written(name, at, "2023-11-14T00:00:00Z", result))
        node.capture(written(name, 99, "some day", 5), described(name, no_data=NO_DATA))
    node.drain()
    set_sections(
        server,
        'series = "a"\ncalibration = [{gain = 1e15, offset = -1e15}]\nmean = "energy"',
        'series = "b"\ncalibration = [{gain = -1e-15}]\nmean = "vector"',
        'series = "c"\ncalibration = [{gain = 3, offset = -0.3}]\nvalid = [0, inf]',
        'series = "d"\ncalibration = [{since = "2020-01-01", offset = 25}]\nmean = "vector"',
        'series = "e"\nvalid = [-inf, 12.3]',
    )
    every = {each.series: each for each in series.load(server.db)}
    laid, values = overlays.of(server.db, every.values()), {}
    query = "SELECT series, time, raw_value, value, value_flag FROM readings"
    for name, when, raw, *found in server.db.rows(query):
        stretch = laid.get(every[name].id, Overlay()).at(when)
        assert tuple(found) == stretch.judge(raw, NO_DATA), (name, raw)
        values[name, raw] = found[0]
    assert [values["c", raw] for raw in (0.1, 12.3, 0, 5)] == [0, 36.6, None, 14.7]
    assert [values["d", raw] for raw in (359.9, 335, -25, 5)] == [24.9, 0, 0, 5]
    assert len(exported(server, "--daily")) == len(every)


def test_work_is_done_in_bounded_steps_and_only_where_something_changed(server, monkeypatch):
    node = server.enrol("pi")
    for name in "ab":
        send(node, *(r for at in range(20) for r in hour_of(name, [1] * 30, START + at * HOUR)))
    monkeypatch.setattr(figures, "READINGS_A_STEP", 200)
    worked, work_out_hours = [], figures.work_out

    def noting(*place):
        found = work_out_hours(*place)
        worked.append(sum(each.readings for each in found.values()))
        return found

    monkeypatch.setattr(figures, "work_out", noting)
    set_sections(server, 'series = "a"\nvalid = [0, 9]')
    assert sum(worked) == 600 and max(worked) <= 200
    worked.clear()
    mark(server, "pi", START + 100, START + 200, "dust", "--series", "a")
    send(node, *hour_of("a", [2, 3], START + 21 * HOUR))
    work_out(server)
    assert worked == [30]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("calibration = [{gian = 2}]", "Did you mean 'gain'"),
        ("calibration = [{gain = 0}]", "cannot be 0"),
        ("calibration = [{gain = nan}]", "gain"),
        ('calibration = [{since = "March", gain = 2}]', "like 2026-03-01"),
        ("calibration = [{since = 08:00:00, gain = 2}]", "like 2026-03-01"),
        ("calibration = [{gain = 2}, {offset = 1}]", "`since` of its own"),
        ("calibration = {gain = 2}", "Expected `array"),
        ("valid = [500, 0]", "lowest and the highest"),
        ("valid = [0]", "lowest and the highest"),
        ("valid = [0, nan]", "lowest and the highest"),
        ('mean = "log"', "log"),
    ],
)
def test_a_mistake_names_its_key(server, text, complaint):
    write_sections(server, text)
    server.upkeep()
    assert complaint in server.authority.config_error
