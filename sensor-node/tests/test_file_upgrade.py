"""Files that a release was reading go on where they were, and nothing is stored twice."""

import gzip
import json
import subprocess
from datetime import UTC, datetime

import pytest

from pqcity_core.errors import PqcityError
from pqcity_core.observation import interpret
from pqcity_node.inputs.csv_log import CsvInput
from pqcity_node.upkeep import try_source
from support.csv_files import CsvBench
from support.release import FIRST, LAST, released

READ = """
import json, sys, threading
from pathlib import Path
from pqcity_node.config import NodeConfig
from pqcity_node.outbox import Outbox
from pqcity_node import sources
folder, tables = Path(sys.argv[1]), json.loads(sys.argv[2])
outbox = Outbox(folder, NodeConfig())
if hasattr(sources, "parse_sources"):
    tables = sources.parse_sources(tables)
else:
    tables = [sources.SourceConfig(**table) for table in tables]
for table in tables:
    sources.open_source(table, folder).run(outbox, threading.Event(), True)
"""


def read_by(commit, folder, tables):
    python = released(commit)[: released(commit).index("-m")]
    subprocess.run([*python, "-c", READ, folder, json.dumps(tables)], check=True)
    return CsvBench(folder)


def face(number):
    return f"{datetime.fromtimestamp(1_780_000_000 + 60 * number, UTC):%Y-%m-%d %H:%M:%S}"


def table(numbers, title="time", pad=""):
    return f"{title},a\n" + "".join(f"{face(n)},{pad}{n}\n" for n in numbers)


def lines(numbers):
    rows = ({"@iot.id": n, "phenomenonTime": face(n) + "Z", "result": n} for n in numbers)
    return "".join(json.dumps(row) + "\n" for row in rows)


def sent(bench, source):
    found = (json.loads(r.body)["result"] for name, r in bench.records() if name == source)
    return sorted(found)


def test_csv_files(tmp_path):
    wide = " " * 100  # so that the release remembers only the rows at the top
    changes = {  # the text at the upgrade, and after it
        "grown": (table(range(3)), table(range(5))),
        "no last line break": (table(range(3))[:-1], table(range(5))),
        "titled": (table(range(3), "Time (UTC+2)"), table(range(5), "Time (UTC+2)")),
        "zoned": (table(range(3)), table(range(5))),
        "rotated": (table(range(2)), table([4])),
        "window": (table(range(3000), pad=wide), table(range(1, 3002), pad=wide)),
        "window later": (table(range(3000), pad=wide), table(range(3002), pad=wide)),
        "top": (table(range(2999, -1, -1), pad=wide), table(range(3001, 0, -1), pad=wide)),
    }
    tables = [{"type": "csv", "path": f"{name}.csv", "name": name} for name in changes]
    tables[3]["zone"] = "Europe/Berlin"
    for name, (text, _) in changes.items():
        (tmp_path / f"{name}.csv").write_text(text)
    bench = read_by(LAST, tmp_path, tables)
    (tmp_path / "rotated.csv.2.gz").write_bytes(gzip.compress(table(range(3)).encode()))
    (tmp_path / "rotated.csv.1").write_text(table([3]))
    for (name, (_, text)), keys in zip(changes.items(), tables, strict=True):
        (tmp_path / f"{name}.csv").write_text(text)
        bench.read(**keys)
        if name != "top":  # and then it loses its first row
            header, _, rest = text.split("\n", 2)
            (tmp_path / f"{name}.csv").write_text(f"{header}\n{rest}")
        bench.read(**keys)
        corrected = range(3 if name == "titled" else 0)
        assert sent(bench, name) == sorted([*range(3002 if wide in text else 5), *corrected]), name
    assert hours_late(bench, "titled") == [(n, -2) for n in range(5)]
    assert len(bench.current()) == len(bench.records()) - 3 and bench.summary().lost == 0


def test_a_table_of_one_station_goes_on_and_one_of_two_stops(tmp_path):
    tables = [{"type": "csv", "path": "log.csv"}]
    (tmp_path / "log.csv").write_text(f"site,time,a\nweir,{face(0)},1\n")
    bench = read_by(LAST, tmp_path, tables)
    assert bench.add(f"weir,{face(1)},2\n") == ["weir", 1, "weir", 2]
    with pytest.raises(PqcityError, match="device = "):
        bench.add(f"dock,{face(1)},3\n")
    assert bench.add("", device="{site}") == ["weir", 1, "weir", 2, 3]


def test_a_zone_that_is_set_with_the_upgrade_corrects_the_rows_that_were_sent(tmp_path):
    (tmp_path / "log.csv").write_text("time,a\n2026-06-10 12:00,1\n")
    bench = read_by(LAST, tmp_path, [{"type": "csv", "path": "log.csv"}])
    bench.add("2026-06-10 13:00,2\n", zone="+02:00")
    assert bench.held() == [("a", "2026-06-10 10:00", 1), ("a", "2026-06-10 11:00", 2)]


def hours_late(bench, source):
    """For each current reading: its row's number, and its time less the row's clock."""
    bodies = (body for (name, _, _), body in bench.current().items() if name == source)
    times = ((json.loads(body)["result"], interpret(body).time) for body in bodies)
    return sorted((n, (time - 1_780_000_000 - 60 * n) / 3600) for n, time in times)


def test_the_files_own_zone_corrects_the_rows_that_were_sent_as_utc(tmp_path):
    def titled(numbers, pad=""):
        return table(numbers, "Timestamp (GMT-08:00)", pad)

    def with_column(numbers):
        return "time,a,tz\n" + "".join(f"{face(n)},{n},-08:00\n" for n in numbers)

    wide, own = " " * 2500, f"{face(99)}Z,99\n"
    changes = {  # the text at the upgrade, the text after it, and the rows that it cannot move
        "grown": (titled(range(100)), titled(range(120)), []),
        "no last line break": (titled(range(100))[:-1], titled(range(120)), []),
        "rewritten": (titled(range(100)), titled(range(20, 120)), range(20)),
        "long": (titled(range(100), wide), titled(range(20, 120), wide), range(20)),
        "top": (titled(range(99, -1, -1)), titled(range(119, -1, -1)), []),
        "rotated": (titled(range(100)), titled(range(110, 120)), []),
        "own": (
            titled(range(99)) + own,
            titled(range(120)).replace(own.replace("Z", ""), own),
            [99],
        ),
        "line": (*("Time zone: UTC-8\n" + table(range(n)) for n in (100, 120)), []),
        "column": (with_column(range(100)), with_column(range(120)), []),
    }
    tables = [{"type": "csv", "path": f"{name}.csv", "name": name} for name in changes]
    for name, (text, _, _) in changes.items():
        (tmp_path / f"{name}.csv").write_text(text)
    bench = read_by(LAST, tmp_path, tables)
    (tmp_path / "rotated.csv.1").write_text(titled(range(110)))
    for (name, (_, text, kept)), keys in zip(changes.items(), tables, strict=True):
        (tmp_path / f"{name}.csv").write_text(text)
        for zone, hours in [({}, 8), ({"zone": "-08:00"}, 8), ({"zone": "UTC"}, 0)]:
            bench.read(**keys, **zone)
            if name == "column":
                held = [one for one in bench.current() if one[:2] == (name, "a")]
                assert len(held) == 120
                continue
            expected = [(n, 0 if n in kept else hours) for n in range(120)]
            assert hours_late(bench, name) == expected, (name, zone)
    assert bench.summary().lost == 0


def test_doctor_stops_where_the_service_does(tmp_path):
    def doctor():
        return try_source.check("node", tmp_path, CsvInput(path="log.csv"))

    (tmp_path / "log.csv").write_text(table([1, -999, *range(2, 1200)]))
    bench = read_by(LAST, tmp_path, [{"type": "csv", "path": "log.csv"}])
    assert doctor().worked
    bench.add(f"{face(1200)},5\n")
    assert doctor().worked
    with pytest.raises(PqcityError, match="line 1203") as stop:
        bench.add(f"{face(1201)},-999\n")
    assert (doctor().worked, doctor().notes) == (False, [str(stop.value)])


@pytest.mark.parametrize(("text", "has_hint"), [(table([1, -999]), False), (None, True)])
@pytest.mark.parametrize("limit", [None, 10])
def test_only_a_file_out_of_reach_gets_a_hint_on_access(
    tmp_path, monkeypatch, text, has_hint, limit
):
    request = try_source._Request(str(tmp_path), CsvInput(path="log.csv"), limit)
    if text:
        (tmp_path / "log.csv").write_text(text)
    answer = try_source.json.encode(try_source._here(request))
    monkeypatch.setattr(try_source.sandbox, "is_available", lambda *_: True)
    monkeypatch.setattr(try_source.sandbox, "run", lambda *_: answer)
    monkeypatch.setattr(try_source.install, "not_granted", lambda *_: None)
    result = try_source._as_service("node", request)
    assert not result.worked and ("pqcity-node" in result.notes[-1]) == has_hint


@pytest.mark.parametrize("commit", [FIRST, LAST])
def test_json_lines(tmp_path, commit):
    starts = {"grown": 0, "cut": 100, "rotated": 200}
    for name, start in starts.items():
        (tmp_path / name).write_text(lines(range(start, start + 3)))
    bench = read_by(commit, tmp_path, [{"url": name} for name in starts])
    (tmp_path / "grown").write_text(lines(range(6)))
    (tmp_path / "cut").write_text(lines(range(101, 106)))
    if commit == LAST:  # the first release followed no rotation
        (tmp_path / "rotated.2.gz").write_bytes(gzip.compress(lines(range(200, 204)).encode()))
        (tmp_path / "rotated.1").write_text(lines([204]))
    (tmp_path / "rotated").write_text(lines(range(205 if commit == LAST else 203, 206)))
    for name in [*starts, *starts]:
        bench.read(url=name)
    by_source = [sent(bench, source) for source in {source for source, _ in bench.records()}]
    assert sorted(by_source) == [list(range(start, start + 6)) for start in starts.values()]
