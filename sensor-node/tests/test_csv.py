"""A data logger's file, as it is saved, grows and rotates."""

import os
import re

import pytest

from pqcity_core.errors import PqcityError
from support.captured import until

CLEAN = "time,level,flow\n2026-03-14T12:00:00,1234.5,-2\n2026-03-14T13:00:00,0.25,\n"
NOON, ONE = "2026-03-14T12:00:00", "2026-03-14T13:00:00"
RIGHT = {("level", NOON): 1234.5, ("flow", NOON): -2, ("level", ONE): 0.25}


def rows(*numbers):
    return "".join(f"2026-03-14T12:{n // 60:02}:{n % 60:02}Z,{n}\n" for n in numbers)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {"time": "Time"}),
        (CLEAN.replace("-2", "(2)\0\0").replace("0.25", "\uff10.25\0\0"), {}),
        ("time,level,flow\n46095.5,1234.5,2-\n46095.5416666667,0.25,\n", {"time_format": "excel"}),
        (CLEAN.replace("\n", "\r").replace(",", " | "), {}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (
            "Well 7\nTime,09:00\n\n"
            + CLEAN.replace("\n2", "\n,,\n# note\n2")
            + "time,level,flow\n",
            {},
        ),
        (
            "sep=;\nDate;Time;level;flow;\n14.03.2026;12:00;1.234,5;\u22122;\n14.03.2026;13:00;,25;-9999,0;\n",
            {},
        ),
        ('time,level,flow\n3/14/26 12:00 PM,"1,234.50",-2\n3/14/26 1:00 PM,2.5E-1,#N/A\n', {}),
        (
            "level,Tag,Zeit,flow\n1234.5 m,14-Mar-26,12:00,-2\n0.25 m,14-Mar-26,13:00\n",
            {"time": ["Tag", "Zeit"]},
        ),
        (
            "t,level,flow\n2026031412,1234.5,-2\n2026031413,0.25,-1\n",
            {"time": "t", "time_format": "%Y%m%d%H", "no_data": -1},
        ),
        (
            '"TOA5","Well","CR1000"\n"TIMESTAMP","level","flow"\n"TS","m","l/s"\n"","Avg","Smp"\n'
            '"2026-03-14 12:00:00",1234.5,-2\n"2026-03-14 13:00:00",0.25,"NAN"\n',
            {},
        ),
    ],
    ids=range(11),
)
def test_each_way_of_saving_gives_the_same_readings(csv, text, keys):
    csv.add(text, **keys)
    assert csv.results() == RIGHT and csv.summary().lost == 0


@pytest.mark.parametrize(
    "mark", ["-99", "-99.9", "-999", "-999.0", "-9999.9", "-999999", "-9900", "-9990.0"]
)
@pytest.mark.parametrize("is_true", [False, True])
def test_a_row_of_nines_stops_until_no_data_says_what_it_is(csv, mark, is_true):
    with pytest.raises(PqcityError, match=rf"line 3: .*no_data = \[-9999, {mark}\]"):
        csv.add(f"time,p\n{NOON},1013\n{ONE},{mark}\n")
    csv.add("", no_data=[-9999] if is_true else [-9999, float(mark)])
    assert list(csv.results().values()) == [1013, float(mark)][: 1 + is_true]


def test_marks_above_zero_are_settled_column_by_column(csv):
    """As NOAA's buoys write them. The wind does blow from 99 degrees, and at 999 hPa."""
    advice = r'line 3: .*no_data = \{ "dir" = 999, "speed" = 99.0 \}'
    with pytest.raises(PqcityError, match=advice):
        csv.add(f"time,dir,speed,p,t\n{NOON},350,5.5,1002,7\n{ONE},999,99.0,999.0,8\n")
    marks = {"dir": 999, "speed": 99.0}
    csv.add("2026-03-14T14:00:00,99,99.0,998,-9999\n", no_data=marks)
    assert sorted(csv.results().values()) == [5.5, 7, 8, 99, 350, 998, 999, 1002]
    with pytest.raises(PqcityError, match=r'Add "t" = 99\.0 to no_data'):
        csv.add("2026-03-14T15:00:00,10,6.5,997,99.0\n", no_data=marks)
    csv.add("", no_data=marks | {"t": []})
    assert list(csv.results().values())[-4:] == [10, 6.5, 997, 99]


def test_99_alone_is_a_value(csv):
    assert csv.add(f"time,battery,rh\n{NOON},99,99.9\n") == [99, 99.9]


@pytest.mark.parametrize(("low", "nines"), [(-870, -999), (-75, -99)])
def test_a_column_that_goes_as_low_passes_through_the_nines(csv, low, nines):
    csv.add(f"time,power\n{NOON},{low}\n")
    csv.add(f"{ONE},{nines}\n")
    assert list(csv.results().values()) == [low, nines]


def test_milliseconds_in_a_column_of_their_own(csv):
    with pytest.raises(PqcityError, match=re.escape('time = ["Date", "Time", "ms"]')):
        csv.add("Date,Time,ms,level\n2026/03/14,12:00:00,0,1\n2026/03/14,12:00:00,50,2\n")
    csv.add("", time=["Date", "Time", "ms"])
    assert csv.results() == {("level", NOON): 1, ("level", f"{NOON}.050000"): 2}


def test_a_german_station_column_stops(csv):
    with pytest.raises(PqcityError, match=re.escape('device = "{STATIONS_ID}"')):
        csv.add(f"STATIONS_ID;time;TT\n44;{NOON};1.8\n73;{ONE};2.5\n")


def test_units_and_names_come_from_the_header(csv):
    text = (
        'Time (UTC),Air (°C),"Rain\n[mm]",Wind,Wind,note\n,,,m/s,kn,\n1773489600,1,2,3,4,"a\nb"\n'
    )
    assert csv.add(text.encode("cp1252"), encoding="cp1252") == [1, 2, 3, 4, "a\nb"]
    assert {name: (i["property"], i.get("unit")) for name, i in csv.series().items()} == {
        "Air (°C)": ("Air", "°C"),
        "Rain [mm]": ("Rain", "mm"),
        "Wind": ("Wind", "m/s"),
        "Wind #2": ("Wind", "kn"),
        "note": ("note", None),
    }


@pytest.mark.parametrize(
    ("text", "cause", "keys", "expected"),
    [
        (
            "time,a\n01/02/2026 12:00,1\n",
            "line 2: 01/02/2026 may",
            {"time_format": "%d/%m/%Y %H:%M"},
            1,
        ),
        ("time,a\n26/03/01 12:00,1\n", "day or the year", {"time_format": "%y/%m/%d %H:%M"}, 1),
        (f'time,a\n{NOON},"1,234"\n', "1,234 may have", {"decimal": "."}, 1234),
        (f"time;a\n{NOON};1.234\n", "1.234 may have", {"decimal": "."}, 1.234),
        (f"time,°C\n{NOON},1\n".encode("cp1252"), 'encoding = "cp1252"', {"encoding": "cp1252"}, 1),
        (f"when,a\n{NOON},1\n", "Set `time`", {"time": "when"}, 1),
        ("time,a\n1200 14032026,1\n", "is not a date", {"time_format": "%H%M %d%m%Y"}, 1),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_waits_for_the_key_that_settles_it(csv, text, cause, keys, expected):
    with pytest.raises(PqcityError, match=re.escape(cause)):
        csv.add(text)
    assert csv.add("", **keys) == [expected] and csv.summary().lost == 0


def test_neighbours_with_one_time_are_two_readings(csv):
    csv.add(f"time,a\n{NOON},1\n{NOON},2\n")
    assert sorted(csv.results().values()) == [1, 2]


def test_a_bad_row_costs_only_itself(csv):
    bad = ['"2026-03-14T1\n', "2026-03-14T12:0" + rows(9), "total,7\n", rows(8)[:-1] + ",5\n"]
    text = "".join(
        line + rows(n) for n, line in enumerate(["time,a\n" + rows(0), *bad, "20\0\0"], 1)
    )
    assert csv.add(text) == list(range(7))
    assert csv.summary().lost == 4 and "line 10: it has more cells" in csv.tally("log.csv").reason


def test_a_half_written_line_waits_and_a_spreadsheets_last_line_does_not(csv):
    assert csv.add("ti") == csv.add("me,a\n") == []
    assert csv.add(rows(10) + rows(11)[:-2]) == [10]
    assert csv.add("1") == csv.add("\r") == csv.add("\n") == [10, 11]
    assert csv.add(rows(5)[:-1]) == [10, 11]
    os.utime(csv.path, (0, 0))
    assert csv.add("") == [10, 11, 5] and csv.summary().lost == 0


def test_a_spreadsheets_last_number_may_be_as_short_as_any_other(csv):
    assert csv.add(f"time,a\n{NOON},1.5\n{ONE},2.25\n2026-03-14T14:00,3.5") == [1.5, 2.25, 3.5]


@pytest.mark.parametrize("how", ["rename", "copy and truncate", "rewrite", "save again"])
def test_a_running_source_sends_each_row_once(csv, how):
    def save(path, text):
        (csv.folder / "draft").write_text("time,a\n" + text)
        (csv.folder / "draft").replace(path)

    save(csv.path, rows(0, 1))
    with csv.serving(csv.source(type="csv", path="log.csv", interval=0.01)):
        until(lambda: csv.backlog() == 2)
        with csv.path.open("a") as file:
            file.write(rows(2))
        until(lambda: csv.backlog() == 3)
        if how in ("rename", "copy and truncate"):
            save(csv.folder / "log.csv.1", rows(0, 1, 2, 3))
        if how == "copy and truncate":
            csv.path.write_text("time,a\n" + rows(4, 5, 6, 7))
        else:
            save(csv.path, rows(*range({"rename": 4, "rewrite": 2, "save again": 0}[how], 8)))
        until(lambda: csv.backlog() >= 8)
    assert csv.add("") == list(range(8))


def test_a_letter_with_two_spellings_in_its_encoding_costs_no_row(csv):
    assert csv.add(b"time,\xfa\x40\n" + rows(0).encode(), encoding="cp932") == [0]
    assert csv.add(rows(1), encoding="cp932") == [0, 1]


def test_a_long_file_resumes_and_an_edit_corrects(csv):
    csv.add("time,a\n" + rows(*range(2500)))
    assert csv.add(rows(2500)) == list(range(2501))
    csv.add(csv.path.read_text().replace("Z,7\n", "Z,8\n"), "wb")
    assert len(csv.results()) == 2501 and csv.results()["a", "2026-03-14T12:00:07Z"] == 8
