"""Means over a range, and for each hour or day. They come from the roll-ups, so they outlive
retention."""

import math
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, tzinfo
from typing import Literal, NamedTuple

from ..config.selection import Selection
from ..store import Database
from ..store.rollups import HOUR, LARGEST
from .coverage import UsualWaits
from .times import day_around
from .windows import Span, id_list

Period = Literal["hour", "day"]
# In every zone, the days around these times are ones that `datetime` can hold.
_CALENDAR = Span(
    datetime(1, 1, 4, tzinfo=UTC).timestamp(), datetime(9999, 12, 28, tzinfo=UTC).timestamp()
)
_OF_HOURS = """SELECT line, CAST(sum(readings) AS BIGINT), CAST(sum(numbers) AS BIGINT),
        sum(total), min(low), max(high)
    FROM line_hourly WHERE hour >= ? AND hour < ? {} GROUP BY line"""
_OF_PART = f"""SELECT line, count(*), count(inside), count(number), coalesce(sum(number), 0),
        min(number), max(number)
    FROM (SELECT line, CASE WHEN time >= ? AND time < ? THEN 1 END AS inside,
            CASE WHEN time >= ? AND time < ? AND abs(value) < {LARGEST} THEN value END AS number
        FROM line_reading WHERE time >= ? AND time < ? {{}}) AS part GROUP BY line"""


class Figures(NamedTuple):
    readings: int = 0
    numbers: int = 0  # how many values the next three cover
    total: float = 0
    low: float = math.inf
    high: float = -math.inf

    def mean(self) -> float:
        return self.total / self.numbers

    def plus(self, other: "Figures") -> "Figures":
        both = [each for each in (self, other) if each.numbers]
        return Figures(
            self.readings + other.readings,
            self.numbers + other.numbers,
            self.total + other.total,
            min((each.low for each in both), default=math.inf),
            max((each.high for each in both), default=-math.inf),
        )


class Mean(NamedTuple):
    figures: Figures
    coverage: float | None  # the share of the numbers that were due; None if that is not known


def between(
    db: Database, ids: Collection[int] | None, since: float, until: float
) -> dict[int, Figures]:
    """Of each of these whole lines that has a number in the range. An hour that the range cuts is
    split by its readings. Once retention has taken some, it counts for the range that it starts
    in."""
    among = _among(ids)
    first, end = math.ceil(since / HOUR) * HOUR, math.floor(until / HOUR) * HOUR
    found = _of_hours(db, among, first, end)
    for hour in {math.floor(edge / HOUR) * HOUR for edge in (since, until) if edge % HOUR}:
        for line, part in _of_part(db, among, hour, since, until):
            found[line] = found.get(line, Figures()).plus(part)
    return {line: figures for line, figures in found.items() if figures.numbers}


def by_hour(db: Database, ids: Collection[int], first: int, end: int) -> dict[int, Figures]:
    """Of each hour in which one whole line has a number, by the hour's start."""
    query = _OF_HOURS.format(_among(ids)).replace("SELECT line", "SELECT hour")
    rows = db.rows(query.replace("BY line", "BY hour"), first, end)
    return {hour: figures for hour, *rest in rows if (figures := Figures(*rest)).numbers}


def _of_hours(db: Database, among: str, first: int, end: int) -> dict[int, Figures]:
    return {line: Figures(*rest) for line, *rest in db.rows(_OF_HOURS.format(among), first, end)}


def _of_part(
    db: Database, among: str, hour: int, since: float, until: float
) -> Iterator[tuple[int, Figures]]:
    rows = db.rows(_OF_PART.format(among), since, until, since, until, hour, hour + HOUR)
    parts = {line: (stored, Figures(*rest)) for line, stored, *rest in rows}
    for line, whole in _of_hours(db, among, hour, hour + HOUR).items():
        stored, part = parts.get(line, (0, Figures()))
        if stored >= whole.readings:
            yield line, part
        elif hour >= since:
            yield line, whole


def _among(ids: Collection[int] | None) -> str:
    return "" if ids is None else f"AND series_id IN {id_list(ids)}"


class Means:
    """Of whole lines. Every period that the selection's range touches counts whole. Hours are
    UTC's, and days the zone's."""

    def __init__(
        self, db: Database, ids: Collection[int] | None, of: Selection, period: Period, zone: tzinfo
    ) -> None:
        self._db, self._ids, self._period, self._zone = db, ids, period, zone
        low, high = (min(max(end, _CALENDAR.low), _CALENDAR.high) for end in Span.of(of))
        self._start, self._end = self._around(low)[0], self._around(high)[1]

    def lines(self) -> set[int]:
        """Those of the store that have a number in the range."""
        query = (
            "SELECT coalesce(s.line, s.id) FROM series_info s WHERE (SELECT 1 FROM hourly"
            " WHERE series_id = s.id AND hour > ? AND hour < ? AND numbers > 0 LIMIT 1) = 1"
        )
        return {line for (line,) in self._db.rows(query, self._start - HOUR, self._end)}

    def __iter__(self) -> Iterator[tuple[int, dict[int, Mean]]]:
        """Each period's start, and the mean of each line that has a number in it."""
        query, end = "SELECT min(hour) FROM hourly WHERE hour > ?", self._start
        usual = UsualWaits(self._db, self._ids)
        while (hour := self._db.value(query, end - HOUR)) is not None:
            if max(hour, end) >= self._end:
                return
            start, end = self._around(max(hour, end))
            waits, means = usual.during(start, end), {}
            for line, figures in between(self._db, self._ids, start, end).items():
                wait = waits.get(line)
                means[line] = Mean(figures, wait and min(figures.numbers * wait / (end - start), 1))
            if means:
                yield start, means

    def _around(self, moment: float) -> tuple[int, int]:
        """The start and the end of its period."""
        start = math.floor(moment)
        if self._period == "hour":
            return start // HOUR * HOUR, (start // HOUR + 1) * HOUR
        return day_around(moment, self._zone)
