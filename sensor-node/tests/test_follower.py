"""CSV and JSON Lines files that rotate, are rewritten, or come one a day."""

import bz2
import gzip
import json
import lzma
import os
import shutil
from datetime import UTC, datetime

import pytest
import zstandard

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.base.files import follower, snapshot, trail
from pqcity_node.inputs.csv_log.settings import CsvSettings
from pqcity_node.inputs.csv_log.source import CsvSource
from pqcity_node.inputs.preview import Preview
from pqcity_node.inputs.sensorthings import entities
from support.captured import until

START = 1_780_000_000
PACK = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
PACK[".zst"] = zstandard.compress


def iso(number):
    return datetime.fromtimestamp(START + 60 * number, UTC).isoformat()


class Kind:
    def __init__(self, bench, is_csv):
        self.bench, self.is_csv, self.folder = bench, is_csv, bench.folder
        self.log, self._clock = bench.folder / "log.txt", START

    def keys(self, path="log.txt"):
        return {"type": "csv", "path": path} if self.is_csv else {"url": path}

    def rows(self, numbers):
        if self.is_csv:
            return "".join(f"{iso(n)},{n}\n" for n in numbers).encode()
        rows = ({"@iot.id": n, "phenomenonTime": iso(n), "result": n} for n in numbers)
        return "".join(json.dumps(row) + "\n" for row in rows).encode()

    def write(self, numbers, name="log.txt"):
        path = self.folder / name
        text = b"time,a\n" * self.is_csv + self.rows(numbers)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(PACK.get(path.suffix, bytes)(text))
        self._clock += 86_400
        os.utime(path, (self._clock, self._clock))
        return path

    def append(self, numbers, name="log.txt"):
        with (self.folder / name).open("ab") as file:
            file.write(self.rows(numbers))

    def read(self, path="log.txt"):
        self.bench.read(**self.keys(path))
        return sorted(json.loads(body)["result"] for body in self.bench.bodies())

    @property
    def lost(self):
        return self.bench.summary().lost


@pytest.fixture(params=[True, False], ids=["csv", "json lines"])
def kind(request, csv):
    return Kind(csv, request.param)


@pytest.mark.parametrize(
    "names",
    [
        ["log.txt.2", "log.txt.1"],
        ["log.txt.2.gz", "log.txt.1"],
        ["log.txt.2.xz", "log.txt.1.bz2"],
        ["log.txt-20260101.zst", "log.txt-20260102.gz"],
        ["log_2026-01-01.txt", "log_2026-01-02.txt"],
        ["log.txt.backup", "log.txt.1.backup"],
        ["log.2.txt", "log.1.txt"],
    ],
)
def test_any_number_of_rotations_while_the_node_is_off(kind, names):
    kind.write(range(-9, 0), "log.txt.9")  # from before the source was added
    kind.write(range(50))
    kind.read()
    kind.write(range(100), names[0])
    kind.write(range(100, 200), names[1])
    kind.write(range(200, 300))
    assert kind.read() == kind.read() == list(range(300)) and kind.lost == 0


def test_rotated_files_are_known_again_under_their_next_names(kind):
    for turn in range(4):
        for age in range(turn, 0, -1):
            name = f"log.txt.{age}" + ".gz" * (age > 1)
            kind.write(range(10 * (turn - age), 10 * (turn - age) + 10), name)
        kind.write(range(10 * turn, 10 * turn + 5))
        kind.bench.forget("log.txt", float("inf"))  # so that keys hide no second reading
        assert kind.read() == list(range(10 * turn + 5))


def test_a_writer_that_goes_on_in_the_renamed_file(kind):
    kind.write([0])
    kind.read()
    kind.log.rename(kind.folder / "log.txt.1")
    kind.append([1], "log.txt.1")
    assert kind.read() == [0, 1]
    kind.write([3])
    kind.read()
    kind.append([2], "log.txt.1")
    assert kind.read() == [0, 1, 2, 3]


def test_a_file_that_was_rotated_out_of_reach_or_is_damaged_is_counted(kind):
    kind.write(range(5))
    kind.read()
    damaged = kind.write(range(10, 20), "log.txt.2.gz")
    status = damaged.stat()
    damaged.write_bytes(damaged.read_bytes()[:-20])
    os.utime(damaged, ns=(status.st_atime_ns, status.st_mtime_ns))
    kind.write([20], "log.txt.1")
    kind.write([21])
    assert kind.read() == kind.read() == [0, 1, 2, 3, 4, 20, 21] and kind.lost == 2


def test_a_file_a_day_for_years_keeps_a_small_cursor(kind, monkeypatch):
    monkeypatch.setattr(trail, "MAX_PLACES", 5)
    monkeypatch.setattr("pqcity_node.inputs.base.files.matching.MAX_PLACES", 5)
    cursors, opened = [], []
    save, open_snapshot = follower.hand_over, follower.open_snapshot
    monkeypatch.setattr(follower, "hand_over", lambda *a: cursors.append(a[-1]) or save(*a))
    monkeypatch.setattr(follower, "open_snapshot", lambda p: opened.append(p) or open_snapshot(p))
    for day in range(40):
        kind.write([day], f"days/{day:03}.txt")
    assert kind.read("days/*.txt") == list(range(40))
    assert len(trail.Trail.decode(cursors[-1]).places) == 5

    opened.clear()
    for path in (kind.folder / "days").iterdir():
        path.chmod(0o640)
    kind.read("days/*.txt")
    assert not opened
    kind.append([40], "days/039.txt")
    os.utime(kind.write([41], "days/010 late.txt"), (START, START))  # copied with its old time
    os.utime(kind.write([42], "days/040.txt"), (1, 1))  # written before the clock was set
    (kind.folder / "days/038.txt").unlink()
    kind.write([38, 43], "days/038.txt.gz")
    assert kind.read("days/*.txt") == list(range(44))
    assert len({source for source, _ in kind.bench.records()}) == 1


def test_a_pattern_with_no_file_says_so(kind):
    with pytest.raises(PqcityError, match="no file has such a name"):
        kind.read("days/*.txt")


@pytest.mark.system
def test_an_appended_row_costs_the_same_however_long_the_file(kind, monkeypatch):
    monkeypatch.setattr(follower, "COMPARED_AT_ONCE", 0)
    monkeypatch.setattr(follower, "COMPARED_PER_SECOND", 0.001)
    sizes, read = [], snapshot.Snapshot.read
    monkeypatch.setattr(
        snapshot.Snapshot, "read", lambda *a: sizes.append(len(data := read(*a))) or data
    )
    size = kind.write(range(12_000)).stat().st_size
    with kind.bench.serving(kind.bench.source(**kind.keys(), interval=0.01)):
        for number in (12_000, 12_001):
            until(lambda: kind.bench.backlog() == number, 120)  # noqa: B023
            sizes.clear()
            kind.append([number])
        until(lambda: kind.bench.backlog() == 12_002)
    assert sum(sizes) < 40_000 < size / 5


def test_after_a_restart_too_only_new_lines_are_parsed(csv, monkeypatch):
    kind, parsed, probe = Kind(csv, is_csv=False), [], entities._probe
    kind.write(range(500))
    kind.read()
    monkeypatch.setattr(entities, "_probe", lambda text: parsed.append(text) or probe(text))
    kind.append([500])
    assert kind.read() == list(range(501)) and len(parsed) == 1


def test_a_running_node_finds_an_edit_in_a_file_that_has_also_grown(kind, monkeypatch):
    monkeypatch.setattr(follower, "COMPARED_AT_ONCE", 0)
    monkeypatch.setattr(follower, "COMPARED_PER_SECOND", 0.001)
    text = kind.write(range(1000)).read_bytes()
    with kind.bench.serving(kind.bench.source(**kind.keys(), interval=0.01)):
        for number in (1000, 1001):
            until(lambda: kind.bench.backlog() == number)  # noqa: B023
            kind.append([number])
        with kind.log.open("r+b") as file:
            file.seek(text.index(b"500\n" if kind.is_csv else b"500}"))
            file.write(b"777")
        monkeypatch.setattr(follower, "COMPARED_PER_SECOND", 10**9)
        until(lambda: kind.bench.backlog() == 1003)
    assert sorted(kind.bench.results().values()) == sorted([*range(500), 777, *range(501, 1002)])


@pytest.mark.system
def test_a_window_of_days_that_is_rewritten_sends_only_its_new_row(csv):
    def window(start):
        rows = (f"{iso(10 * n)},{n}.125,{n}.25,{n}.5\n" for n in range(start, start + 5000))
        return "time,a,b,c\n" + "".join(rows)

    csv.replace(window(0))
    assert csv.path.stat().st_size > 200_000
    assert csv.replace(window(1))[15_000:] == [5000.125, 5000.25, 5000.5]


def table(*rows):
    return "time,a,b\n" + "".join(f"{iso(n)},{a},0\n" for n, a in rows)


def values(csv):
    return sorted(value for series, _, value in csv.held() if series == "a")


def test_a_later_row_with_an_earlier_rows_time_replaces_nothing(csv):
    csv.add(table((0, 1), (1, 2), (0, 3), (1, 2)))
    csv.add(table((1, 4), (0, 3)))
    assert values(csv) == [1, 2, 3, 4] and len(csv.bodies()) == 8
    csv.replace(table((0, 1), (1, 2), (0, 5), (1, 4)))
    assert values(csv) == [1, 2, 4, 5]


@pytest.mark.parametrize("kept", [True, False], ids=["rotated", "overwritten"])
def test_a_new_log_whose_clock_went_back_replaces_nothing(csv, kept):
    csv.add(table((0, 1), (1, 2), (2, 3)))
    if kept:
        shutil.copy(csv.path, csv.folder / "log.csv.1")
    csv.replace(table((0, 4), (1, 5), (2, 6)) if kept else table((1, 4), (2, 5), (3, 6)))
    assert values(csv) == [1, 2, 3, 4, 5, 6]


def test_a_file_that_is_saved_again_with_every_value_edited_corrects_them(csv):
    csv.add(table((0, 1), (1, 2)))
    csv.replace(table((0, 3), (1, 4)))
    assert values(csv) == [3, 4]


def test_an_edit_in_the_second_half_of_a_slow_rewrite_corrects(csv):
    csv.add(table((0, 1), (1, 2), (2, 3)))
    csv.replace(table((0, 1)))
    csv.replace(table((0, 1), (1, 2), (2, 9)))
    assert values(csv) == [1, 2, 9]


def test_a_bad_row_in_a_rewritten_file_is_counted_once(csv):
    for start in range(3):
        csv.replace(table((start, start), (start + 1, start + 1)) + "2026-13-45,1,1\n")
    assert csv.summary().lost == 1


def test_rows_that_go_while_a_stop_holds_them_are_counted(csv):
    csv.add(f"time;a\n{iso(0)};1\n")
    with pytest.raises(PqcityError, match="decimal"):
        csv.add(f"{iso(1)};1.234\n{iso(2)};2\n")
    assert csv.replace(f"time;a\n{iso(3)};3\n", decimal=".") == [1, 3]
    assert csv.summary().lost == 2


def test_a_log_whose_header_is_not_written_again_keeps_its_titles(csv):
    csv.add(table((0, 1)))
    shutil.copy(csv.path, csv.folder / "log.csv.1")
    csv.replace(table((1, 2)).partition("\n")[2])
    assert values(csv) == [1, 2]


def test_rows_that_are_only_rotated_meanwhile_are_not(csv):
    csv.add(f"time;a\n{iso(0)};1\n")
    csv.path.rename(csv.folder / "log.csv.2")
    with pytest.raises(PqcityError, match="device"):
        csv.add(f"site;time;a\nweir;{iso(1)};2\n")
    csv.path.rename(csv.folder / "log.csv.1")
    (csv.folder / "log.csv.2").unlink()
    with (csv.folder / "log.csv.1").open("a") as file:
        file.write(f"weir;{iso(2)};3\n")
    assert csv.add(f"site;time;a\nweir;{iso(3)};4\n", device="{site}") == [1, 2, 3, 4]
    assert csv.summary().lost == 0


def test_a_window_that_has_moved_on_past_unread_rows_counts_a_loss(csv):
    for start, lost in [(0, 0), (3, 0), (20, 1), (21, 1)]:
        csv.replace(table(*((n, n) for n in range(start, start + 3))))
        assert csv.summary().lost == lost


def test_a_new_card_reads_what_was_rotated_since_the_old_one_last_delivered(csv):
    kind = Kind(csv, is_csv=True)
    delivered = kind.write([0], "log.txt.2").stat().st_mtime + 1
    kind.write([1], "log.txt.1")
    kind.write([2])
    csv.delivered = lambda: {"log.txt": delivered}
    assert kind.read() == [1, 2]


def read_pattern(csv, name, minutes, base=0, title="a"):
    rows = "".join(f"{iso(minute)},{base + minute}\n" for minute in minutes)
    (csv.folder / name).write_text(f"time,{title}\n{rows}")
    csv.read(type="csv", path="*.csv")


@pytest.mark.parametrize("names", [("north.csv", "south.csv"), ("st1.csv", "st2.csv")])
@pytest.mark.parametrize("late", [0, 0.5])
def test_a_pattern_that_takes_in_two_stations_stops(csv, names, late):
    read_pattern(csv, names[0], range(20))
    with pytest.raises(PqcityError, match="a `path` of its own"):
        read_pattern(csv, names[1], [minute + late for minute in range(20)], base=100)
    assert values(csv) == list(range(20))


def test_a_preview_stops_at_two_stations_too(tmp_path):
    for number in (1, 2):
        (tmp_path / f"st{number}.csv").write_text(table((0, number), (1, number)))
    preview = Preview(limit=100)
    preview.read(CsvSource("air", CsvSettings(path="st*.csv"), tmp_path))
    assert "a `path` of its own" in preview.errors["air"]


@pytest.mark.parametrize("late", [0.5, 1])
def test_two_stations_stop_as_their_files_grow(csv, late):
    with pytest.raises(PqcityError, match="a `path` of its own"):
        for count in range(1, 5):
            read_pattern(csv, "st1.csv", range(count))
            read_pattern(csv, "st2.csv", [minute + late for minute in range(count)], base=100)


@pytest.mark.parametrize(
    ("minutes", "title"),
    [(range(5, 15), "a"), (range(3, 20), "a"), (range(25), "a"), ([0.5, 1.5, 2.5, 3.5], "b")],
)
def test_files_that_fill_a_gap_overlap_or_have_other_columns_are_one_station(csv, minutes, title):
    first = [*range(5), *range(15, 20)]
    read_pattern(csv, "1.csv", first)
    read_pattern(csv, "2.csv", minutes, title=title)
    assert sorted(csv.results().values()) == sorted({*first, *minutes})


def test_a_new_days_file_keeps_the_order_of_day_and_month(csv):
    for name, date in [("1.csv", "31/01/2026"), ("2.csv", "01/02/2026")]:
        (csv.folder / name).write_text(f"time,a\n{date} 12:00,1\n")
    csv.read(type="csv", path="*.csv")
    assert [time for _, time, _ in csv.held()] == ["2026-01-31 12:00", "2026-02-01 12:00"]


@pytest.mark.parametrize("keys", [{}, {"name": "well"}])
def test_ids_that_start_over_within_a_log_replace_nothing(csv, keys):
    def line(id, number):
        return json.dumps({"@iot.id": id, "phenomenonTime": iso(number), "result": number}) + "\n"

    text = ""
    for number in range(20):
        text += line(number % 7, number)
        csv.path.write_text(text)
        csv.read(url="log.csv", **keys)
    csv.path.write_text(text.partition("\n")[2])
    csv.read(url="log.csv", **keys)
    assert sorted(csv.results().values()) == list(range(20)) and len(csv.bodies()) == 20


def test_appended_lines_keep_their_ties_and_descriptions(csv):
    streams = [{"name": "Level", "unitOfMeasurement": {"symbol": "m"}}, {"name": "Depth"}, {}, {}]
    for result, stream in zip([1, 2, 1, 3], streams, strict=True):
        row = {"phenomenonTime": iso(0), "result": result, "Datastream": {"@iot.id": 7} | stream}
        with csv.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        csv.read(url="log.csv")
    assert [series for series, _ in csv.results()] == ["7", "7#2", "7#3", "7#4"]
    assert csv.series()["7"] == {"name": "Depth", "unit": "m"}
