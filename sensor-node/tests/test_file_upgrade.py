"""Files that a release was reading go on where they were, and nothing is sent twice."""

import gzip
import json
import subprocess
from datetime import UTC, datetime

import pytest

from pqcity_core.errors import PqcityError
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
        assert sent(bench, name) == list(range(3002 if wide in text else 5)), name
    assert len(bench.current()) == len(bench.records()) and bench.summary().lost == 0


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
