"""Times a large city's pages and API while the server's own survey repeats, and then an export."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import requests
from msgspec import structs

from pqcity_core.machine import free_ports
from pqcity_server import config
from pqcity_server.config.series import SeriesRule
from pqcity_server.config.web import WebConfig
from pqcity_server.control import moves, registry, users
from pqcity_server.control.authority import Authority
from pqcity_server.evidence.asking import Prover
from pqcity_server.listen import http
from pqcity_server.publish.web import app as web
from pqcity_server.store import hearing, open_store, sqlite_path
from pqcity_server.watcher import Watcher

from .. import machine, units
from . import exports, large_city

PAUSE_SECONDS = 1  # between rounds, so that surveys fall into some of them
SHARED, OWN = ("", "the shared password"), ("colleague", "a password of their own")


def measure(
    nodes: int, readings: int, rounds: int, within: Path, say: Callable[[str], None]
) -> str:
    """The report, in Markdown. The store is made in a temporary folder `within`, and deleted."""
    with TemporaryDirectory(prefix="pqcity-pages-", dir=within) as root:
        registry.init(folder := Path(root, "server"), config.ServerConfig())
        say(f"Writing {readings:,} readings of {nodes:,} nodes.")
        large_city.fill(sqlite_path(folder), nodes, readings, time.time())
        say("Timing the pages.")
        return report(folder, rounds)


def report(folder: Path, rounds: int) -> str:
    hardware, settings, (port,) = machine.describe(), config.load(folder), free_ports(1)
    with open_store(folder, read_only=True) as db:
        counts = [db.value(f"SELECT count(*) FROM {t}") for t in ("node", "series_info", "reading")]
        fast = db.rows("SELECT node, id FROM series ORDER BY node DESC LIMIT 1")[0]
    # The store says which series are public, and the settings only that some are.
    public = [SeriesRule(public=True)]
    settings = structs.replace(settings, web=WebConfig(password=SHARED[1]), series=public)
    users.add(folder, *OWN, large_city.SOME_DISTRICTS, replace=True)
    prove, progress = Prover(folder).of_range, partial(moves.progress, Authority(folder))
    _store_troubles(folder)
    app = web.create(web.Server(folder, lambda: settings, lambda: True, prove, progress, list, ""))
    http.serve(app, http.bind("127.0.0.1", port, "web_port"), web.THREADS, web=True)
    get = partial(requests.get, timeout=600)
    get(f"http://127.0.0.1:{port}/algorithms", auth=SHARED).raise_for_status()  # the first survey
    times = defaultdict[str, list[float]](list)
    for _ in range(rounds):
        for name, path, login in _visits(*fast):
            with open_store(folder) as db:  # or the pages would do the watcher's work themselves
                hearing.note_running(db, time.time())
            began = time.perf_counter()
            get(f"http://127.0.0.1:{port}{path}", auth=login).raise_for_status()
            times[name].append(time.perf_counter() - began)
        time.sleep(PAUSE_SECONDS)
    out = folder.with_name("export.csv")
    return "\n".join(
        [
            "| Page | Median | Worst |",
            "|---|--:|--:|",
            *(row(name, each) for name, each in times.items()),
            "",
            exports.HEADING.format("Export"),
            exports.timed("All series, two hours", folder, out, "export", "--since", "2h"),
            "",
            "{:,} nodes, {:,} series and {:,} readings. ".format(*counts)
            + f"Rounds: {rounds}, with no ingest. {hardware.cpu}, "
            f"{hardware.cores} cores, load {hardware.load} at the start, "
            f"SQLite {sqlite3.sqlite_version}.",
        ]
    )


def _store_troubles(folder: Path) -> None:
    with closing(Watcher(folder, lambda: "")) as watcher:
        for chore in watcher.chores:
            chore()
        watcher.listen()


def row(name: str, seconds: list[float]) -> str:
    usual, worst = (units.duration(each * 1e6) for each in (median(seconds), max(seconds)))
    return f"| {name} | {usual} | {worst} |"


def _visits(fast_node: str, fast_series: int) -> Iterator[tuple[str, str, tuple[str, str] | None]]:
    """Each page as whoever sees everything, and then as each other visitor who may open it."""
    pages = _pages(fast_node, fast_series).items()
    yield from ((name, path, SHARED) for name, path in pages)
    for name, path in pages:
        if not path.startswith(("/algorithms", "/metrics")):
            yield f"Some districts: {name}", path, OWN
    for name, path in pages:
        if path.startswith(("/series", "/map", "/compare", "/v1.1")):
            yield f"The public: {name}", path, None


def _pages(fast_node: str, fast_series: int) -> dict[str, str]:
    return {
        "Front page": "/",
        "Search": "/?q=falcon+district+1",
        "Search for a badge": "/?q=past+a+limit",
        "Nodes": "/nodes",
        "Nodes, sorted, a late page": "/nodes?sort=-last_seen&page=150",
        "Series": "/series",
        "Series, searched and sorted": "/series?q=street+active&sort=node&page=300",
        "Districts": "/districts",
        "Refusals": "/refusals",
        "Algorithms": "/algorithms",
        "A node": "/nodes/pi-00002",
        "The busiest node": f"/nodes/{fast_node}",
        "A series": "/series/2?last=all",
        "The busiest series, a day": f"/series/{fast_series}?last=24h",
        "The busiest series, all": f"/series/{fast_series}?last=all",
        "The map": "/map",
        "The map's points": "/map/points.json",
        "The map's points, every measure": "/map/points.json?measure=all",
        "The map of a district": "/map?district=District+7",
        "The map with a day's track": f"/map?at={fast_series}&last=24h",
        "A comparison of 20 series": "/compare?district=District+7&last=all",
        "A comparison with the busiest": f"/compare?id=1,2,3,{fast_series}&last=24h",
        "The report's form": "/report",
        "The API, the newest readings": "/v1.1/Observations?$orderby=phenomenonTime desc",
        "The API, readings by id": "/v1.1/Observations",
        "The API, the busiest series": f"/v1.1/Datastreams({fast_series})/Observations?$top=1000",
        "The API, series": "/v1.1/Datastreams?$expand=Observations($top=1)",
        "Metrics, which is no page": "/metrics",
    }
