"""Cuts the current readings into windows, each of which one short statement can search.

No reader holds a snapshot for longer than a window takes, so the WAL can always be cut back. A
window is a condition on `reading r`, with its values, that leads to the right index. Write
`r.time + 0` and `r.id + 0` in the rest of the statement, or the planner may prefer another.

No index has all readings in order of time. A window of time names its series, and each of them is
looked up in the index on series and time.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..config.selection import Selection
from ..store import Database

WINDOW = 10_000  # readings, or more where their times are tied
FEW_SERIES = 100  # up to this many each get an equal share of a window
SERIES_A_WINDOW = 200  # at most, where the order does not matter
FAR = 2**62  # beyond every id and every time
Window = tuple[str, tuple[float, ...]]


class Span(NamedTuple):
    """Both ends are included."""

    low: float = -FAR
    high: float = FAR

    @classmethod
    def of(cls, selection: Selection) -> "Span":
        since, until = selection.since, selection.until
        high = FAR if until is None else math.nextafter(until, -math.inf)
        return cls(-FAR if since is None else since, high)

    def intersection(self, other: "Span") -> "Span":
        return Span(max(self.low, other.low), min(self.high, other.high))

    def hull(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


class Bounds(NamedTuple):
    """The readings to search. With no `series_ids`, those of every series."""

    times: Span = Span()
    ids: Span = Span()
    series_ids: Collection[int] | None = None


def by_id(db: Database, of: Bounds, backwards: bool = False, first: int = FAR) -> Iterator[Window]:
    """Leaves `of.times` to the caller. The windows grow from `first` readings to `WINDOW`."""
    low, high = math.ceil(of.ids.low), math.floor(of.ids.high)
    query = "SELECT id FROM reading WHERE id BETWEEN ? AND ? ORDER BY id"
    window = f"r.state = 1 AND r.id BETWEEN ? AND ?{_among('r.series_id + 0', of.series_ids)}"
    for size in _growing(first, WINDOW):
        if low > high:
            return
        edge = db.value(f"{query} {'DESC' if backwards else ''} LIMIT 1 OFFSET {size}", low, high)
        edge = (low if backwards else high) if edge is None else edge
        yield window, (edge, high) if backwards else (low, edge)
        low, high = (low, edge - 1) if backwards else (edge + 1, high)


def by_time(
    db: Database, of: Bounds, backwards: bool = False, first: int = FAR
) -> Iterator[Window]:
    """Covers the readings that have a time, and leaves `of.ids` to the caller."""
    series = _series(db, of)
    if len(series) <= FEW_SERIES:
        return _by_shares(db, series, of.times, backwards, first)
    return _by_samples(db, series, of.times, backwards, first)


def by_series(db: Database, of: Bounds) -> Iterator[Window]:
    """Covers the same readings as `by_time`, in no order and with less work."""
    series, at = _series(db, of), 0
    while some := series[at : at + SERIES_A_WINDOW]:
        query = f"SELECT r.series_id FROM reading r WHERE {_window(some)} {_in_index_order(False)}"
        beyond = db.value(f"{query} LIMIT 1 OFFSET {WINDOW}", *map(float, of.times))
        if whole := some if beyond is None else some[: some.index(beyond)]:
            yield _window(whole), tuple(map(float, of.times))
        else:
            yield from _by_shares(db, some[:1], of.times, False, FAR)
        at += len(whole) or 1


def _by_shares(
    db: Database, series: list[int], times: Span, backwards: bool, first: int
) -> Iterator[Window]:
    """A window ends where the densest series has used up its share."""
    low, high = float(times.low), float(times.high)
    query = (
        f"SELECT {'max' if backwards else 'min'}((SELECT time FROM reading WHERE state = 1"
        " AND series_id = s.id AND time BETWEEN ? AND ?"
        f" ORDER BY time {'DESC' if backwards else ''} LIMIT 1 OFFSET {{}}))"
        f" FROM series_info s WHERE s.id IN {id_list(series)}"
    )
    for size in _growing(first // len(series), WINDOW // len(series)) if series else ():
        if low > high:
            return
        edge = db.value(query.format(size), low, high)
        edge = (low if backwards else high) if edge is None else edge
        yield _window(series), (edge, high) if backwards else (low, edge)
        if backwards:
            high = math.nextafter(edge, -math.inf)
        else:
            low = math.nextafter(edge, math.inf)


def _by_samples(
    db: Database, series: list[int], times: Span, backwards: bool, first: int
) -> Iterator[Window]:
    """A span of time is tried by fetching a bounded sample from the index. If the sample is all
    that the span holds, that is the window. If not, it shows how far to narrow the span.

    Each try looks up every series, so windows grow until they have as many readings as that.
    """
    sign = -1 if backwards else 1  # times are negated for a walk backwards
    start, end = sorted(sign * float(time) for time in times)
    query = f"SELECT {sign} * r.time, r.series_id FROM reading r WHERE {_window(series)}"
    query += f" {_in_index_order(backwards)} LIMIT"
    width = math.inf
    for size in _growing(first + 1, max(WINDOW, len(series))):
        if start > end or times.low > times.high:
            return
        edge = min(start + width, end)
        while True:
            span = min(sign * start, sign * edge), max(sign * start, sign * edge)
            sample = db.rows(f"{query} {2 * size}", *span)
            if len(sample) < 2 * size or edge == start:
                break
            narrower = sorted(time for time, _ in sample)[size // 2]
            edge = narrower if narrower < edge else math.nextafter(edge, -math.inf)
        if len(sample) == 2 * size:  # all are tied
            yield _window(series), span
        elif sample:
            yield _window({id for _, id in sample}), span
        if not sample:
            width = math.inf
        elif (earliest := min(sample)[0]) < edge:
            width = (edge - earliest) * min(size / len(sample), 16)
        else:
            width = 1.0 if width == math.inf else width
        start = math.nextafter(edge, math.inf)


def _series(db: Database, of: Bounds) -> list[int]:
    if of.series_ids is not None:
        return sorted(of.series_ids)
    return [id for (id,) in db.rows("SELECT id FROM series_info ORDER BY id")]


def _window(series: Collection[int]) -> str:
    return f"r.state = 1 AND r.time BETWEEN ? AND ? AND r.series_id IN {id_list(series)}"


def _in_index_order(backwards: bool) -> str:
    way = "DESC" if backwards else ""
    return f"ORDER BY r.series_id {way}, r.time {way}"


def id_list(ids: Collection[int]) -> str:
    """For after `IN`. The ids are written out, since there can be more than a statement binds."""
    return f"({','.join(f'{id:d}' for id in sorted(ids)) or 'NULL'})"


def _among(column: str, ids: Collection[int] | None) -> str:
    return "" if ids is None else f" AND {column} IN {id_list(ids)}"


def _growing(size: int, most: int) -> Iterator[int]:
    while True:
        yield (size := min(size, most))
        size = 4 * size + 1
