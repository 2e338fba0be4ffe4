"""Local times: the hour that autumn repeats, and a clock that is not in UTC."""

import time
from datetime import UTC, datetime

import pytest

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.csv_log import reading

BERLIN = {"zone": "Europe/Berlin"}
HALF_HOURS = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
HOURS = ["01:00", "02:00", "02:00", "03:00"]
NOON = datetime(2026, 6, 10, 12, tzinfo=UTC).timestamp()


def rows(faces):
    return [f"2026-10-25 {face},{number}\n" for number, face in enumerate(faces)]


def truth(faces):
    """The last is at 02:00 in UTC, and they are evenly spaced."""
    step = 3600 if faces == HOURS else 1800
    last = datetime(2026, 10, 25, 2, tzinfo=UTC).timestamp()
    times = (last - step * back for back in reversed(range(len(faces))))
    return [
        ("a", f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M}", n) for n, t in enumerate(times)
    ]


def whole(csv, lines):
    yield "time,a\n" + "".join(lines), "wb"


def newest_first(csv, lines):
    yield "time,a\n" + "".join(reversed(lines)), "wb"


def growing(csv, lines):
    yield from ((line, "ab") for line in ["time,a\n", *lines])


def growing_at_the_top(csv, lines):
    yield from (("time,a\n" + "".join(lines[n::-1]), "wb") for n in range(len(lines)))


def one_row(csv, lines):
    yield from (("time,a\n" + line, "wb") for line in lines)


def two_rows(csv, lines):
    yield from (("time,a\n" + "".join(lines[n : n + 2]), "wb") for n in range(len(lines) - 1))


def new_file_at_the_shift(csv, lines):
    half = len(lines) // 2
    yield "time,a\n" + "".join(lines[:half]), "wb"
    csv.path.rename(csv.folder / "log.csv.1")
    yield from growing(csv, lines[half:])


WAYS = [whole, newest_first, growing, growing_at_the_top, one_row, two_rows, new_file_at_the_shift]


@pytest.mark.parametrize("faces", [HALF_HOURS, HOURS])
@pytest.mark.parametrize("way", WAYS)
def test_the_repeated_hour_is_dated_by_the_order_of_rows(csv, way, faces):
    for text, mode in way(csv, rows(faces)):
        sent = csv.add(text, mode, written=1, **BERLIN)
    assert csv.held() == truth(faces) and len(sent) == len(faces)


@pytest.mark.parametrize("faces", [HALF_HOURS, HOURS])
@pytest.mark.parametrize("way", WAYS)
def test_with_no_zone_it_stops_and_the_zone_then_mends_what_the_files_hold(csv, way, faces):
    keys = {}
    for text, mode in way(csv, rows(faces)):
        try:
            csv.add(text, mode, written=1, **keys)
        except PqcityError as error:
            assert "Set `zone`" in str(error) and not keys
            csv.add("", written=1, **(keys := BERLIN))
    assert keys and sorted(value for *_, value in csv.held()) == list(range(len(faces)))
    gone = len(faces) // 2 if way in (one_row, two_rows) else 0
    assert set(truth(faces)[gone:]) <= set(csv.held())


def test_a_titles_offset_does_not_hide_a_clock_that_goes_back(csv):
    with pytest.raises(PqcityError, match="Set `zone`"):
        csv.add("Time (GMT+02:00),a\n" + "".join(rows(HALF_HOURS)))
    csv.add("", **BERLIN)
    assert csv.held() == truth(HALF_HOURS)


def test_utc_keeps_both_rows_of_one_time(csv):
    csv.add("time,a\n" + "".join(rows(HALF_HOURS)), zone="UTC")
    assert [time[11:] for _, time, _ in csv.held()] == sorted(HALF_HOURS)


def test_a_file_that_starts_in_the_hour_waits_for_a_row_that_tells(csv):
    lines = rows(HALF_HOURS)
    with pytest.raises(PqcityError, match="nothing yet tells"):
        csv.add("time,a\n" + lines[4], written=1, **BERLIN)
    csv.add(lines[5], written=2, **BERLIN)
    assert csv.held() == truth(HALF_HOURS)[4:]


def test_if_it_is_rotated_first_its_rows_are_lost_and_hold_up_no_other(csv):
    lines = rows(HALF_HOURS)
    with pytest.raises(PqcityError):
        csv.add("time,a\n" + lines[4], written=1, **BERLIN)
    csv.path.rename(csv.folder / "log.csv.1")
    csv.add("time,a\n" + lines[5], **BERLIN)
    assert (csv.held(), csv.summary().lost) == (truth(HALF_HOURS)[5:], 1)


@pytest.mark.parametrize("hour", [0, 1])
def test_or_goes_by_when_it_was_written(csv, hour):
    written = datetime(2026, 10, 25, hour, 30, 5, tzinfo=UTC).timestamp()
    csv.add("time,a\n2026-10-25 02:30,1\n", written=written, **BERLIN)
    assert csv.held() == [("a", f"2026-10-25 0{hour}:30", 1)]


def test_each_station_of_a_long_table_goes_through_the_hour(csv):
    lines = [f"{site},{line}" for site in "xy" for line in rows(HOURS)]
    csv.add("site,time,a\n" + "".join(lines), device="{site}", **BERLIN)
    assert csv.held() == [(f"{site}/a", *row[1:]) for site in "xy" for row in truth(HOURS)]


def test_a_time_that_spring_skips_shows_a_logger_on_one_offset(csv):
    with pytest.raises(PqcityError, match="one offset all year"):
        csv.add("time,a\n2026-03-29 01:30,1\n", **BERLIN)
        csv.add("2026-03-29 02:30,2\n", **BERLIN)
    csv.add("", zone="+01:00")
    assert csv.held() == [("a", "2026-03-29 00:30", 1), ("a", "2026-03-29 01:30", 2)]


def live(csv, sightings, title="time", **keys):
    """Each sighting is a row's time as its clock shows it, and the node's time at its writing."""
    csv.add(f"{title},a\n")
    for number, (face, written) in enumerate(sightings):
        row = f"{datetime.fromtimestamp(face, UTC):%Y-%m-%d %H:%M:%S},{number}\n"
        csv.add(row, written=written, **keys)


@pytest.fixture(autouse=True)
def synchronised(monkeypatch):
    monkeypatch.setattr(reading, "clock_synced", lambda now: True)


@pytest.mark.parametrize(
    ("hours", "zone"), [(2, "Europe/Berlin"), (-4, "-04:00"), (5.75, "+05:45")]
)
def test_rows_that_come_a_steady_offset_from_the_clock_stop_until_zone_is_set(csv, hours, zone):
    with pytest.raises(PqcityError, match=r"hours (ahead of|behind) the node's clock.*`zone`"):
        live(csv, [(NOON + 60 * n + 3600 * hours, NOON + 60 * n + 3) for n in range(3)])
    with pytest.raises(PqcityError, match="`zone`"):
        csv.add("")
    csv.add("", zone=zone)
    assert csv.held() == [("a", f"2026-06-10 12:0{n}", n) for n in range(3)]
    csv.replace(csv.path.read_text().replace(",1\n", ",9\n"), zone=zone)
    assert [value for *_, value in csv.held()] == [0, 9, 2]


def test_utc_lets_them_go_on_and_sends_none_again(csv):
    with pytest.raises(PqcityError):
        live(csv, [(NOON + 60 * n - 7200, NOON + 60 * n) for n in range(3)])
    assert csv.add("2026-06-10 10:03:00,3\n", zone="UTC") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "sightings",
    [
        [(NOON + 60 * n, NOON + 60 * n + 20) for n in range(6)],
        [(NOON - 7300 + 60 * n, NOON + n) for n in range(6)],
        [(NOON + 600 * n, NOON + 600 * n + 8400) for n in range(6)],
        [(NOON + 3600 * n, NOON + 3600 * n + 3610) for n in range(6)],
        [(NOON + 60 * n, NOON + 60 * n - 365 * 86_400) for n in range(6)],
        [(7200 + 60 * n, 1 + 60 * n) for n in range(6)],
    ],
    ids=["UTC", "backfill", "late upload", "hourly means", "stale clock", "both clocks unset"],
)
def test_other_offsets_do_not_stop(csv, sightings):
    live(csv, sightings)
    assert len(csv.held()) == 6


def test_nor_does_a_clock_that_is_not_synchronised_or_a_title_that_says_utc(csv, monkeypatch):
    ahead = [(time.time() + 7200 + 60 * n, time.time() + 60 * n) for n in range(8)]
    live(csv, ahead[:4], title="Time (UTC)")
    monkeypatch.setattr(reading, "clock_synced", lambda now: False)
    live(csv, ahead[4:])
    assert len(csv.held()) == 8
