"""`server report` states what the readings give, in a workbook and in a page."""

import re
from contextlib import closing
from datetime import datetime
from statistics import fmean
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import pytest
from openpyxl import load_workbook

from pqcity_server.config.selection import Selection
from pqcity_server.query import report as reports
from pqcity_server.query.restricted import Restricted, Share
from pqcity_server.query.times import read_month
from support import air
from support.overlays import attempt, mark, say, work_out
from support.simulator import Server, reading
from support.web import HOSTILE, described, text_of

HOUR, DAY, WAIT = 3600, 86400, 1800
ZONE = ZoneInfo("Europe/Berlin")
START, END = (int(datetime(2025, month, 1, tzinfo=ZONE).timestamp()) for month in (10, 11))
CALIBRATED, MARKED = START + 10 * DAY, range(START + 2 * DAY, START + 3 * DAY)
RAW = {
    moment: 20 + moment // WAIT * 37 % 41
    for moment in range(START - 3 * DAY, END + DAY, WAIT)
    if not START + 20 * DAY <= moment < START + 22 * DAY
}
RAW |= {START - DAY: 700, START + DAY + WAIT: 600, MARKED[0]: 9000, END - WAIT: -5, END: 800}
TRUE = {at: raw * (1 + (at >= CALIBRATED)) for at, raw in RAW.items() if at not in MARKED}
OCTOBER = {at: value for at, value in TRUE.items() if START <= at < END}
SETTINGS = """zone = "Europe/Berlin"
series = [{series = "no2", district = "North", calibration = [{since = 2025-10-11, gain = 2}]},
    {series = "old", retired = true}]
limit = [{property = "NO2", mean = "1h", high = 200, allowed = 1},
    {property = "NO2", mean = "day", high = 50, allowed = 35},
    {property = "NO2", mean = "year", high = 40}]"""


def fill(server):
    server.configure(SETTINGS)
    node = server.enrol("pi")
    node.capture(
        described("no2", name="Ring road", property="NO2", unit="µg/m³"),
        *(reading(at, raw, at, "no2") for at, raw in RAW.items()),
        described("odd", name=HOSTILE, property="NO2", unit="<r>ppb</r>"),
        *(reading(n, n, START + n * DAY, "odd") for n in range(3)),
        described("noise", name="Noise", unit="dB(A)"),
        *(reading(n, 40 + 30 * (n % 2), START + n * HOUR, "noise") for n in range(24)),
        *(reading(1, 1, START - 9 * DAY, series) for series in ("old", "stopped")),
        reading(1, 1, END + DAY, "later"),
    )
    node.drain()
    mark(server, "pi", MARKED.start, MARKED.stop, HOSTILE, "--series", "no2")
    work_out(server)


@pytest.fixture(scope="module")
def city(tmp_path_factory, new_database):
    with closing(Server(tmp_path_factory.mktemp("city"), database=new_database())) as server:
        fill(server)
        yield server


def written(server, name, *words):
    say(server, "report", "--out", server.root / name, *(words or ["--month", "2025-10"]))
    return server.root / name


def rows(book, sheet):
    head, *rest = book[sheet].values
    return [dict(zip((each.split(" (")[0] for each in head), row, strict=True)) for row in rest]


def local(moment):
    return datetime.fromtimestamp(moment, ZONE).replace(tzinfo=None)


def test_the_workbook_has_the_figures_of_the_readings(city):
    book = load_workbook(written(city, "r.xlsx"))
    summary = {row["Series"]: row for row in rows(book, "Summary")}
    assert summary.keys() == {"no2", "odd", "noise", "stopped"}
    no2 = summary["no2"]
    assert no2["Availability"] == round(100 * len(OCTOBER) * WAIT / (END - START), 1)
    assert (no2["Readings"], no2["Mean"]) == (len(OCTOBER), round(fmean(OCTOBER.values()), 4))
    assert (no2["Highest"], no2["Time of highest"]) == (600, local(START + DAY + WAIT))
    assert (no2["Lowest"], no2["Time of lowest"]) == (-10, local(END - WAIT))
    assert no2["Note"] == "a limit is breached; calibrated; 48 left out"
    assert (summary["noise"]["Mean"], summary["noise"]["Note"]) == (66.994, "by energy")
    assert (summary["stopped"]["Availability"], summary["stopped"]["Mean"]) == (0, None)

    hourly, daily, annual = (row for row in rows(book, "Limits") if row["Series"] == "no2")
    assert [*hourly.values()][4:9] == ["Hourly mean above 200 µg/m³", 2025, 1, 2, 1]
    days = [each for each in air.exceedances(TRUE, WAIT, ZONE, 2025, "day", 50) if each[1] <= END]
    assert daily["In the year so far"] == len(days)
    assert "and it counts from 75%" in annual["Note"]
    listed = [row for row in rows(book, "Exceedances") if row["Limit"] == daily["Limit"]]
    assert [(row["Time from"], row["Mean"]) for row in listed] == [
        (local(start), pytest.approx(mean, 1e-5)) for start, _, mean, _ in days if start >= START
    ]
    assert [[*row.values()][4:] for row in rows(book, "Calibrations and marks")] == [
        ["calibration", local(CALIBRATED), None, 2, 0, None],
        ["invalid", local(MARKED.start), local(MARKED.stop), None, None, HOSTILE],
    ]


def test_each_chart_draws_its_own_days_and_text_stays_text(city):
    book = load_workbook(path := written(city, "r.xlsx"))
    titles = [cell for row in book["Charts"].values for cell in row if cell]
    for title, chart in zip(titles, book["Charts"]._charts, strict=True):
        cells = book["Daily means"][chart.series[1].val.numRef.f.partition("!")[2]]
        names = {book["Daily means"].cell(cell.row, 1).value for (cell,) in cells}
        assert len(cells) == 31 and [each[:5] for each in names] == [title[:5]]
    odd = next(row for row in rows(book, "Summary") if row["Series"] == "odd")
    assert (odd["Name"], odd["Unit"]) == (HOSTILE, "<r>ppb</r>") and len(titles) == 3
    with ZipFile(path) as parts:
        sheets = [parts.read(name) for name in parts.namelist() if "worksheets/sheet" in name]
    assert not any(b"<f>" in each or b"<hyperlink" in each for each in sheets)


def test_the_page_says_the_same_and_needs_nothing_else(city):
    page = written(city, "r.html").read_text()
    markup, _, _ = page.partition("</main>")  # after which its own script stands
    assert not re.search(r"<(script|img|link)|url\(|href=\"[^#]", markup)
    (section,) = (text_of(each) for each in page.split("<section") if "Ring road" in each[:99])
    for words in (
        f"Availability {len(OCTOBER) * WAIT / (END - START):.1%}",
        f"Mean {fmean(OCTOBER.values()):.1f} µg/m³",
        "Highest 600 µg/m³ 2 Oct 2025, 00:30",
        "2 hours in 2025, of 1 allowed, counted from 2025-09-28 breached",
        "Calibrated from 11 Oct 2025, 00:00 on: gain 2, offset 0",
        f"until 4 Oct 2025, 00:00: {HOSTILE}",
    ):
        assert words in section
    assert "Report for October 2025" in page and page.count('class="plot"') == 3
    assert "It is not held to its limit" in page


@pytest.mark.parametrize("until", ["2025-11-01", "2025-10-02"])
def test_the_charts_do_not_wait_for_a_stopped_server_to_follow_a_mark(server, until):
    def charts():
        page = written(server, "r.html", "--since", "2025-10-01", "--until", until).read_text()
        return re.findall(r"data-chart='[^']*'", page)

    fill(server)
    server.configure("retention_days = 1")
    server.run_for(3 * DAY)
    flags = "--since", "2025-10-01T05:00", "--until", "2025-10-09", "--invalid", "--reason", "x"
    say(server, "mark", "--series", "no2", *flags)
    say(server, "mark", "--series", "no2", "--undo")
    at_once = charts()
    work_out(server)
    assert at_once == charts() and len(at_once) == 3


def test_it_takes_any_selection(city):
    chosen = "--district", "north", "--since", "2025-10-02T00:10", "--until", "2025-10-02T00:40"
    (row,) = rows(load_workbook(written(city, "r.xlsx", *chosen)), "Summary")
    assert (row["Readings"], row["Time of lowest"]) == (1, local(START + DAY + WAIT))
    assert "Each point is one reading" in written(city, "r.html", *chosen).read_text()


def test_retention_leaves_the_figures_and_the_hours_of_the_extremes(server):
    fill(server)
    before = load_workbook(written(server, "r.xlsx"))
    server.configure("retention_days = 1")
    server.run_for(3 * DAY)
    after = load_workbook(written(server, "r.xlsx"))
    assert server.count() == 0
    for sheet in "Limits", "Exceedances", "Daily means":
        assert rows(after, sheet) == rows(before, sheet)
    no2 = next(row for row in rows(after, "Summary") if row["Series"] == "no2")
    assert no2["Time of highest"] == local(START + DAY) and "only the hour" in no2["Note"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("r.pdf", "NAME.xlsx"),
        ("x.html --month 2025-13", "not a month"),
        ("x.html --month 2999-01", "starts in the past"),
        ("x.html --month 2025-10 --since 2025-01", "either --month"),
        ("x.html --node nobody", "no node"),
        ("x.html", "up to 5 series"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(city, monkeypatch, words, message):
    monkeypatch.setattr(reports, "MOST_LINES", 5)
    name, *flags = words.split()
    done = attempt(city, "report", "--out", city.root / name, *flags)
    assert message in f"{done.output} {done.exception}" and not (city.root / name).exists()


def test_the_default_is_the_last_whole_month():
    assert read_month(None, ZONE, END) == read_month("2025-10", ZONE, 0) == (START, END)


def test_a_visitor_is_told_of_a_limit_in_another_unit_but_not_which(server):
    server.configure(
        'series = [{series = "open", public = true}]\n'
        'limit = [{property = "NO2", mean = "1h", high = 200}]'
    )
    node = server.enrol("pi")
    for series, unit in ("hidden", "s3cret"), ("open", "ppb"):
        node.capture(described(series, property="NO2", unit=unit), reading(1, 900, START, series))
        node.drain()
    db, october = Restricted(server.db, Share()), Selection(since=START, until=END)
    (summary,) = reports.make(db, server.authority.config, october, END + DAY).summaries
    ((standing, within),) = summary.counts
    assert "not held to its limit" in standing.words and not within
    assert "s3cret" not in repr(summary) and "[[" not in standing.words
