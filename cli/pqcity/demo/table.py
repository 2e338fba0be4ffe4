"""The demo's live table. It reads only the public views."""

import math
import time
from statistics import median
from threading import Event

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from pqcity_server.store import Database, open_store

from .city import START_SECONDS, City

RECENT_FRAMES = 200
STEPS = {
    "encapsulate_ns": "node: encapsulate",
    "encrypt_ns": "node: encrypt",
    "node_hash_ns": "node: hash",
    "sign_ns": "node: sign",
    "server_hash_ns": "server: hash",
    "verify_ns": "server: verify",
    "decapsulate_ns": "server: decapsulate",
    "decrypt_ns": "server: decrypt",
}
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
            live.update(_table(db, city.nodes), refresh=True)
            heard = db.value("SELECT count(DISTINCT node) FROM timings WHERE time > ?", began)
            if seconds is not None and (heard >= len(city.nodes) or time.monotonic() > patience):
                end = min(end, time.monotonic() + seconds)
        live.update(_table(db, city.nodes))
    console.line()


def _table(db: Database, nodes: list[str]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, caption=f"Medians of the last {RECENT_FRAMES} frames")
    for node in nodes:
        table.add_column(node, justify="right")
    labels = (*_ROWS, "bytes on the wire", *STEPS.values())
    columns = [_column(db, node) or [""] * len(labels) for node in nodes]
    for label, *cells in zip(labels, *columns, strict=True):
        table.add_row(label, *cells, end_section=label == "bytes on the wire")
    return table


def _column(db: Database, node: str) -> list[str]:
    query = f"SELECT kem, signature, transport, {', '.join(STEPS)} FROM timings WHERE node = ?"
    frames = db.rows(f"{query} ORDER BY time DESC LIMIT ?", node, RECENT_FRAMES)
    if not frames:
        return []
    totals = "SELECT sum(readings), count(*), sum(payload_bytes), sum(wire_bytes) FROM timings"
    readings, *rest = (f"{n:,}" for n in db.rows(f"{totals} WHERE node = ?", node)[0])
    value = db.value("SELECT value FROM readings WHERE node = ? ORDER BY time DESC LIMIT 1", node)
    same_pair = [frame[3:] for frame in frames if frame[:2] == frames[0][:2]]
    steps = [[ns for ns in step if ns is not None] for step in zip(*same_pair, strict=True)]
    times = [f"{median(step) / 1000:,.1f} µs" if step else "" for step in steps]
    return [*frames[0][:3], readings, "" if value is None else f"{value:g}", *rest, *times]
