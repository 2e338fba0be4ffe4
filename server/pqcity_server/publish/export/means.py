"""Hourly and daily means. They come from the roll-ups, so they outlive retention."""

import math
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Literal, NamedTuple

from pqcity_core.tabular import EPOCH

from ...store import Database
from ...store.rollups import HOUR, LARGEST
from .. import scan

Period = Literal["hour", "day"]
# In every zone, the days around these times are ones that `datetime` can hold.
_CALENDAR = scan.Span(
    datetime(1, 1, 4, tzinfo=UTC).timestamp(), datetime(9999, 12, 28, tzinfo=UTC).timestamp()
)
_FROM_ROLLUPS = """SELECT line, sum(readings), sum(numbers), sum(total), min(low), max(high)
    FROM line_hourly WHERE hour >= ? AND hour < ? {} GROUP BY line"""
_FROM_READINGS = f"""SELECT line, count(*), count(v), coalesce(sum(v), 0), min(v), max(v) FROM (
    SELECT line, CASE WHEN abs(value) < {LARGEST} THEN value END AS v
    FROM line_reading WHERE time >= ? AND time < ? {{}}) AS part GROUP BY line"""


class Figures(NamedTuple):
    readings: int = 0
    numbers: int = 0  # how many values the next three cover
    total: float = 0
    low: float | None = None
    high: float | None = None

    def mean(self) -> float:
        """To six significant digits, or to three decimals if that is finer."""
        mean = self.total / self.numbers
        return round(mean, 3) if abs(mean) >= 100 else float(f"{mean:.6g}")

    def plus(self, other: "Figures") -> "Figures":
        ends = [end for end in (*self[3:], *other[3:]) if end is not None]
        return Figures(
            self.readings + other.readings,
            self.numbers + other.numbers,
            self.total + other.total,
            min(ends, default=None),
            max(ends, default=None),
        )


class Means:
    """Every period that the span touches counts whole. Hours are UTC's, and days the zone's."""

    def __init__(
        self, db: Database, ids: Collection[int] | None, span: scan.Span, of: Period, zone: tzinfo
    ) -> None:
        self._db, self._period, self._zone = db, of, zone
        self._among = "" if ids is None else f"AND series_id IN {scan.id_list(ids)}"
        low, high = (min(max(end, _CALENDAR.low), _CALENDAR.high) for end in span)
        self._start, self._end = self._around(low)[0], self._around(high)[1]

    def lines(self) -> set[int]:
        """Those that have a number in the span."""
        query = (
            "SELECT coalesce(s.line, s.id) FROM series_info s WHERE (SELECT 1 FROM hourly"
            " WHERE series_id = s.id AND hour > ? AND hour < ? AND numbers > 0 LIMIT 1) = 1"
        )
        return {line for (line,) in self._db.rows(query, self._start - HOUR, self._end)}

    def __iter__(self) -> Iterator[tuple[int, dict[int, Figures]]]:
        """Each period's start, and the figures of each line that has a number in it."""
        query, end = "SELECT min(hour) FROM hourly WHERE hour > ?", self._start
        while (hour := self._db.value(query, end - HOUR)) is not None:
            if max(hour, end) >= self._end:
                return
            start, end = self._around(max(hour, end))
            if figures := {line: f for line, f in self._between(start, end).items() if f.numbers}:
                yield start, figures

    def _around(self, moment: float) -> tuple[int, int]:
        """The start and the end of its period."""
        start = math.floor(moment)
        if self._period == "hour":
            return start // HOUR * HOUR, (start // HOUR + 1) * HOUR
        day = (EPOCH + timedelta(seconds=start)).astimezone(self._zone).date()
        start, end, next_end = (
            int(datetime.combine(day + timedelta(days), time(), self._zone).timestamp())
            for days in range(3)
        )
        # Where clocks go back across midnight, a date comes again after the next has begun.
        return (start, end) if moment < end else (end, next_end)

    def _between(self, start: int, end: int) -> dict[int, Figures]:
        figures = self._figures(_FROM_ROLLUPS, start, end // HOUR * HOUR)
        for part in (self._split(start)[1], self._split(end)[0]):
            for line, more in part.items():
                figures[line] = figures.get(line, Figures()).plus(more)
        return figures

    def _split(self, midnight: int) -> tuple[dict[int, Figures], dict[int, Figures]]:
        """In a zone such as India's, an hour lies across midnight. Gives its two parts, from the
        readings. Once retention has taken those, all of it goes to the earlier day."""
        if not (past := midnight % HOUR):
            return {}, {}
        hour = midnight - past
        before = self._figures(_FROM_READINGS, hour, midnight)
        after = self._figures(_FROM_READINGS, midnight, hour + HOUR)
        for line, whole in self._figures(_FROM_ROLLUPS, hour, hour + HOUR).items():
            if sum(part.get(line, Figures()).readings for part in (before, after)) < whole.readings:
                before[line], after[line] = whole, Figures()
        return before, after

    def _figures(self, query: str, start: int, end: int) -> dict[int, Figures]:
        rows = self._db.rows(query.format(self._among), start, end)
        return {row[0]: Figures(*row[1:]) for row in rows}
