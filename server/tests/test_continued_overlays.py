"""Marks, erasures, calibrations and counts on a line whose series are on two nodes."""

import csv
import io
import shlex

import pytest

from pqcity_server import config
from pqcity_server.config.selection import Selection
from pqcity_server.publish.web.pages.report import page
from pqcity_server.query import checks, report, series
from pqcity_server.query.restricted import Restricted, Share
from support.overlays import mark, say, set_sections, stretch, unmark
from support.simulator import reading
from support.web import described, text_of, web_app

HOUR, DAY = 3600, 86_400
START = 1_735_689_600  # 2025
MOVED = START + 2 * DAY
JOIN = 'node = "new"\ncontinues = "old"\npublic = true'


@pytest.fixture
def city(server):
    for name, first in ("old", START), ("new", MOVED):
        node = server.enrol(name)
        times = range(first, first + 3 * HOUR, 900)
        node.capture(
            described("1", property="NO2", unit="ppb"), *(reading(t, 90, t) for t in times)
        )
        node.drain()
    server.configure('limit = [{property = "NO2", mean = "1h", high = 50, allowed = 4}]')
    set_sections(server, JOIN)
    return server


def reported(city, db, since=START):
    chosen = Selection(since=since, until=MOVED + DAY)
    made = report.make(db, config.load(city.folder), chosen, MOVED + 2 * DAY)
    return text_of("".join(page(db, made)).partition("</main>")[0])


def test_a_mark_covers_what_is_shown_under_that_name_and_comes_off_alike(city):
    mark(city, "new", START, START + 2 * HOUR)
    assert "4 hours in 2025" in reported(city, city.db)
    unmark(city, "new", START, START + HOUR)
    assert "5 hours in 2025" in reported(city, city.db)
    mark(city, "old", MOVED, MOVED + DAY)
    assert "5 hours in 2025" in reported(city, city.db)


def test_erase_spares_the_earlier_series_and_says_how_to_erase_it(city):
    assert "--node old" not in say(city, "erase", "--node", "new", *stretch(MOVED, None))
    said = say(city, "erase", "--node", "new", *stretch(START, START + HOUR), "--yes")
    assert city.count() == 24
    (command,) = (line for line in said.splitlines() if "--node old" in line)
    say(city, *shlex.split(command)[2:], "--yes")
    assert city.count() == 20


def test_a_calibration_is_noted_only_on_its_own_series(city):
    calibrated = 'node = "old"\ncalibration = [{since = 2025-01-01, gain = 2}]'
    set_sections(city, JOIN, calibrated)
    rows = csv.DictReader(io.StringIO(say(city, "export", "--hourly")))
    assert [row["Note"] for row in rows] == ["calibrated"] * 3 + [""] * 3
    assert "03:00 (earlier series 1 of old)" in reported(city, city.db)
    assert "Calibrated" not in reported(city, city.db, MOVED)
    assert "Calibrated" not in reported(city, Restricted(city.db, Share()))
    set_sections(city, JOIN, calibrated + "\npublic = true")
    assert "(an earlier series)" in reported(city, Restricted(city.db, Share()))


def test_a_count_over_part_of_a_year_says_from_when(city):
    assert "6 hours in 2025, of 4 allowed breached" in reported(city, city.db)
    words = "3 hours in 2025, of 4 allowed, counted from 2025-01-03"
    assert words in reported(city, Restricted(city.db, Share()))
    set_sections(city)
    assert words in say(city, "limits", "--node", "new", "--year", 2025)


def test_the_series_page_says_whose_calibration_and_from_when_it_counts(city):
    set_sections(city, JOIN, 'node = "new"\ncalibration = [{gain = 2}]')
    (line,) = series.lines(city.db)
    shown = web_app(city).test_client().get(f"/series/{line.id}?from=2025-01-01&to=2025-01-05")
    assert "counted from 2025-01-03" in text_of(shown.text) and "offset 0" in shown.text
    assert "earlier series" not in shown.text and "latest series" not in shown.text
    set_sections(city, JOIN, "public = true\ncalibration = [{gain = 2}]")
    shown = web_app(city).test_client().get(f"/series/{line.id}?from=2025-01-01&to=2025-01-05")
    assert "offset 0 (an earlier series)" in text_of(shown.text)


def test_the_doctor_remarks_on_a_count_that_an_audience_sees_in_part(city):
    def remarks():
        found = checks.examine(city.db, city.folder, config.load(city.folder), MOVED + DAY)
        return [(f.verdict, f.text.partition(",")[0]) for f in found if f.subject == "limits"]

    set_sections(city, JOIN + '\ndistrict = "North"', 'node = "old"\ndistrict = "South"')
    assert remarks() == [("ok", "For the public"), ("ok", "For accounts of 'North'")]
    set_sections(city, JOIN, "public = true")
    assert remarks() == []
