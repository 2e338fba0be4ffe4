"""Series that continue each other give one answer, in readings, means and limits, to everybody."""

import csv
import io
import time

import pytest

from pqcity_core.errors import PqcityError
from pqcity_server import config
from pqcity_server.config.selection import Selection
from pqcity_server.query import idle_sections, means, report, series
from pqcity_server.query.restricted import Restricted, Share
from support.overlays import say, set_sections
from support.simulator import reading
from support.web import described, web_app

HOUR, DAY = 3600, 86_400
START = 1_767_225_600
JOIN = 'node = "new"\ncontinues = "old"'


def send(server, name, value, times, unit="ppb"):
    node = server.enrol(name)
    node.capture(described("1", property="NO2", unit=unit), *(reading(t, value, t) for t in times))
    node.drain()


def exported(server, *flags):
    return list(csv.DictReader(io.StringIO(say(server, "export", *flags).removeprefix("\ufeff"))))


def hourly(db):
    found = means.by_hour(db, series.all_ids(db), START, START + DAY)
    return [(each.numbers, each.mean()) for each in found.values()]


@pytest.mark.parametrize("overlay", ["", "valid = [0, 500]"])
@pytest.mark.parametrize(
    ("old", "new", "values"),
    [
        ((0, 15, 30, 45), (0,), [90]),
        ((0, 15, 30), (10, 50), [90, 90]),
        ((0, 15), (30, 45), [10, 10, 90, 90]),
    ],
)
def test_readings_and_means_agree_and_the_later_series_wins(server, overlay, old, new, values):
    send(server, "old", 10, [START + 60 * minute for minute in old])
    send(server, "new", 90, [START + 60 * minute for minute in new])
    set_sections(server, JOIN, overlay, "public = true")
    wanted = [(len(values), sum(values) / len(values))]
    assert sorted(float(row["value"]) for row in exported(server)) == values
    assert hourly(server.db) == hourly(Restricted(server.db, Share())) == wanted
    server.configure("retention_days = 1")
    server.run_for(2 * DAY)
    assert server.count() == 0 and hourly(server.db) == wanted


def test_a_faster_earlier_series_hides_no_exceedance(server):
    send(server, "old", 10, range(START, START + DAY, 900))
    send(server, "new", 90, range(START + 12 * HOUR, START + DAY, HOUR))
    server.configure('limit = [{property = "NO2", mean = "1h", high = 50}]')
    set_sections(server, JOIN)
    day = Selection(since=START, until=START + DAY)
    (summary,) = report.make(server.db, config.load(server.folder), day, START + 2 * DAY).summaries
    assert len(summary.counts[0].within) == 12 and summary.highest.value == 90
    assert {float(row["Coverage (%)"]) for row in exported(server, "--hourly")} == {100}


@pytest.mark.parametrize(("old", "new", "is_past"), [(10, 90, True), (900, 10, False)])
def test_a_visitor_is_told_of_the_limits_that_their_part_passes(server, old, new, is_past):
    hour = int(time.time()) // HOUR * HOUR
    send(server, "old", old, range(hour - 9 * HOUR, hour - 5 * HOUR, 900))
    send(server, "new", new, range(hour - 5 * HOUR, hour, 900))
    server.configure('limit = [{property = "NO2", mean = "1h", high = 50, allowed = 1}]')
    server.configure('web = {password = "shared"}')
    set_sections(server, f"{JOIN}\npublic = true")
    server.watch()
    page = web_app(server, settings=server.authority.config).test_client().get("/series/2")
    assert page.status_code == 200
    assert ("That makes" in page.text) == ("Its limit is breached" in page.text) == is_past


def test_series_in_other_units_stay_apart_until_a_section_says_otherwise(server):
    set_sections(server, JOIN)
    send(server, "old", 10, [START], unit="kW")
    send(server, "new", 90, [START + DAY], unit="W")
    server.upkeep()
    assert [row["Unit"] for row in exported(server, "--daily")] == ["kW", "W"]
    (said,) = idle_sections.find(server.db, config.load(server.folder))
    assert '"kW"' in said and '"W"' in said
    set_sections(server, JOIN, 'node = "old"\nunit = "W"\ncalibration = [{gain = 1000}]')
    assert len(series.lines(server.db)) == 1


def test_a_list_may_stand_beside_a_continues_that_leaves_its_key_alone(server):
    for name in "abc":
        node = server.enrol(name)
        node.capture(reading(1, series="x"), reading(2, series="y"))
        node.drain()
    set_sections(server, 'node = ["a", "b"]\nseries = "y"\ncontinues = "x"')
    assert sorted(each.node for each in series.lines(server.db)) == [*"abcc"]


def test_a_list_cannot_continue_one_series(tmp_path):
    (tmp_path / "server.toml").write_text('[[series]]\nseries = ["a", "b"]\ncontinues = "c"')
    with pytest.raises(PqcityError, match="`series` cannot be a list"):
        config.load(tmp_path)


@pytest.mark.parametrize("overlay", ["", "valid = [0, 500]"])
@pytest.mark.parametrize("last_minute", [40, 115])
def test_history_resent_from_mid_hour_hides_no_exceedance(server, overlay, last_minute):
    send(server, "old", 90, range(START, START + 60 * last_minute + 1, 300))
    send(server, "new", 10, range(START + 40 * 60, START + 2 * HOUR, 300))
    server.configure('limit = [{property = "NO2", mean = "1h", high = 50}]')
    set_sections(server, JOIN, overlay, "public = true")
    kept = 9 if last_minute == 40 else 12
    wanted = [(kept, 90), (12, 10)]
    assert sorted(float(row["value"]) for row in exported(server)) == [10] * 12 + [90] * kept
    assert hourly(server.db) == hourly(Restricted(server.db, Share())) == wanted
    day = Selection(since=START, until=START + DAY)
    (summary,) = report.make(server.db, config.load(server.folder), day, START + 2 * DAY).summaries
    assert len(summary.counts[0].within) == 1
    server.configure("retention_days = 1")
    server.run_for(2 * DAY)
    assert server.count() == 0 and hourly(server.db) == wanted


def test_an_hour_that_three_series_share_counts_once(server):
    send(server, "old", 10, range(START, START + HOUR, 300))
    send(server, "mid", 50, [START - HOUR, START + 1500, START + 1800])
    send(server, "new", 90, range(START + 1200, START + HOUR, 300))
    set_sections(server, 'node = "mid"\ncontinues = "old"', 'node = "new"\ncontinues = "mid"')
    assert hourly(server.db) == [(8, 90)]


def test_a_hidden_earlier_series_takes_no_hour_from_a_visitor(server):
    send(server, "old", 10, range(START, START + HOUR, 300))
    send(server, "new", 90, range(START + 2400, START + HOUR, 300))
    set_sections(server, f"{JOIN}\npublic = true")
    assert hourly(server.db) == [(12, 10)]
    assert hourly(Restricted(server.db, Share())) == [(4, 90)]
