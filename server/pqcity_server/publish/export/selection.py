"""Which series and readings an export holds.

A series and those that it continues, a line, count as one: all of them are chosen or none.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from pqcity_core.errors import PqcityError

from ...store import Database, Row
from .. import scan

Names = str | tuple[str, ...]  # one or several; none means all


class Selection(NamedTuple):
    node: Names = ()
    series: Names = ()
    district: Names = ()
    since: float | None = None
    until: float | None = None  # left out

    def times(self) -> scan.Span:
        return scan.Span(
            -scan.FAR if self.since is None else self.since,
            scan.FAR if self.until is None else math.nextafter(self.until, -math.inf),
        )

    def limits_time(self) -> bool:
        return self.since is not None or self.until is not None


def series_ids(db: Database, chosen: Selection) -> set[int] | None:
    """None for all. A mistyped name is an error, and not an empty file."""
    if not (chosen.node or chosen.series or chosen.district):
        return None
    rows = db.rows(
        "SELECT s.id, s.line, o.node, s.series, s.name, latest.district FROM series s"
        " JOIN series_info latest ON latest.id = s.line"
        " JOIN series_info own ON own.id = s.id JOIN source o ON o.id = own.source"
    )
    ids = {row[0] for row in rows}
    if chosen.node:
        nodes = node_ids(db, chosen)
        ids &= {row[0] for row in rows if row[2] in nodes}
    if chosen.series:
        advice = "Give its name, or its id at the source."
        ids &= _named(chosen.series, [(row[0], *row[3:5]) for row in rows], "series", advice)
    if chosen.district:
        known = ", ".join(sorted({repr(row[5]) for row in rows if row[5]})) or "none"
        advice = f"Those that have series are: {known}."
        ids &= _named(
            chosen.district, [(row[0], row[5], row[5]) for row in rows], "district", advice
        )
    lines = {row[1] for row in rows if row[0] in ids}
    return {row[0] for row in rows if row[1] in lines}


def node_ids(db: Database, chosen: Selection) -> set[int]:
    nodes = db.rows("SELECT id, name, label FROM node")
    return _named(chosen.node, nodes, "node", "See `pqcity server nodes`.")


def windows(
    db: Database, chosen: Selection, ids: Collection[int] | None, by_time: bool
) -> Iterator[list[Row]]:
    """The readings' id, series_id, time and value, in order of time or else of arrival."""
    earlier = {id for (id,) in db.rows("SELECT id FROM series_info WHERE line_rank > 0")}
    walk, order = (scan.by_time, "r.time + 0, r.id") if by_time else (scan.by_id, "r.id")
    for window, ends in walk(db, scan.Range(chosen.times(), series_ids=ids)):
        query = f"SELECT r.id, r.series_id, r.time, r.value FROM reading r WHERE {window}"
        rows = db.rows(f"{query} ORDER BY {order}", *ends)
        # Where a series overlaps the one that continues it, the later one's readings count.
        doubtful = [row[0] for row in rows if row[1] in earlier]
        kept = {id for (id,) in db.among("SELECT id FROM line_reading WHERE id IN {}", doubtful)[0]}
        yield [row for row in rows if row[1] not in earlier or row[0] in kept]


def timeless(db: Database, ids: Collection[int] | None) -> Iterator[list[Row]]:
    """The same, of the readings whose time cannot be read."""
    among = "" if ids is None else f"AND series_id + 0 IN {scan.id_list(ids)}"
    query = (
        "SELECT id, series_id, time, value FROM reading WHERE state = 1 AND time IS NULL"
        f" AND id > ? {among} ORDER BY id LIMIT {scan.WINDOW}"
    )
    last = 0
    while rows := db.rows(query, last):
        yield rows
        last = rows[-1][0]


def _named(wanted: Names, known: Iterable[Row], kind: str, advice: str) -> set[int]:
    """Each known one is an id, a name, and a label that counts in any case if no name matches."""
    by_name: dict[str, set[int]] = {}
    by_label: dict[str, set[int]] = {}
    for id, name, label in known:
        by_name.setdefault(name, set()).add(id)
        if label:
            by_label.setdefault(label.casefold(), set()).add(id)
    ids: set[int] = set()
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if not (found := by_name.get(name) or by_label.get(name.casefold())):
            raise PqcityError(f"There is no {kind} {name!r}. {advice}")
        ids |= found
    return ids
