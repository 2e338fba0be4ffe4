"""Times every panel's query on a large store, while a real node delivers to a real server.

Run as a module, this is that node.

The queries use Python's SQLite, while Grafana's plugin has a build of its own.
"""

import json
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

import requests

from pqcity_broker.supervisor import tied
from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.transport.http import HttpClient
from pqcity_node.outbox.sink import Sink
from pqcity_node.readings.items import Item
from pqcity_node.service import Service
from pqcity_node.settings.config import NodeConfig
from pqcity_node.upkeep.enrol import enrol
from pqcity_server import config
from pqcity_server.control import registry
from pqcity_server.store import sqlite_path

from .. import machine, units
from . import large_store, panels

RANGES = {"Last day": 86400, "Last 30 days": 30 * 86400}
WEEK = 7 * 86400
# One series over a week, in the ways that a user writes it. The start and the end fill the braces.
_ONE = "FROM readings WHERE node = 'pi-007' AND series = '3'"
ONE_SERIES = {
    "by node and series": f"SELECT time, value {_ONE} AND time >= {{}} ORDER BY time",
    "with the source": f"SELECT * {_ONE} AND source = 'invented' AND time BETWEEN {{}} AND {{}}",
    "every column, by id": f"SELECT * {_ONE} AND time > {{}} AND time < {{}} ORDER BY id",
    "through `series`": "SELECT time, value FROM readings WHERE (node, series) IN"
    " (SELECT node, series FROM series WHERE name = 'Sensor 7.3') AND time >= {}",
}
BATCH, BATCHES_A_SECOND = 100, 20
START_SECONDS = 60
Times = dict[tuple[str, str], dict[str, list[float]]]


def measure(readings: int, rounds: int, within: Path, say: Callable[[str], None]) -> str:
    """The report, in Markdown. The store is made in a temporary folder `within`, and deleted."""
    hardware = machine.describe()
    with TemporaryDirectory(prefix="pqcity-store-", dir=within) as root, ExitStack() as stack:
        server, path = Path(root, "server"), sqlite_path(Path(root, "server"))
        http, mqtt, web = free_ports(3)
        settings = config.ServerConfig(http_port=http, mqtt_port=mqtt, web_port=web)
        registry.init(server, settings)
        (server / config.FILE).write_text(config.text(settings) + large_store.districts())
        say(f"Writing {readings:,} readings.")
        large_store.fill(path, readings, time.time())
        size = path.stat().st_size

        def run(sql: str) -> list[Any]:
            """On a new connection each time, as in Grafana's plugin."""
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
                return db.execute(sql).fetchall()

        def stored() -> int:
            first = readings // large_store.SERIES_A_NODE + 1
            return int(run(f"SELECT total(readings) FROM batch WHERE id >= {first}")[0][0])

        _start(stack, server, settings, stored)
        say("Timing the queries.")
        with _peak(Path(f"{path}-wal")) as peak:
            began, before = time.monotonic(), stored()
            times, weeks = _time(run, rounds), list(_one_series(run, rounds))
            rate = (stored() - before) / (time.monotonic() - began)
    return "\n".join(
        [
            *_table(times),
            "",
            *weeks,
            "",
            f"{readings:,} readings and {readings // large_store.SERIES_A_NODE:,} frames, "
            f"{units.size(size)}. Rounds: {rounds}, while the server stored "
            f"{rate:,.0f} more readings a second. The WAL peaked at {units.size(max(peak))}. "
            f"{hardware.cpu}, {hardware.cores} cores, load {hardware.load} at the start, "
            f"SQLite {sqlite3.sqlite_version}.",
        ]
    )


def _start(
    stack: ExitStack, server: Path, settings: config.ServerConfig, stored: Callable[[], int]
) -> None:
    node, log = server.with_name("node"), server.with_name("log")
    output = stack.enter_context(log.open("wb"))

    def spawn(ready: Callable[[], object], *arguments: object) -> None:
        command = tied([sys.executable, "-P", "-m", *arguments])
        process = stack.enter_context(subprocess.Popen(command, stderr=output))
        stack.callback(process.terminate)
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                if ready():
                    return
            time.sleep(0.05)
        raise PqcityError(f"{arguments[0]} did not start: {log.read_text()[-300:]}")

    spawn(
        lambda: requests.get(f"{settings.url}/healthz", timeout=5).ok,
        "pqcity",
        "server",
        "run",
        "--dir",
        server,
    )
    with closing(HttpClient(settings.url)) as client:
        enrol(node, registry.invite(server, ["bench"])[0], client.exchange)
    spawn(stored, __spec__.name, node)


@contextmanager
def _peak(path: Path) -> Iterator[list[int]]:
    """The file's size, fifty times a second."""
    sizes, stop = [path.stat().st_size], Event()

    def watch() -> None:
        while not stop.wait(0.02):
            sizes.append(path.stat().st_size)

    thread = Thread(target=watch)
    thread.start()
    try:
        yield sizes
    finally:
        stop.set()
        thread.join()


def _time(run: panels.Run, rounds: int) -> Times:
    times: Times = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        for name, seconds in RANGES.items():
            now = time.time()
            for query in panels.queries("sqlite", run, now - seconds, now):
                began = time.perf_counter()
                run(query.sql)
                times[query.board, query.title][name].append(time.perf_counter() - began)
    return times


def _one_series(run: panels.Run, rounds: int) -> Iterator[str]:
    yield "| One series over a week, from `readings` | Rows | Median | Worst |"
    yield "|---|--:|--:|--:|"
    for name, query in ONE_SERIES.items():
        runs = []
        for _ in range(rounds):
            now, began = time.time(), time.perf_counter()
            rows = run(query.format(now - WEEK, now))
            runs.append(time.perf_counter() - began)
        usual, worst = (units.duration(each * 1e6) for each in (median(runs), max(runs)))
        yield f"| {name} | {len(rows):,} | {usual} | {worst} |"


def _table(times: Times) -> Iterator[str]:
    """For each dashboard, the query with the slowest single run in each range."""
    yield "| Dashboard | Queries | Range | Slowest query | Median | Worst |"
    yield "|---|--:|---|---|--:|--:|"
    for board in dict.fromkeys(board for board, _ in times):
        for name in RANGES:
            runs = {title: of[name] for (its, title), of in times.items() if its == board}
            title = max(runs, key=lambda title: max(runs[title]))
            usual, worst = median(runs[title]), max(runs[title])
            yield (
                f"| {board} | {len(runs)} | {name} | {title} | {units.duration(usual * 1e6)} "
                f"| {units.duration(worst * 1e6)} |"
            )


class _Steady:
    """A source with one new reading of each of `BATCH` series at every beat."""

    name = "steady"

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        began = time.monotonic()
        for beat in count():
            if stop.wait(began + beat / BATCHES_A_SECOND - time.monotonic()):
                return
            when = datetime.now(UTC).isoformat()
            body = json.dumps({"@iot.id": beat, "phenomenonTime": when, "result": beat % 30})
            records = (Record(Kind.READING, str(n), body.encode()) for n in range(BATCH))
            sink.capture(self.name, list(map(Item, records)))


if __name__ == "__main__":
    Service(
        Path(sys.argv[1]), lambda: NodeConfig(batch_size=BATCH, mode="message"), [_Steady()]
    ).run()
