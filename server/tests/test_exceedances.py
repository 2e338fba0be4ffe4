"""`[[limit]]`: the counts equal an independent calculation, and the troubles follow them."""

import json
import random
import time
from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
import tomlkit
from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity_core.errors import PqcityError
from pqcity_server import config
from pqcity_server.config.selection import Selection
from pqcity_server.query import idle_sections, means, series, troubles, watch
from pqcity_server.query.exceedances import LineMeans
from pqcity_server.query.kinds import OF_MEANS
from pqcity_server.query.watch import exceedances as rules
from pqcity_server.store import hearing, lines
from support import air
from support.notices import Operator
from support.overlays import mark, set_sections, work_out, write_sections
from support.simulator import reading
from support.targets import Hook
from support.web import always_fresh, described, parts, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
HOUR, DAY, WAIT = 3600, 86400, 900
NOON = int(datetime(2025, 6, 10, 12, tzinfo=UTC).timestamp())
LAWS = [
    {"mean": "1h", "high": 70},
    {"mean": "1h", "low": 20, "coverage": 1},
    {"mean": "8h", "high": 55},
    {"mean": "day", "high": 45},
    {"mean": "day", "low": 50, "coverage": 0.9},
    {"mean": "year", "high": 10, "coverage": 0.01},
]


def set_limits(server, *sections):
    path = server.folder / config.FILE
    document = tomlkit.parse(path.read_text())
    document.pop("limit", None)
    path.write_text(tomlkit.dumps(document) + tomlkit.dumps({"limit": list(sections)}))
    server.upkeep()


def counted(server, year):
    words = ["limits", "--json", "--year", str(year), "--dir", server.folder]
    return json.loads(CliRunner().invoke(commands, words, catch_exceptions=False).stdout)


def weather(chance):
    """Around both changes of the clock in Europe and in Chile, and a new year, with outages."""
    readings, level = {}, 45.0
    for month, day in (3, 28), (4, 4), (9, 5), (10, 24), (12, 30):
        start = int(datetime(2024 + (month < 12), month, day, tzinfo=UTC).timestamp())
        missing = 0
        for moment in range(start, start + 4 * DAY, WAIT):
            level = 45 + 0.95 * (level - 45) + chance.gauss(0, 7)
            missing = missing - 1 if missing else (chance.random() < 0.015) * chance.randint(1, 30)
            if not missing:
                readings[moment] = round(level, 1)
    return readings


@pytest.mark.parametrize("name", ["Europe/Berlin", "America/Santiago", "Asia/Kolkata"])
def test_counts_equal_an_independent_calculation(server, name):
    chance, zone, node = random.Random(3), ZoneInfo(name), server.enrol("pi")
    server.configure(f'zone = "{name}"')
    set_limits(server, *({"node": "pi"} | law for law in LAWS))
    truth, stored, seen = weather(chance), {}, set()

    def send(readings):
        node.capture(*(reading(moment, value, moment) for moment, value in readings.items()))
        node.drain()
        stored.update(readings)
        compare()

    def compare():
        numbers = {moment: value for moment, value in stored.items() if value != "off"}
        for year in 2024, 2025:
            for law, found in zip(LAWS, counted(server, year), strict=True):
                wanted = air.exceedances(numbers, WAIT, zone, year, **law)
                got = [tuple(each.values()) for each in found["exceedances"]]
                assert got == [pytest.approx(each) for each in wanted], (law, year)
                assert wanted or year == 2024
                seen.add(repr((law, wanted)))
        (line,) = series.lines(server.db)
        ours = LineMeans(server.db, line, min(numbers), max(numbers) + 2 * DAY, zone)
        exported = dict(means.Means(server.db, None, Selection(), "day", zone))
        for start, end, mean, share in air.periods(numbers, WAIT, "day", zone):
            day = exported[start][line.id]
            assert ours.period(start, end)[2:] == pytest.approx((float(mean), float(share)))
            assert (day.figures.mean(), day.coverage) == pytest.approx(ours.period(start, end)[2:])
            seen.add(end - start)

    late = {moment: value for moment, value in truth.items() if moment // (5 * HOUR) % 11 == 0}
    send({moment: value for moment, value in truth.items() if moment not in late})
    send(late)
    before = len(seen)
    send({at: chance.choice([0, 300, "off"]) for at in chance.sample(sorted(truth), 60)})
    assert len(seen) > before
    if name != "Asia/Kolkata":  # whose days cut hours, which only the readings can split
        assert {23 * HOUR, 25 * HOUR} <= seen
        server.configure("retention_days = 1")
        server.run_for(3 * DAY)
        assert server.count() == 0
        compare()


class Station:
    """It reports each ten minutes, and the server's clock says 12:20."""

    def __init__(self, server, *sections):
        self.server, self.node = server, server.enrol("pi")
        server.clocks.error = NOON + 1200 - time.time()
        self.node.capture(described("1", name="Ring road", property="NO₂", unit="µg/m³"))
        law = {"property": "no2", "mean": "1h", "high": 200, "allowed": 2}
        set_limits(server, *(law | each for each in sections or [{}]))
        self.send(dict.fromkeys(range(-400, -386), 50))

    def send(self, hours, series="1"):
        """By hours from noon: one value for all six readings, or a list of them."""
        for hour, values in hours.items():
            for n, value in enumerate(values if isinstance(values, list) else [values] * 6):
                moment = NOON + hour * HOUR + n * 600
                self.node.capture(reading(moment, value, moment, series))
        self.node.drain()
        return self.holding()

    def wait(self, seconds):
        self.server.listen_for(seconds)
        return self.holding()

    def holding(self):
        return {each.kind: each.cause for each in self.server.watch() if each.kind in OF_MEANS}

    def history(self):
        found = troubles.select(self.server.db, "kind = 'exceedance' ORDER BY since")
        return [((t.since - NOON) / HOUR, t.ended and (t.ended - NOON) / HOUR) for t in found]


@pytest.fixture
def hook():
    with closing(Hook()) as hook:
        yield hook


def told(operator):
    lines = [line for notice in operator.wait(30, steps=4) for line in notice.splitlines()]
    return [line.partition("of pi: ")[2] for line in lines if "limit" in line]


def test_a_spike_a_mean_at_the_limit_and_a_sparse_hour_raise_nothing(server):
    station = Station(server)
    assert station.send({-3: [10, 10, 508, 10, 10, 10]}) == {}
    assert station.send({-2: [199.7, 200.1, 200.2, 200.3, 199.9, 199.8]}) == {}
    assert station.send({-1: [900] * 4}) == {} and station.history() == []
    assert station.send({-1: [900] * 5}) == {
        "exceedance": "Its hourly mean from 2025-06-10 11:00 was 900 µg/m³, above its limit of "
        "200 µg/m³. That makes 1 hour in 2025, of 2 allowed, counted from 2025-05-24."
    }


def test_an_hour_is_judged_after_its_last_reading_or_a_quarter_later(server):
    station = Station(server)
    assert station.send({0: [200.01] * 5}) == {} and station.wait(45 * 60) == {}
    assert "was 200.01 µg/m³" in station.wait(11 * 60)["exceedance"]
    assert "exceedance" in station.send({1: 10}) and station.wait(45 * 60) == {}


def test_an_exceedance_lasts_until_a_period_that_counts_is_within(server, hook):
    station, operator = Station(server), Operator(server, hook)
    station.send({-5: 210, -4: [1], -3: 230})
    assert told(operator) == [station.holding()["exceedance"]]
    assert station.send({-2: 250})["breach"] == (
        "Its limit is breached (hourly mean above 200 µg/m³): "
        "3 hours in 2025, of 2 allowed, counted from 2025-05-24."
    )
    assert told(operator) == [station.holding()["breach"]]
    assert [*station.send({-1: 20})] == ["breach"]
    assert told(operator) == [
        "Its hourly mean from 2025-06-10 11:00 was 20 µg/m³, back within its limit of 200 µg/m³."
    ]
    server.restart()
    assert [*station.holding()] == ["breach"] and station.history() == [(-4, 0)]
    assert station.wait(205 * DAY) == {}
    assert told(operator)[0].endswith("): 0 hours in 2026, of 2 allowed.")


def test_silence_does_not_end_one_but_a_correction_does(server):
    station = Station(server)
    assert station.send({-1: 300}) == station.wait(30 * DAY) != {}
    assert station.send({-1: 30}) == {}
    assert "no longer does" in troubles.select(server.db, "kind = 'exceedance'")[0].outcome


def test_a_limit_that_is_saved_with_a_calibration_never_judges_the_values_before_it(server):
    station = Station(server, {"high": 900})
    set_sections(server, 'series = "1"\ncalibration = [{gain = 10}]')
    station.send(dict.fromkeys(range(-4, 0), 50))
    write_sections(server, 'series = "1"\ncalibration = [{gain = 2}]')
    path = server.folder / config.FILE
    path.write_text(path.read_text().replace("high = 900", "high = 200"))
    assert station.holding() == {}  # the watcher has read the file before ingest has
    server.upkeep()
    assert station.holding() == {} and station.history() == []
    assert [*station.send({-1: 150})] == ["exceedance"]


def test_nor_does_one_that_is_taken_out_judge_the_values_after_it(server, monkeypatch):
    def save_first(*given, look=rules.Exceedances.look):
        monkeypatch.undo()
        set_limits(server)
        set_sections(server, 'series = "1"\ncalibration = [{gain = 10}]')
        return look(*given)

    station = Station(server)
    station.send(dict.fromkeys(range(-4, 0), 50))
    monkeypatch.setattr(rules.Exceedances, "look", save_first)
    station.send({-5: 500})
    assert station.history() == []


def test_a_new_high_and_a_new_calibration_are_stored_as_one(server, monkeypatch):
    def look_between(db, labels, join=lines.join):
        between.append(db.row("SELECT high, max(gain) FROM series_info, overlay GROUP BY high"))
        return join(db, labels)

    Station(server)
    set_sections(server, 'series = "1"\nhigh = 900\ncalibration = [{gain = 10}]')
    between = []
    monkeypatch.setattr(lines, "join", look_between)
    set_sections(server, 'series = "1"\nhigh = 200\ncalibration = [{gain = 2}]')
    assert between == [(200, 2)]


def test_limits_are_judged_by_todays_calibration_after_the_database_goes_back(server):
    station = Station(server)
    set_sections(server, 'series = "1"\ncalibration = [{gain = 2}]')
    with server.db.transaction(alone=True):
        server.db.change("UPDATE overlay SET gain = 0.5")
        server.db.set("labelled", "by earlier settings")
        server.authority.take_new_store(server.db)
    server.upkeep()
    assert "was 300 µg/m³" in station.send({-1: 150})["exceedance"]


def test_limits_are_judged_after_an_edit_that_means_the_same(server):
    station = Station(server)
    for same in "{gain = 2}", "{gain = 2, offset = 0}":
        set_sections(server, f'series = "1"\ncalibration = [{same}]')
    assert [*station.send({-1: 150})] == ["exceedance"]


def test_early_in_january_a_correction_reaches_last_years_count(server):
    station = Station(server)
    station.send({-5: 300})
    station.wait(205 * DAY)
    assert "2 hours in 2025" in station.send({204 * 24 + 10: 300})["exceedance"]
    assert "1 hour in 2025" in station.send({-5: 20})["exceedance"]


def test_a_backlog_tells_of_one_that_came_and_went_just_once(server, hook):
    station, operator = Station(server, {"allowed": 9}), Operator(server, hook)
    station.send({-2: 20, -1: 300})
    assert len(told(operator)) == 1
    station.send({-9: 20, -8: 400, -7: 20})
    assert station.history() == [(-7, -6), (0, None)]
    assert "2 hours in 2025" in station.holding()["exceedance"]
    server.restart()
    station.wait(60)
    assert station.history() == [(-7, -6), (0, None)]


def test_a_backfill_is_counted_and_tells_only_of_this_years_breach(server, hook):
    station, operator = Station(server), Operator(server, hook)
    old = [*range(-9000, -8900), *range(-1000, -960), *range(-80, -76)]
    station.send({hour: 10 + 300 * (hour % 2 == 0) for hour in old})
    assert [len(counted(server, year)[0]["exceedances"]) for year in (2024, 2025)] == [50, 22]
    assert told(operator) == [station.holding()["breach"]] and len(station.history()) == 2


def test_a_year_counts_once_it_has_its_coverage(server):
    station = Station(server, {"mean": "a year", "high": 40, "allowed": 0, "coverage": 0.01})
    assert station.holding() == {}
    assert station.send(dict.fromkeys(range(-300, -220), 50))["breach"].endswith(
        "(annual mean above 40 µg/m³): 50 µg/m³ over 1% of 2025."
    )


def test_a_series_has_several_and_its_page_shows_each(server):
    station = Station(server, {}, {"mean": "8h running", "high": 120, "allowed": 25})
    station.send({hour: 130 + 100 * (hour == -3) for hour in range(-22, 0)})
    page = "/series/1?from=2025-06-01&to=2025-07-01"
    assert parts(web_app(server).test_client(), page, id="limit") == [
        "Hourly mean above 200 µg/m³ 1 hour in 2025, of 2 allowed, counted from 2025-05-24 "
        "230 µg/m³ from 10 Jun 2025, 09:00",
        "Running 8-hour mean above 120 µg/m³ 2 days in 2025, of 25 allowed, "
        "counted from 2025-05-24 "
        "146.7 µg/m³ from 10 Jun 2025, 06:00",  # of six hours, which is enough
    ]
    assert "2 days in 2025" in station.holding()["exceedance"]
    set_limits(server)
    assert station.holding() == {}


@pytest.mark.parametrize("given", [{}, {"unit": "ug m-3"}])
def test_a_series_in_another_unit_is_not_judged_and_says_so(server, given):
    station = Station(server, given)
    station.node.capture(
        described("ppb", property="NO2", unit="ppb"),
        described("same", property="NO2", unit="ug/m3"),
    )
    (cause,) = station.send({-2: 300, -1: 300}, "ppb").values()
    assert cause.startswith("It is not held to its limit: it is in ppb, but the limit")
    assert [*station.send({-2: 300, -1: 300}, "same")] == ["exceedance", "unit"]
    law = {"property": "NO2", "mean": "1h"}
    set_limits(server, law | given | {"high": 200}, law | {"high": 105, "unit": "ppb"})
    found = {(t.series, t.subject) for t in server.watch() if t.kind in OF_MEANS}
    assert found == {("ppb", "1h high 105"), ("same", "1h high 200")}


def test_a_limits_own_recipient_is_told_of_nothing_else(server, hook):
    with closing(Hook()) as other:
        own = {"notify": [f"json://{other.address}/"]}
        station = Station(server, own, {"high": 100, "notify": [f"json://{hook.address}/s3cret"]})
        operator = Operator(server, hook)
        server.db.note_task("audit", NOON, False, "Oops.")
        station.send({-1: 300})
        everything = "\n".join(operator.wait(30, steps=4))
        assert [everything.count(each) for each in ("Oops", "of 100 µg", "of 200 µg")] == [1, 1, 1]
        (line,) = (json.loads(body)["message"] for body in other.taken)
        assert "of 200 µg" in line and "\n" not in line
        assert other.address not in json.dumps(counted(server, 2025))


def test_commands_judge_while_the_server_is_stopped_and_retired_series_are_not(server):
    station = Station(server, {"high": 400})
    assert station.send({-1: 300}) == {}
    hearing.note_stop(server.db, NOON)
    set_limits(server, {"series": "ring*", "mean": "1h", "high": 200})
    assert "exceedance" in {t.kind for t in watch.current(server.db, server.folder, NOON + 1300)}
    assert station.holding()
    server.configure('series = [{node = "pi", retired = true}]')
    assert station.holding() == {}


def test_a_look_reads_only_the_years_that_have_changed(server, monkeypatch):
    station, read = Station(server), []
    monkeypatch.setattr(rules, "LINES", 1)
    monkeypatch.setattr(rules, "LineMeans", lambda *given: read.append(1) or LineMeans(*given))
    station.node.capture(*(described(id, property="NO2", unit="µg/m³") for id in "abc"))
    for id in "abc":
        station.send({-2: 300, -1: 300}, id)
    assert len(troubles.select(server.db, "kind = 'exceedance'")) == 3
    for _ in range(4):
        server.watch()
    read.clear()
    for _ in range(4):
        station.send({0: [1]})
    assert read == []


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('property = "a", mean = "2h", high = 1', 'give "1h", "8h", "day" or "year"'),
        ('mean = "1h", high = 1', "give `property`"),
        ('property = "a", mean = "1h"', "give `high` or `low`"),
        ('property = "a", mean = "1h", high = 1, coverage = 75', "coverage"),
        ('property = "a", mean = "year", high = 1, allowed = 3', "leave out `allowed`"),
        ('property = "a", mean = "1h", high = 1, notify = ["s3cret"]', "entry 1 of `notify`"),
    ],
)
def test_a_mistake_is_named(section, message, tmp_path):
    with pytest.raises(PqcityError, match=message):
        config.check(f"limit = [{{{section}}}]".encode(), tmp_path)


def test_the_doctor_names_a_limit_that_matches_nothing_or_has_no_unit(server):
    Station(server, {}, {"property": "N02"}, {"unit": "µg/m³"})
    unit, line = idle_sections.find(server.db, server.authority.config)
    assert unit == '[[limit]] number 1 has no `unit`, and is taken to be in "µg/m³".'
    assert line.startswith("[[limit]] number 2 matches no series.")


def test_reporting_more_often_gives_a_season_no_more_weight(server):
    station = Station(server, {"mean": "year", "high": 40, "allowed": 0})
    start = NOON + 12 * HOUR
    slow = (reading(n, 10, start + n * HOUR, "2") for n in range(240))
    fast = (reading(240 + n, 70, start + 10 * DAY + n * 600, "2") for n in range(1440))
    station.node.capture(described("2", property="NO2", unit="µg/m³"), *slow, *fast)
    station.node.drain()
    annual = counted(server, 2025)[1]["annual"]
    assert (annual["mean"], annual["coverage"]) == pytest.approx((40, 20 / 365))


def test_calibrations_and_marks_reach_the_troubles(server):
    station = Station(server)
    assert station.send({-2: 20, -1: 150}) == {}
    path = server.folder / config.FILE
    calibration = "[[series]]\ncalibration = [{since = 2025-06-10, gain = 2}]\n"
    path.write_text(path.read_text() + calibration)
    work_out(server)
    assert "was 300 µg/m³" in station.holding()["exceedance"]
    mark(server, "pi", NOON - 1500, NOON)
    assert station.holding() == {} and counted(server, 2025)[0]["exceedances"] == []
