"""Cuts the current readings into slices, each of which one short statement can search.

No reader holds a snapshot for longer than a slice takes, so the WAL can always be cut back. A
slice is a condition on `reading r`, with its values, that leads to the right index. Write
`r.time + 0` and `r.id + 0` in the rest of the statement, or the planner may prefer another. Its
edges count the readings that a restricted connection hides, since those are searched too.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..config.selection import Selection
from ..store import Database
from .restricted import whole

SLICE = 10_000  # readings, or more where their times are tied
FEW_SERIES = 1_000  # up to this many are each looked up in the index on series and time
FAR = 2**62  # beyond every id and every time
Slice = tuple[str, tuple[float, ...]]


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


def by_id(db: Database, of: Bounds, backwards: bool = False, first: int = FAR) -> Iterator[Slice]:
    """Leaves `of.times` to the caller. The slices grow from `first` readings to `SLICE`."""
    low, high = math.ceil(of.ids.low), math.floor(of.ids.high)
    query = "SELECT id FROM reading WHERE id BETWEEN ? AND ? ORDER BY id"
    condition = f"r.state = 1 AND r.id BETWEEN ? AND ?{_among('r.series_id + 0', of.series_ids)}"
    for size in _growing(first, SLICE):
        if low > high:
            return
        ending = f"{'DESC' if backwards else ''} LIMIT 1 OFFSET {size}"
        edge = whole(db).value(f"{query} {ending}", low, high)
        edge = (low if backwards else high) if edge is None else edge
        yield condition, (edge, high) if backwards else (low, edge)
        low, high = (low, edge - 1) if backwards else (edge + 1, high)


def by_time(db: Database, of: Bounds, backwards: bool = False, first: int = FAR) -> Iterator[Slice]:
    """Covers the readings that have a time, and leaves `of.ids` to the caller."""
    low, high = float(of.times.low), float(of.times.high)
    query = (
        "SELECT time FROM reading WHERE state = 1 AND time BETWEEN ? AND ?{}"
        f" ORDER BY time {'DESC' if backwards else ''} LIMIT 1 OFFSET {{size}}"
    )
    if of.series_ids and len(of.series_ids) <= FEW_SERIES:
        # The slice ends where the densest series has used up its share.
        query = (
            f"SELECT {'max' if backwards else 'min'}(({query})) FROM series_info s"
            f" WHERE s.id IN {id_list(of.series_ids)}"
        )
        column, shares = "r.series_id", len(of.series_ids)
    else:
        column, shares = "r.series_id + 0", 1
    condition = f"r.state = 1 AND r.time BETWEEN ? AND ?{_among(column, of.series_ids)}"
    own = " AND series_id = s.id" if column == "r.series_id" else ""
    for size in _growing(first // shares, SLICE // min(shares, 100)):
        if low > high:
            return
        edge = whole(db).value(query.format(own, size=size), low, high)
        edge = (low if backwards else high) if edge is None else edge
        yield condition, (edge, high) if backwards else (low, edge)
        if backwards:
            high = math.nextafter(edge, -math.inf)
        else:
            low = math.nextafter(edge, math.inf)


def id_list(ids: Collection[int]) -> str:
    """For after `IN`. The ids are written out, since there can be more than a statement binds."""
    return f"({','.join(f'{id:d}' for id in sorted(ids)) or 'NULL'})"


def _among(column: str, ids: Collection[int] | None) -> str:
    return "" if ids is None else f" AND {column} IN {id_list(ids)}"


def _growing(size: int, most: int) -> Iterator[int]:
    while True:
        yield (size := min(size, most))
        size = 4 * size + 1
