"""The demo's live table."""

import math
import time
from threading import Event

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from pqcity_server.config.selection import Selection
from pqcity_server.query import paging, readings, series, timings
from pqcity_server.query.conditions import of_series
from pqcity_server.query.timings import Traffic
from pqcity_server.store import Database, open_store

from .city import START_SECONDS, City

RECENT_FRAMES = 200
STEPS = [
    *(f"node: {step}" for step in ("encapsulate", "encrypt", "hash", "sign")),
    *(f"server: {step}" for step in ("hash", "verify", "decapsulate", "decrypt")),
]
_ROWS = ("KEM", "signature", "transport", "readings", "latest value", "frames", "bytes of JSON")


def watch(city: City, stop: Event, seconds: float | None) -> None:
    """`seconds` count from when every node has delivered something."""
    end, patience = math.inf, time.monotonic() + START_SECONDS
    console = Console(markup=False)
    with (
        open_store(city.server, read_only=True) as db,
        Live(console=console, auto_refresh=False) as live,
    ):
        began = time.time()
        while not stop.wait(0.5) and time.monotonic() < end:
            city.check()
            traffic = {node: timings.of_node(db, node, RECENT_FRAMES) for node in city.nodes}
            live.update(_table(db, traffic), refresh=True)
            heard = sum(bool(each and each.last_time > began) for each in traffic.values())
            if seconds is not None and (heard >= len(city.nodes) or time.monotonic() > patience):
                end = min(end, time.monotonic() + seconds)
        traffic = {node: timings.of_node(db, node, RECENT_FRAMES) for node in city.nodes}
        live.update(_table(db, traffic))
    console.line()


def _table(db: Database, nodes: dict[str, Traffic | None]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, caption=f"Medians of the last {RECENT_FRAMES} frames")
    for node in nodes:
        table.add_column(node, justify="right")
    labels = (*_ROWS, "bytes on the wire", *STEPS)
    columns = [_column(db, node, own) if own else [""] * len(labels) for node, own in nodes.items()]
    for label, *cells in zip(labels, *columns, strict=True):
        table.add_row(label, *cells, end_section=label == "bytes on the wire")
    return table


def _column(db: Database, node: str, own: Traffic) -> list[str]:
    where = of_series(series.chosen_ids(db, Selection(node=(node,))))
    newest = readings.load(db, [*paging.page(db, where, paging.NEWEST_FIRST, 1)])
    latest = "".join(f"{each.value:g}" for each in newest if each.value is not None)
    sizes = (f"{size:,}" for size in (own.frames, own.payload_bytes, own.wire_bytes))
    times = ("" if ns is None else f"{ns / 1000:,.1f} µs" for ns in own.steps)
    return [own.kem, own.signature, own.transport, f"{own.readings:,}", latest, *sizes, *times]
