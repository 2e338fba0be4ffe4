"""The sizes and step times of the frames that were stored."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from ..config.selection import Selection
from ..store import Database, Row
from . import series, windows
from .costs import STEPS
from .windows import Span, id_list


class Traffic(NamedTuple):
    """All that one node has delivered, and how its latest frame came."""

    kem: str
    signature: str
    transport: str
    readings: int
    frames: int
    payload_bytes: int
    wire_bytes: int
    last_time: float
    steps: list[float | None]  # the median of each, in nanoseconds, if it ran


def messages(db: Database, selection: Selection, columns: Sequence[str]) -> Iterator[Row]:
    """These columns of the view `timings`, for each signed message that came from the selection's
    nodes within its range, in order of arrival."""
    names = series.chosen_nodes(db, selection)
    nodes = [id for id, name in db.rows("SELECT id, name FROM node") if names and name in names]
    query = (
        f"SELECT {', '.join(columns)} FROM batch b CROSS JOIN profile p"
        " LEFT JOIN batch_steps t ON t.batch = b.id"
        " WHERE b.id >= ? AND b.id < ? AND p.id = b.profile AND p.mode = 'message'"
        " AND b.time + 0 BETWEEN ? AND ?"
        f" {'' if names is None else f'AND b.node + 0 IN {id_list(nodes)}'} ORDER BY b.id"
    )
    return _in_windows(db, query, Span.of(selection))


def _in_windows(db: Database, query: str, times: Span) -> Iterator[Row]:
    end = 0
    while (start := db.value("SELECT min(id) FROM batch WHERE id >= ?", end)) is not None:
        end = start + windows.WINDOW
        yield from db.rows(query, start, end, *times)


def of_node(db: Database, node: str, recent: int) -> Traffic | None:
    """The steps are those of its `recent` frames that have the pair of the last one."""
    steps = ", ".join(f"{step}_ns" for step in STEPS)
    query = f"SELECT kem, signature, transport, {steps} FROM timings WHERE node = ?"
    if not (frames := db.rows(f"{query} ORDER BY time DESC LIMIT ?", node, recent)):
        return None
    kem, signature, transport, *_ = frames[0]
    alike = [times for k, s, _, *times in frames if (k, s) == (kem, signature)]
    ran = [[ns for ns in step if ns is not None] for step in zip(*alike, strict=True)]
    totals = "sum(readings), count(*), sum(payload_bytes), sum(wire_bytes), max(time)"
    (sums,) = db.rows(f"SELECT {totals} FROM timings WHERE node = ?", node)
    medians = [median(each) if each else None for each in ran]
    return Traffic._make((kem, signature, transport, *sums, medians))
