"""What headers say: times, zones, units, stations and parameters."""

import re

import pytest

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.csv_log import CsvInput
from pqcity_node.inputs.preview import Preview

DAY = "2026-05-20"
LONG = (
    "station,time,pollutant,value,units\n"
    f"Weir,{DAY} 08:00,o3,61.5,ppb\nWeir,{DAY} 08:00,co,0.25,ppm\nDock,{DAY} 08:00,o3,44,ppb\n"
)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (f'"Date Time, GMT-04:00",a\n{DAY} 10:30,7\n', {}),
        (f"Time (UTC+5:30),a\n{DAY} 20:00,7\n", {}),
        (f"time [Europe/Lisbon],a\n{DAY} 15:30,7\n", {}),
        (f"time_cest,a\n{DAY} 16:30,7\n", {}),
        (f"time,a\nGMT +0200,m\n{DAY} 16:30,7\n", {}),
        (f"time,a\nUTC,m\n{DAY} 14:30,7\n", {}),
        (f"time zone, UTC-0100\ntime,a\n{DAY} 13:30,7\n", {}),
        (f"Time (GMT+09:00),a\n{DAY} 15:30,7\n", {"zone": "+01:00"}),
        (f"datetime\ttz_cd\ta\n20d\t6s\t14n\n{DAY} 10:30\tEDT\t7\n", {"fields": ["a"]}),
        ("Date (DD/MM/YY),MDT,a\n20/05/26,08:30,7\n", {}),
        (f"Date,a,Taken\n{DAY},7,2:30 PM\n", {}),
        ("Datum;Uhrzeit;a\n20.05.2026;14:30;7\n", {}),
        (f"Day of record,Time,a\n{DAY},14:30,7\n", {}),
        ("Date,Time,a\n20260520,1430,7\n", {}),
        (f"Date,Hour,Minute,a\n{DAY},14,30,7\n", {}),
        ("Date,Reading at,a\n05/20/2026,14:30,7\n", {"time_format": "%m/%d/%Y"}),
        ("Year,Month,Day,Hour,Minute,a\n2026,5,20,14,30,7\n", {}),
        ("#YY  MM DD hh mm a\n#yr  mo dy hr mn m\n2026 05 20 14 30 7\n", {}),
        (f",a\n{DAY} 09:30:00-05:00,7\n", {}),
        (f"Logger 3\n{DAY} 14:30;0,5;7\n", {"columns": ["time", "", "a"]}),
    ],
    ids=range(20),
)
def test_a_time_is_put_together_in_its_zone(csv, text, keys):
    csv.add(text, **keys)
    assert (csv.held(), csv.summary().lost) == ([("a", f"{DAY} 14:30", 7)], 0)


def test_a_daily_tables_other_clocks_are_readings(csv):
    csv.add(f"Date,Sunrise,a,Fed\n{DAY},05:12,7,09:00\n2026-05-21,05:11,8,09:10\n")
    assert {time for _, time, _ in csv.held()} == {f"{DAY} 00:00", "2026-05-21 00:00"}


def test_hours_may_count_to_24(csv):
    csv.add(f"Date,Hour,a\n{DAY},23,1\n{DAY},24,2\n")
    assert csv.held() == [("a", f"{DAY} 23:00", 1), ("a", "2026-05-21 00:00", 2)]


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("'2024-05-24 24:00'", None),
        ("'2024-05-24 24:00", None),
        ("'2024-05-24 24:00'", "'%Y-%m-%d %H:%M'"),
        ("24:00 24.05.2024", "%H:%M %d.%m.%Y"),
        ("24.05.24 24.00 Uhr", "%d.%m.%y %H.%M Uhr"),
        ("2024-05-24T24:00:00.000+0000", "%Y-%m-%dT%H:%M:%S.%f%z"),
        ("2024052424", "%Y%m%d%H"),
    ],
)
def test_the_end_of_a_day_may_stand_anywhere_in_a_time(csv, cell, time_format):
    csv.add(f"Time,a\n{cell},1\n", **({"time_format": time_format} if time_format else {}))
    assert csv.held() == [("a", "2024-05-25 00:00", 1)]


def test_a_file_with_no_header_may_write_midnight_as_2400(csv):
    keys = {
        "columns": ["", "y", "d", "hm", "a"],
        "time": ["y", "d", "hm"],
        "time_format": "%Y %j %H%M",
    }
    csv.add("9,2026,140,2400,1\n4,2026,140,2400\n9,2026,141,5,2\n", **keys)
    assert csv.held() == [("a", "2026-05-21 00:00", 1), ("a", "2026-05-21 00:05", 2)]
    assert csv.summary().lost == 1  # the row of another array


@pytest.mark.parametrize(
    ("header", "described"),
    [
        (
            'time,"Level, m (LGR S/N: 1, SEN S/N: 2)","Stopped (LGR S/N: 1)"\n',
            [("Level", "m"), ("Stopped", None)],
        ),
        ('time,"Level, °C","Depth, east"\n', [("Level", "°C"), ("Depth, east", None)]),
        ('time,T(1),"T(2,1)"\nTS,Deg C,\n,Avg,Avg\n', [("T(1)", "Deg C"), ("T(2,1)", None)]),
        ("time,Air (north),Air (F)\n,[°C],°C\n", [("Air (north)", "°C"), ("Air", "°C")]),
        (",Wind,Rain\ntime,Speed,Rate\n", [("Wind Speed", None), ("Rain Rate", None)]),
        ("time,Temp,Temp\n,Inside,Outside\n", [("Temp Inside", None), ("Temp Outside", None)]),
    ],
    ids=["HOBO", "comma", "TOA5", "row of units", "row above", "row below"],
)
def test_properties_and_units(csv, header, described):
    assert csv.add(f"{header}{DAY} 10:00,1,2\n") == [1, 2]
    assert list(csv.described().values()) == described


def test_a_title_above_several_columns_is_that_of_each(csv):
    csv.add(f",North,,South,\ntime,t,rh,t,rh\n{DAY} 10:00,1,2,3,4\n")
    assert list(csv.series()) == ["North t", "North rh", "South t", "South rh"]


@pytest.mark.parametrize(
    "again",
    [
        f"Zeit,hum,temp\n{DAY} 11:00,50,8\n",
        f"when,hum,temp\n{DAY} 11:00,50,8\n",
        f"hum,temp,stamp\n50,8,{DAY} 11:00\n",
        f'"TOA5","CR6"\n"TIMESTAMP","hum","temp"\n"TS","%","C"\n"{DAY} 11:00",50,8\n',
        f"Date;Time (UTC+1);hum;temp\n{DAY};12:00;50;8\n",
        f"time,temp,hum,old\ntime,hum,temp\n{DAY} 11:00,50,8\n",
    ],
    ids=range(6),
)
@pytest.mark.parametrize("line_by_line", [False, True])
def test_a_new_header_in_mid_file(csv, again, line_by_line):
    text = f"timestamp,temp,hum\n{DAY} 10:00,7,40\n{again}"
    for piece in text.splitlines(keepends=True) if line_by_line else [text]:
        csv.add(piece)
    assert [(series, time[11:], value) for series, time, value in csv.held()] == [
        ("hum", "10:00", 40),
        ("hum", "11:00", 50),
        ("temp", "10:00", 7),
        ("temp", "11:00", 8),
    ]
    assert csv.summary().lost == 0


def test_a_wider_header_further_down_hides_no_daily_rows(csv):
    assert csv.add(f"date,a\n{DAY},1\ndate,b,a\n2026-05-21,2,3\n") == [1, 2, 3]


def test_a_loggers_complaint_is_no_header(csv):
    csv.add(f"time,a\n{DAY} 10:00,1\nERROR,sensor timeout\n{DAY} 11:00,2\n")
    assert (list(csv.series()), len(csv.held()), csv.summary().lost) == (["a"], 2, 1)


@pytest.mark.parametrize(
    ("text", "cause", "keys", "held"),
    [
        (
            LONG,
            'Set device = "{station}", key = "pollutant", value = "value", unit = "units"',
            {"device": "{station}", "key": "pollutant", "value": "value", "unit": "units"},
            [("Dock/o3", 44), ("Weir/co", 0.25), ("Weir/o3", 61.5)],
        ),
        (
            f"site_id,time,a\n17,{DAY} 08:00,1\n",
            'device = "{site_id}"',
            {"device": "{site_id}"},
            [("17/a", 1)],
        ),
        (
            f"time,a,Kit\n{DAY} 08:00,1,elm\n{DAY} 08:00,2,oak\n",
            'device = "{Kit}"',
            {"device": "{Kit}"},
            [("elm/a", 1), ("oak/a", 2)],
        ),
        (
            f"time,location,a\n{DAY} 08:00,depot,1\n{DAY} 09:00,quay,2\n",
            "name it in `fields`",
            {"fields": ["location", "a"]},
            [("a", 1), ("a", 2), ("location", "depot"), ("location", "quay")],
        ),
        (
            f"Date,a,At\n{DAY},1.5,08h00\n{DAY},2.5,08h10\n{DAY},3.5,08h10\n",
            "several rows share a date",
            {"time": ["Date", "At"], "time_format": "%Y-%m-%d %Hh%M"},
            [("a", 1.5), ("a", 2.5), ("a", 3.5)],
        ),
        (f"Time (CST),a\n{DAY} 08:00,1\n", "Set `zone`", {"zone": "+08:00"}, [("a", 1)]),
        (f"Time (local),a\n{DAY} 08:00,1\n", "Set `zone`", {"zone": "+08:00"}, [("a", 1)]),
        (
            f"Time Zone = (UTC-05:00) Eastern Time\ntime,a\n{DAY} 08:00,1\n",
            "Set `zone`",
            {"zone": "America/New_York"},
            [("a", 1)],
        ),
        (
            f"Date,Time,a\n{DAY},7,1\n",
            "an hour or a minute",
            {"time_format": "%Y-%m-%d %H"},
            [("a", 1)],
        ),
        (
            "time,a\n" + "".join(f"04.0{d}.26 1{h}:00,1\n" for d in "89" for h in "012"),
            "the day or the month first",
            {"time_format": "%m.%d.%y %H:%M"},
            [("a", 1)] * 6,
        ),
        (
            f"time,a,b\n{DAY} 08:00,1,2\nwann,d,c\n{DAY} 09:00,4,3\n",
            "may be a new header",
            {"time": ["time", "wann"]},
            [("a", 1), ("b", 2), ("c", 3), ("d", 4)],
        ),
        (
            f"{DAY} 08:00,1\n{DAY} 09:00,2\n",
            "`columns`",
            {"columns": ["time", "a"]},
            [("a", 1), ("a", 2)],
        ),
    ],
    ids=range(12),
)
def test_a_stop_names_its_key_and_then_loses_and_doubles_nothing(csv, text, cause, keys, held):
    with pytest.raises(PqcityError, match=re.escape(cause)):
        csv.add(text)
    assert len(csv.add("", **keys)) == len(held)
    assert [(series, value) for series, _, value in csv.held()] == held
    assert csv.summary().lost == 0


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"device": "{station}"}, 'key = "pollutant"'),
        ({"key": "pollutant"}, 'device = "{station}"'),
        ({"fields": ["value"]}, "device = "),
        ({"device": "{site}"}, "'site', which is no column"),
    ],
)
def test_keys_that_would_still_merge_rows_stop_too(csv, keys, cause):
    with pytest.raises(PqcityError, match=re.escape(cause)):
        csv.add(LONG, **keys)


def test_a_long_table_takes_units_fields_and_no_data(csv):
    keys = {"device": "{station}", "key": "pollutant", "unit": "units", "no_data": [44]}
    assert csv.add(LONG, fields=["o*"], **keys) == [61.5]
    assert csv.described() == {"Weir/o3": ("o3", "ppb")}


@pytest.mark.parametrize(
    ("titles", "gap", "keys"), [("p", " ", {}), ("p,u", ",", {"unit": "u"})], ids=["cell", "column"]
)
def test_rows_in_another_unit_have_a_series_of_their_own(csv, titles, gap, keys):
    csv.add(f"time,{titles}\n", **keys)
    for hour, value in (10, "900 W"), (11, "1.2 kW"), (12, "950 W"), (11, "1.3 kW"):
        csv.add(f"{DAY} {hour}:00,{value.replace(' ', gap)}\n", **keys)
    held = [(series, value) for series, _, value in csv.held()]
    assert held == [("p", 900), ("p", 950), ("p (kW)", 1.2), ("p (kW)", 1.3)]
    assert csv.described() == {"p": ("p", "W"), "p (kW)": ("p", "kW")}
    assert len(csv.add("", no_data=[-1], **keys)) == 4  # read again from its top


def test_a_tmy3_file_stops_for_its_zone(csv):
    text = (
        '690150,"TWENTYNINE PALMS",CA,-8.0,34.300,-116.167,626\n'
        "Date (MM/DD/YYYY),Time (HH:MM),Dry-bulb (C)\n01/01/1997,01:00,5.5\n01/01/1997,24:00,7.5\n"
    )
    with pytest.raises(PqcityError, match=r"-8\.0.*Set `zone`"):
        csv.add(text)
    csv.add("", zone="-08:00")
    assert [row[1:] for row in csv.held()] == [("1997-01-01 09:00", 5.5), ("1997-01-02 08:00", 7.5)]


def test_a_zone_in_a_small_table_above_the_header_stops_too(csv):
    with pytest.raises(PqcityError, match=r"-7.*Set `zone`"):
        csv.add("Source,Time Zone,Elevation\nNSRDB,-7,1820\nYear,Month,Day,Hour,a\n2020,1,1,0,1\n")


def test_appended_rows_of_one_time_stop_only_if_the_same_names_come_again(csv):
    csv.add(f"time,Kit,a\n{DAY} 08:00,elm,1\n")
    csv.add(f"{DAY} 09:00,elm,2\n{DAY} 09:00,oak,3\n")
    with pytest.raises(PqcityError, match="Kit"):
        csv.add(f"{DAY} 10:00,elm,4\n{DAY} 10:00,oak,5\n")


def test_measurements_that_are_called_like_stations_do_not_stop(csv):
    text = f"time,sensor,Station Pressure,id,wind\n{DAY} 08:00,512,990.5,1,NW\n"
    assert len(csv.add(text + f"{DAY} 09:00,498,991.5,2,N\n")) == 8


@pytest.mark.parametrize(("header", "name"), [("time,p (W)", "p (W)"), ("time,p\nTS,W", "p")])
@pytest.mark.parametrize("line_by_line", [False, True])
def test_a_cell_in_another_unit_than_its_header_has_its_own_series(csv, header, name, line_by_line):
    text = f"{header}\n{DAY} 10:00,1.2 kW\n{DAY} 11:00,900\n{DAY} 12:00,950 W\n"
    for piece in text.splitlines(keepends=True) if line_by_line else [text]:
        csv.add(piece)
    held = [(series, value) for series, _, value in csv.held()]
    assert held == [(name, 900), (name, 950), (f"{name} (kW)", 1.2)]
    assert csv.described() == {name: ("p", "W"), f"{name} (kW)": ("p", "kW")}


def test_another_spelling_of_the_headers_unit_is_that_unit(csv):
    csv.add(f"time,t (Deg C),rh (%)\n{DAY} 10:00,21 °C,40 %RH\n")
    assert csv.described() == {"t (Deg C)": ("t", "Deg C"), "rh (%)": ("rh", "%")}


@pytest.mark.parametrize("together", [False, True])
def test_a_new_row_of_units_relabels_no_series(csv, together):
    parts = [
        f'"TOA5","CR6"\n"TIMESTAMP","level"\n"TS","{unit}"\n"","Avg"\n"{DAY} {hour}:00",{value}\n'
        for hour, value, unit in [(10, 1.5, "m"), (11, 160, "cm"), (12, 1.7, "m")]
    ]
    for piece in ["".join(parts)] if together else parts:
        csv.add(piece)
    held = [(series, value) for series, _, value in csv.held()]
    assert held == [("level", 1.5), ("level", 1.7), ("level (cm)", 160)]
    assert csv.described() == {"level": ("level", "m"), "level (cm)": ("level", "cm")}
    assert len(csv.add("", no_data=[-1])) == 3  # read again from its top


@pytest.mark.parametrize("together", [False, True])
def test_a_blank_unit_in_a_later_header_leaves_the_label(csv, together):
    parts = [
        f'"TOA5","CR6"\n"TIMESTAMP","level"\n"TS","{unit}"\n"","Avg"\n"{DAY} {hour}:00",1.5\n'
        for hour, unit in [(10, "m"), (11, "")]
    ]
    for piece in ["".join(parts)] if together else parts:
        csv.add(piece)
    assert len(csv.held()) == 2 and csv.described() == {"level": ("level", "m")}


BUOY = "#YY  MM DD hh mm WDIR WSPD\n#yr  mo dy hr mn degT m/s\n2026 05 20 14 00 350 5.5\n"


@pytest.mark.parametrize(
    ("cells", "title", "mark"),
    [("999 6.5", "WDIR", "999"), ("340 99.0", "WSPD", "99.0"), ("340 99.00", "WSPD", "99.00")],
)
def test_one_mark_of_a_buoy_is_enough_to_stop(csv, cells, title, mark):
    with pytest.raises(PqcityError, match=re.escape(f'no_data = {{ "{title}" = {mark} }}')):
        csv.add(f"{BUOY}2026 05 20 15 00 {cells}\n")
    assert len(csv.add("", no_data={title: float(mark)})) == 3


def test_a_percentage_may_be_99(csv):
    assert csv.add(f"time,rh (%)\n{DAY} 10:00,99.0\n") == [99]


def test_mm_is_no_value_in_a_column_that_has_a_unit(csv):
    assert csv.add(f"{BUOY}2026 05 20 15 00 MM 6.5\n") == [350, 5.5, 6.5]


def test_mm_is_text_in_any_other_column(csv):
    assert csv.add(f"time,a,flag\n{DAY} 10:00,1,MM\n") == [1, "MM"]


def test_a_preview_keeps_units_apart_as_the_outbox_does(tmp_path):
    (tmp_path / "p.csv").write_text(f"time,p (W)\n{DAY} 10:00,1.2 kW\n{DAY} 11:00,900\n")
    (preview := Preview(10)).read(CsvInput(path="p.csv").open(tmp_path))
    found = [(row["series"], row["unit"]) for row in preview.rows()]
    assert found == [("p (W) (kW)", "kW"), ("p (W)", "W")]
