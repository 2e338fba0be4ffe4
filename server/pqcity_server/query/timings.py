"""The sizes and step times of the frames that were stored."""

from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from pqcity_core.protocol.trial import Pair

from ..config.selection import Selection
from ..store import Database, Row
from . import series, slices
from .slices import Span, id_list


class Traffic(NamedTuple):
    """What one node has delivered, trials apart, and how its latest frame came."""

    pair: Pair
    transport: str
    last_time: float
    readings: int
    other_bytes: int  # on the wire, of the frames that held no reading
    json_bytes: float  # of a reading, in the median of the recent frames
    wire_bytes: float  # likewise


def messages(db: Database, selection: Selection, columns: Sequence[str]) -> Iterator[Row]:
    """These columns of the view `timings`, for each signed message that came from the selection's
    nodes within its range, in order of arrival. Those of trials come last."""
    names = series.chosen_nodes(db, selection)
    nodes = [id for id, name in db.rows("SELECT id, name FROM node") if names and name in names]
    of_nodes = "" if names is None else f"AND b.node + 0 IN {id_list(nodes)}"
    query = (
        f"SELECT {', '.join(columns)} FROM batch b CROSS JOIN profile p"
        " LEFT JOIN batch_steps t ON t.batch = b.id"
        " WHERE b.id >= ? AND b.id < ? AND p.id = b.profile AND p.mode = 'message'"
        " AND b.time + 0 BETWEEN ? AND ?"
        f" {of_nodes} ORDER BY b.id"
    )
    times = Span.of(selection)
    return chain(_in_slices(db, query, times), _of_trials(db, columns, of_nodes, times))


def _in_slices(db: Database, query: str, times: Span) -> Iterator[Row]:
    end = 0
    while (start := db.value("SELECT min(id) FROM batch WHERE id >= ?", end)) is not None:
        end = start + slices.SLICE
        yield from db.rows(query, start, end, *times)


def _of_trials(db: Database, columns: Sequence[str], nodes: str, times: Span) -> Iterator[Row]:
    query = (
        f"SELECT {', '.join(columns)} FROM trial_message b JOIN profile p ON p.id = b.profile"
        f" WHERE b.trial = ? AND b.time + 0 BETWEEN ? AND ? {nodes} ORDER BY b.time"
    )
    for (trial,) in db.rows("SELECT id FROM trial ORDER BY id"):
        yield from db.rows(query, trial, *times)


def of_node(db: Database, node: str, recent: int) -> Traffic | None:
    own = "FROM timings WHERE node = ? AND mode != 'trial'"
    newest = "ORDER BY time DESC LIMIT ?"
    if not (last := db.row(f"SELECT kem, signature, transport, time {own} {newest}", node, 1)):
        return None
    kem, signature, transport, time = last
    ((readings, other_bytes),) = db.rows(
        f"SELECT sum(readings), sum(CASE readings WHEN 0 THEN wire_bytes ELSE 0 END) {own}", node
    )
    sizes = "1.0 * payload_bytes / readings, 1.0 * wire_bytes / readings"
    frames = db.rows(f"SELECT {sizes} {own} AND readings > 0 {newest}", node, recent) or [(0, 0)]
    json_bytes, wire_bytes = map(median, zip(*frames, strict=True))
    pair = Pair(kem, signature)
    return Traffic(pair, transport, time, readings, other_bytes, json_bytes, wire_bytes)
