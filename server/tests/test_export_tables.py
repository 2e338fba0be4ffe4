"""The exports for people: workbooks, the CSV for spreadsheets, wide tables and means."""

import csv
import io
from contextlib import closing
from datetime import datetime
from itertools import accumulate

import openpyxl
import pytest
from click.testing import CliRunner

from pqcity.server.export import export as command
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.publish.export import spreadsheets
from pqcity_server.query import series, slices, status
from pqcity_server.query.coverage import UsualWaits
from support.simulator import Server, reading
from support.web import described, written

MIDNIGHT = 1_698_530_400  # in Berlin, as 29 October 2023 began: a day of 25 hours
TEXTS = ["=1+1", "<r><t>a</t></r>", "http://example.org", "007", "-2+3", "{=A1}"]


@pytest.fixture(scope="module")
def store(tmp_path_factory, new_database):
    """`air` reads n at the nth half hour from MIDNIGHT, and `level` a tenth of that on the hour."""
    with closing(Server(tmp_path_factory.mktemp("store"), database=new_database())) as server:
        server.configure('zone = "Europe/Berlin"')
        node = server.enrol("pi")
        node.capture(
            described("air", name="Market", unit="°C", no_data=-999),
            described("level", name="River", unit="m"),
            described("text", name="=Door"),
            *(reading(n, n, MIDNIGHT + n * 1800, "air") for n in range(-2, 52)),
            reading(99, -999, MIDNIGHT + 60, "air"),
            *(reading(n, n / 10, MIDNIGHT + n * 1800, "level") for n in range(-2, 52, 2)),
            *(reading(n, text, MIDNIGHT + 86400, "text") for n, text in enumerate(TEXTS)),
            written("text", 10, "0001-01-01T00:00+05:00", 1),
            written("text", 11, "1850-01-01T00:00Z", 2),
            Record(Kind.READING, "text", b"no JSON"),
        )
        node.drain()
        yield server


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE", 17)


def run(server, flags):
    done = CliRunner().invoke(command, f"--dir {server.folder} {flags}", catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def table(server, flags):
    return list(csv.reader(io.StringIO(run(server, flags).removeprefix("\ufeff"))))


def workbook(server, flags=""):
    run(server, f"--out {server.root}/out.xlsx {flags}")
    return openpyxl.load_workbook(server.root / "out.xlsx")


def test_the_hour_that_repeats_is_told_apart_by_its_offset(store):
    header, *rows = workbook(store, "--series level --since 2023-10-29").active.values
    assert header[:6] == ("Time (Europe/Berlin)", "UTC offset", "Name", "Value", "Unit", "Text")
    assert [row[:6] for row in rows[:4]] == [
        (datetime.fromisoformat(f"2023-10-29 0{hour}"), f"UTC+0{offset}:00", "River", v, "m", None)
        for hour, offset, v in [(0, 2, 0), (1, 2, 0.2), (2, 2, 0.4), (2, 1, 0.6)]
    ]


def test_text_stays_text_and_no_reading_is_left_out(store):
    _, *rows = workbook(store, "--series text").active.rows
    assert [(row[0].value, row[3].value) for row in rows[:2]] == [
        ("0000-12-31T19:00:00Z", 1),
        ("1850-01-01 00:53:28", 2),
    ]
    assert [row[5].value or row[3].value for row in rows[2:]] == [
        *(7 if text == "007" else text for text in TEXTS),
        "no JSON",
    ]
    assert {cell.data_type for row in rows for cell in row} == {"s", "n", "d"}
    assert not any(cell.hyperlink for row in rows for cell in row)


@pytest.mark.parametrize(("limit", "lengths"), [(28, [28]), (27, [27, 2]), (10, [10, 10, 10])])
def test_what_a_sheet_cannot_hold_goes_on_in_the_next(store, monkeypatch, limit, lengths):
    monkeypatch.setattr(spreadsheets, "SHEET_ROWS", limit)
    sheets = [list(sheet.values) for sheet in workbook(store, "--series level --wide")]
    assert list(map(len, sheets)) == lengths
    assert {rows[0][2] for rows in sheets} == {"River (m)"}
    assert [row[2] for rows in sheets for row in rows[1:]] == [n / 10 for n in range(-2, 52, 2)]


def test_a_csv_for_excel(store):
    flags = "--wide --since 2023-10-28T23:00 --until 2023-10-29T00:30"
    assert run(store, flags).splitlines() == [
        '\ufeff"Time (Europe/Berlin)","UTC offset","Market (°C)","River (m)"',
        '"2023-10-28 23:00:00","UTC+02:00",-2.0,-0.2',
        '"2023-10-28 23:30:00","UTC+02:00",-1.0,""',
        '"2023-10-29 00:00:00","UTC+02:00",0.0,0.0',
        '"2023-10-29 00:01:00","UTC+02:00","",""',
    ]
    assert run(store, f"{flags} --decimal-comma").splitlines()[1].endswith('00";"-2,0";"-0,2"')


def test_readings_at_one_time_each_get_a_row(store):
    header, *rows = table(store, "--wide --since 2023-10-29T23:00 --until 2023-10-29T23:01")
    assert header[2:] == ["'=Door", "Market (°C)", "River (m)"]
    assert [row[2] for row in rows] == ["'=1+1", *TEXTS[1:3], "7.0", "'-2+3", "{=A1}"]
    assert [row[3:] for row in rows if row[3]] == [["48.0", "4.8"]]


def test_days_are_the_citys_and_count_whole(store):
    header, *rows = workbook(store, "--daily --series air --since 2023-10-28T23:45").active.values
    assert header[2:6] == ("Readings", "Minimum", "Maximum", "Mean")
    assert [(row[0].isoformat(), *row[2:6]) for row in rows] == [
        ("2023-10-28T00:00:00", 2, -2, -1, -1.5),
        ("2023-10-29T00:00:00", 50, 0, 49, 24.5),
        ("2023-10-30T00:00:00", 2, 50, 51, 50.5),
    ]


def test_hourly_means_side_by_side(store):
    names = ["Market (°C)", "River (m)"]
    assert table(store, "--hourly --wide --since 2023-10-29T02:00 --until 2023-10-29T03:00") == [
        [
            "Hour from (Europe/Berlin)",
            "UTC offset",
            *names,
            *(f"Coverage (%) of {n}" for n in names),
        ],
        ["2023-10-29 02:00:00", "UTC+02:00", "4.5", "0.4", "100.0", "100.0"],
        ["2023-10-29 02:00:00", "UTC+01:00", "6.5", "0.6", "100.0", "100.0"],
    ]
    assert [row[:2] for row in table(store, "--daily --wide --series text")[1:]] == [
        ["1850-01-01", "2.0"],
        ["2023-10-29", "7.0"],
    ]


def test_an_hour_across_midnight_is_split_until_retention_takes_its_readings(server):
    server.configure('zone = "Asia/Kolkata"\nretention_days = 0.01')
    node, midnight = server.enrol("pi"), 1_700_073_000
    node.capture(*(reading(n, n, midnight + n * 1200) for n in range(-3, 4)))
    node.drain()
    assert table(server, "--daily --wide")[1:] == [
        ["2023-11-15", "-2.0", "4.17"],
        ["2023-11-16", "1.5", "5.56"],
    ]
    server.run_for(3600)
    assert server.count() == 0
    assert table(server, "--daily --wide")[1:] == [
        ["2023-11-15", "-1.0", "6.94"],
        ["2023-11-16", "2.5", "2.78"],
    ]


def test_a_continued_series_is_one_series_under_the_names_in_force(server):
    server.configure(
        'node = [{match = "new", label = "Harbour mast"}]\n'
        'series = [{node = "new", continues = "old", unit = "cm", district = "Harbour"},'
        ' {node = "old", unit = "cm"}, {node = "idle", retired = true}]'
    )
    for name, span in {"old": range(6), "new": range(3, 9), "idle": [0]}.items():
        node = server.enrol(name)
        readings = (reading(n, n, MIDNIGHT + n * 1200) for n in span)
        node.capture(described("1", name="Tide", unit="m"), *readings)
        node.drain()
    server.upkeep()
    for flags in ("--node old", "--node 'Harbour mast'", "--district Harbour --since 2023-01-01"):
        _, *rows = table(server, flags)
        assert [(row[0], row[5], row[10]) for row in rows] == [
            ("old" if n < 3 else "new", "cm", str(n)) for n in range(9)
        ]
    header, *rows = table(server, "--wide")
    assert header[2:] == ["Tide (cm)", "Tide (m)"]
    assert [row[2:] for row in rows] == [[f"{n}.0", "" if n else "0.0"] for n in range(9)]
    about = ["cm", "", "Harbour", "new", "test", "1", "Harbour mast"]
    assert table(server, "--daily --node new")[1:] == [
        ["2023-10-28", "Tide", "6", "0.0", "5.0", "2.5", *about, "8.33"],
        ["2023-10-29", "Tide", "3", "6.0", "8.0", "7.0", *about, "4.17"],
    ]


def test_namesakes_get_headings_that_differ(server):
    node = server.enrol("pi")
    for source, id in ("ax", "bx", "ay"):
        node.capture(described(id, name="Air"), reading(1, 1, MIDNIGHT, id), source=source)
        node.drain()
    assert table(server, "--wide")[0][2:] == ["Air, pi x, a", "Air, pi x, b", "Air, pi y"]


def days_of(server, waits, odd=()):
    """A reading every so many seconds on each day from 2026-01-01."""
    node, start = server.enrol("pi"), 1_767_225_600
    times = [start + n * 86400 + at for n, wait in enumerate(waits) for at in range(0, 86400, wait)]
    readings = (reading(n, -9 if n in odd else 5, time) for n, time in enumerate(times))
    node.capture(described("1", no_data=-9), *readings)
    node.drain()


@pytest.mark.parametrize(
    ("waits", "coverage"),
    [
        ([600, 86400, 600], [100, 0.694, 100]),  # one reading in 144
        ([86400, 600, 600], [0.694, 100, 100]),
        ([600, 600, 86400], [100, 100, 0.694]),
        ([600, 3600, 3600], [100, 16.7, 100]),  # it has become slower for good
        ([86400, 86400, 86400], [100, 100, 100]),
    ],
)
def test_a_mean_has_its_coverage_whatever_range_is_asked(server, waits, coverage):
    days_of(server, waits)
    for flags in ("--daily", "--daily --wide"):
        header, *rows = table(server, flags)
        assert header[-1].startswith("Coverage (%)")
        assert [float(row[-1]) for row in rows] == coverage
    for day, row in enumerate(rows, 1):
        assert table(server, f"{flags} --since 2026-01-0{day} --until 2026-01-0{day + 1}")[1:] == [
            row
        ]


def test_readings_with_no_value_cover_nothing_and_a_lone_reading_has_no_known_coverage(server):
    days_of(server, [600], odd=range(1, 144))
    lone = server.enrol("lone")
    lone.capture(reading(1, 5, 1_767_225_600))
    lone.drain()
    assert [row[-1] for row in table(server, "--daily")[1:]] == ["", "0.694"]
    assert [row[-1] for row in table(server, "--hourly --node pi")[1:]] == ["16.7"]


@pytest.mark.parametrize("gaps", [[600], [60, 60, 9000], [5000, 20_000], [1, 1, 1, 4000], [90_000]])
def test_coverage_goes_by_the_usual_wait_that_the_pages_show(server, gaps):
    node, times = server.enrol("pi"), list(accumulate((gaps * 90)[:90], initial=MIDNIGHT))
    node.capture(*(reading(n, 1, time) for n, time in enumerate(times)))
    node.drain()
    (line,) = series.lines(server.db)
    status.fill(server.db, [line])
    assert UsualWaits(server.db, None).at(line.id, times[-1] + 1)[1] == pytest.approx(line.cadence)
