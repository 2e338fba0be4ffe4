"""How often a series reported at some time in its past, which says how many readings were due.

This is the `cadence` of the view `series_pace`, as it stood at that time. Until a series has had
as many hours as that takes, its first ones stand in.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median_low

from ..store import Database
from ..store.rollups import HOUR
from .slices import id_list

HOURS = 12
Hour = tuple[int, int, float]  # its start, its readings, and the time of the last
_HOURS = "SELECT hour, readings, last_time FROM hourly WHERE series_id = ? AND readings > 0"


class UsualWaits:
    """For periods in rising order, with no hour of readings left out between them."""

    def __init__(self, db: Database, ids: Collection[int] | None) -> None:
        self._db = db
        self._query = (
            "SELECT series_id, hour, readings, last_time FROM hourly"
            " WHERE hour > ? AND hour < ? AND readings > 0"
        ) + ("" if ids is None else f" AND series_id IN {id_list(ids)}")
        joined = db.rows("SELECT id, line FROM series_info WHERE line IS NOT NULL")
        self._lines = dict[int, int](joined)
        self._earlier = {id for id, line in joined if id != line and (ids is None or id in ids)}
        self._latest: dict[int, tuple[list[Hour], float | None]] = {}  # with their usual wait

    def during(self, start: int, end: int) -> dict[int, float]:
        """For each line, the shorter of its usual waits as the period began and as it ended."""
        hours = defaultdict[int, list[Hour]](list)
        for series_id, hour, readings, last_time in self._db.rows(self._query, start - HOUR, end):
            hours[series_id].append((hour, readings, last_time))
        found: dict[int, float] = {}
        overruled = self._earlier & hours.keys()
        overruled -= _counting(self._db, overruled, start, end).keys()
        for series_id, new in hours.items():
            latest, before = self._latest.get(series_id) or self.at(series_id, start)
            if more := sorted(each for each in new if not latest or each[0] > latest[-1][0]):
                latest = (latest + more)[-HOURS:]
            after = _usual_wait(latest) if more and len(latest) == HOURS else before
            self._latest[series_id] = latest, after
            if series_id in overruled:
                continue
            line = self._lines.get(series_id, series_id)
            if known := [wait for wait in (before, after, found.get(line)) if wait]:
                found[line] = min(known)
        return found

    def at(self, series_id: int, moment: int) -> tuple[list[Hour], float | None]:
        """Its latest hours before that moment, and its usual wait then."""
        return _hours_before(self._db, series_id, moment)


class LineWaits:
    """The same for one line, and for any periods from the hour `first` on and before `end`."""

    def __init__(self, db: Database, ids: Collection[int], first: int, end: int) -> None:
        self._db, self._ids, self._range = db, ids, (first, end)

    def during(self, start: int, end: int) -> float | None:
        known: list[float | None] = []
        for id, (starts, hours, waits) in zip(self._ids, self._parts, strict=True):
            counting = self._counting.get(id, []) if len(self._ids) > 1 else starts
            if bisect_right(counting, start - HOUR) < bisect_left(counting, end):
                for at in bisect_left(starts, start), bisect_left(starts, end):
                    first = max(at - HOURS, 0)
                    known.append(_median(hours[first], waits[first : first + HOURS - 1]))
        return min(filter(None, known), default=None)

    def next_due(self, now: float) -> float:
        """When the reading after its last is to be expected."""
        due = -math.inf
        for id in self._ids:
            latest, wait = _hours_before(self._db, id, math.ceil(now))
            due = max(due, latest[-1][2] + (wait or 0)) if latest else due
        return due

    @cached_property
    def _counting(self) -> dict[int, list[int]]:
        return _counting(self._db, self._ids, *self._range)

    @cached_property
    def _parts(self) -> list[tuple[list[int], list[Hour], list[float]]]:
        """Each series' hours in the range, with enough before and after it: their starts, the
        hours, and the waits between them."""
        first, end = self._range
        queries = {
            f"AND hour < ? ORDER BY hour DESC LIMIT {HOURS}": (first,),
            "AND hour >= ? AND hour < ?": (first, max(first, end)),
            f"AND hour >= ? ORDER BY hour LIMIT {HOURS}": (max(first, end),),
        }.items()
        parts = [
            sorted(
                row for sql, ends in queries for row in self._db.rows(f"{_HOURS} {sql}", id, *ends)
            )
            for id in self._ids
        ]
        return [([start for start, _, _ in hours], hours, _waits(hours)) for hours in parts]


def _counting(db: Database, ids: Collection[int], start: int, end: int) -> dict[int, list[int]]:
    """Each series' hours in the range that count in its line, in order. Where another series takes
    an hour, this one's pace does not say how many readings were due."""
    query = (
        "SELECT series_id, hour FROM line_hourly WHERE hour > ? AND hour < ? AND readings > 0"
        f" AND series_id IN {id_list(ids)}"
    )
    found = defaultdict[int, list[int]](list)
    for id, hour in sorted(db.rows(query, start - HOUR, end)) if ids else ():
        found[id].append(hour)
    return found


def _hours_before(db: Database, series_id: int, moment: int) -> tuple[list[Hour], float | None]:
    """A series' latest hours before that moment, and its usual wait then."""
    query = f"{_HOURS} AND hour < ? ORDER BY hour DESC LIMIT {HOURS}"
    latest = sorted(db.rows(query, series_id, moment))
    if len(latest) == HOURS:
        return latest, _usual_wait(latest)
    first = db.rows(f"{_HOURS} ORDER BY hour LIMIT {HOURS}", series_id)
    return latest, _usual_wait(first)


def _usual_wait(hours: Sequence[Hour]) -> float | None:
    return _median(hours[0], _waits(hours)) if hours else None


def _waits(hours: Sequence[Hour]) -> list[float]:
    """One for each hour but the first."""
    return [
        (last - last_before) / (count if start == hour_before + HOUR else 1)
        for (hour_before, _, last_before), (start, count, last) in pairwise(hours)
    ]


def _median(first: Hour, later_waits: list[float]) -> float | None:
    start, count, last = first
    waits = [*later_waits, (last - start) / (count - 1)] if count > 1 else later_waits
    return median_low(waits) if waits else None
