"""Cuts the readings into windows, each of which one short statement can search.

No reader holds a snapshot for longer than a window takes, so the WAL can always be cut back. A
window is a condition on `reading r`, with its values.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..store import Database, marks
from ..store.rollups import HOUR

WINDOW = 10_000  # readings, or more where their times are tied
FAR = 2**62  # beyond every id and every time
Window = tuple[str, tuple[float, ...]]


class Span(NamedTuple):
    """Both ends are included."""

    low: float = -FAR
    high: float = FAR

    def both(self, other: "Span") -> "Span":
        return Span(max(self.low, other.low), min(self.high, other.high))

    def either(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))


def by_id(db: Database, span: Span, backwards: bool = False) -> Iterator[Window]:
    low, high = math.ceil(span.low), math.floor(span.high)
    while low <= high:
        edge = db.value(
            "SELECT id FROM reading WHERE id BETWEEN ? AND ?"
            f" ORDER BY id {'DESC' if backwards else 'ASC'} LIMIT 1 OFFSET {WINDOW}",
            *(low, high),
        )
        edge = (low if backwards else high) if edge is None else edge
        yield "r.state = 1 AND r.id BETWEEN ? AND ?", (edge, high) if backwards else (low, edge)
        low, high = (low, edge - 1) if backwards else (edge + 1, high)


def by_time(
    db: Database, span: Span, backwards: bool = False, series_ids: frozenset[int] | None = None
) -> Iterator[Window]:
    """Covers the readings that have a time. With `series_ids`, passes over hours that lack them."""
    low, high = float(span.low), float(span.high)
    while low <= high:
        if series_ids is not None:
            hour = _next_hour(db, low, high, backwards, series_ids)
            if hour is None:
                return
            low, high = (low, min(high, hour + HOUR)) if backwards else (max(low, hour), high)
        edge = db.value(
            "SELECT time FROM reading WHERE state = 1 AND time BETWEEN ? AND ?"
            f" ORDER BY time {'DESC' if backwards else 'ASC'} LIMIT 1 OFFSET {WINDOW}",
            *(low, high),
        )
        edge = (low if backwards else high) if edge is None else edge
        ends = (edge, high) if backwards else (low, edge)
        yield "r.state = 1 AND r.time BETWEEN ? AND ?", ends
        if backwards:
            high = math.nextafter(edge, -math.inf)
        else:
            low = math.nextafter(edge, math.inf)


def _next_hour(
    db: Database, low: float, high: float, backwards: bool, series_ids: frozenset[int]
) -> int | None:
    if not series_ids:
        return None
    pick = "max" if backwards else "min"
    hour: int | None = db.value(
        f"SELECT {pick}((SELECT {pick}(hour) FROM hourly"
        " WHERE series_id = s.id AND hour BETWEEN ? AND ?))"
        f" FROM series_info s WHERE s.id IN {marks(list(series_ids))}",
        *(int(low // HOUR) * HOUR, math.floor(high), *series_ids),
    )
    return hour
