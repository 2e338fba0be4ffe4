"""Means over a range, and for each hour or day. They come from the roll-ups, so they outlive
retention. Each honours its line's overlay and kind of mean."""

import math
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, tzinfo
from typing import Literal, NamedTuple

from pqcity_core.overlay import LARGEST

from ..config.selection import Selection
from ..store import Database
from ..store.rollups import HOUR
from ..store.sums import Figures
from . import hours
from .coverage import UsualWaits
from .slices import Span, id_list
from .times import day_around

__all__ = ["Figures", "Mean", "Means", "Period", "between", "by_hour"]
Period = Literal["hour", "day"]
# In every zone, the days around these times are ones that `datetime` can hold.
_CALENDAR = Span(
    datetime(1, 1, 4, tzinfo=UTC).timestamp(), datetime(9999, 12, 28, tzinfo=UTC).timestamp()
)
_OF_HOURS = """SELECT line, CAST(sum(readings) AS BIGINT), CAST(sum(numbers) AS BIGINT),
        sum(total), min(low), max(high)
    FROM line_hourly WHERE hour >= ? AND hour < ? {} GROUP BY line"""
_EACH_HOUR = """SELECT hour, readings, numbers, total, low, high FROM line_hourly
    WHERE hour >= ? AND hour < ? AND series_id IN """
_OF_PART = f"""SELECT line, count(*), count(inside), count(number), coalesce(sum(number), 0),
        min(number), max(number)
    FROM (SELECT line, CASE WHEN time >= ? AND time < ? THEN 1 END AS inside,
            CASE WHEN time >= ? AND time < ? AND abs(value) < {LARGEST} THEN value END AS number
        FROM line_reading WHERE time >= ? AND time < ? {{}}) AS part GROUP BY line"""


class Mean(NamedTuple):
    figures: Figures
    coverage: (
        float | None
    )  # the share of the period that the numbers stand for; None if that is not known


def between(
    db: Database, ids: Collection[int] | None, since: float, until: float
) -> dict[int, Figures]:
    """Of each of these whole lines that has a number in the range."""
    found = _Lines(db, ids).between(since, until)
    return {line: figures for line, figures in found.items() if figures.numbers}


def by_hour(db: Database, ids: Collection[int], first: int, end: int) -> dict[int, Figures]:
    """Of one whole line: each hour from `first` on and before `end` that has a number."""
    if lines := hours.with_figures(db, ids):
        rows = [(hour, figures) for _, hour, figures in hours.each_hour(db, lines, first, end)]
    else:
        rows = [
            (at, Figures(*rest)) for at, *rest in db.rows(_EACH_HOUR + id_list(ids), first, end)
        ]
    found: dict[int, Figures] = {}
    for hour, figures in rows:
        found[hour] = found[hour].plus(figures) if hour in found else figures
    return {hour: found[hour] for hour in sorted(found) if found[hour].numbers}


class _Lines:
    """Most take their means from the raw sums. Only the others pay for `hours`."""

    def __init__(self, db: Database, ids: Collection[int] | None) -> None:
        self._db, self._with_figures = db, hours.with_figures(db, ids)
        self._plain = ""
        if ids is not None:
            self._plain = f"AND series_id IN {id_list(set(ids) - self._with_figures.keys())}"
        elif self._with_figures:
            self._plain = f"AND series_id NOT IN {id_list(self._with_figures)}"

    def between(self, since: float, until: float) -> dict[int, Figures]:
        """An hour that the range cuts is split by its readings. Once retention has taken some, it
        counts for the range that it starts in."""
        found = self._of_hours(math.ceil(since / HOUR) * HOUR, math.floor(until / HOUR) * HOUR)
        for hour in {math.floor(edge / HOUR) * HOUR for edge in (since, until) if edge % HOUR}:
            parts = self._of_part(hour, since, until)
            for line, whole in self._of_hours(hour, hour + HOUR).items():
                stored, part = parts.get(line, (0, Figures()))
                if stored < whole.readings:
                    part = whole if hour >= since else Figures()
                found[line] = found.get(line, Figures()).plus(part)
        return found

    def _of_hours(self, first: int, end: int) -> dict[int, Figures]:
        rows = self._db.rows(_OF_HOURS.format(self._plain), first, end)
        found = {line: Figures(*rest) for line, *rest in rows}
        return found | hours.summed(self._db, self._with_figures, first, end)

    def _of_part(self, hour: int, since: float, until: float) -> dict[int, tuple[int, Figures]]:
        """For each line, how many readings the hour still has, and the figures of those inside."""
        db, ends = self._db, (hour, hour + HOUR)
        rows = db.rows(_OF_PART.format(self._plain), since, until, since, until, *ends)
        found = {line: (stored, Figures(*rest)) for line, stored, *rest in rows}
        for line, is_inside, _, figures in hours.of_readings(
            db, self._with_figures, *ends, lambda time: since <= time < until
        ):
            stored, part = found.get(line, (0, Figures()))
            found[line] = stored + figures.readings, part.plus(figures) if is_inside else part
        return found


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
        for start, _, means in self.periods():
            if counting := {line: each for line, each in means.items() if each.figures.numbers}:
                yield start, counting

    def periods(self) -> Iterator[tuple[int, int, dict[int, Mean]]]:
        """The same with each period's end, and with the lines whose numbers are all left out."""
        query, end = "SELECT min(hour) FROM hourly WHERE hour > ?", self._start
        usual, lines = UsualWaits(self._db, self._ids), _Lines(self._db, self._ids)
        while (hour := self._db.value(query, end - HOUR)) is not None:
            if max(hour, end) >= self._end:
                return
            start, end = self._around(max(hour, end))
            waits, means = usual.during(start, end), {}
            for line, figures in lines.between(start, end).items():
                if figures.numbers or figures.left_out:
                    means[line] = Mean(figures, figures.coverage(end - start, waits.get(line)))
            if means:
                yield start, end, means

    def _around(self, moment: float) -> tuple[int, int]:
        """The start and the end of its period."""
        start = math.floor(moment)
        if self._period == "hour":
            return start // HOUR * HOUR, (start // HOUR + 1) * HOUR
        return day_around(moment, self._zone)
