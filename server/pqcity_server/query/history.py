"""One line's values over time, in as few points as a chart needs."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from pqcity_core.overlay import LARGEST

from ..store import Database
from ..store.rollups import HOUR
from ..store.sums import Figures
from . import hours

_IN_RANGE = "FROM line_reading WHERE line = ? AND time >= ? AND time < ?"
_IN_HOURS = "FROM line_hourly WHERE line = ? AND hour >= ? AND hour < ?"


class Point(NamedTuple):
    """One value, or a summary of those from `first` to `last`."""

    first: float
    last: float
    values: int
    mean: float
    low: float
    high: float

    @classmethod
    def single(cls, time: float, value: float) -> "Point":
        return cls(time, time, 1, value, value, value)


class LineHistory(NamedTuple):
    db: Database
    line: int
    since: float
    until: float  # left out
    # Whether to work out the hours that wait for the server to follow a changed overlay. That is
    # slow, so a page that refreshes leaves them out. A report cannot.
    with_stale: bool = False

    def size(self) -> tuple[int, int]:
        """The readings in the hours that the range touches, and the numbers in those that it
        holds whole. Both count what has expired."""
        ((touched, inside),) = self.db.rows(
            "SELECT sum(readings), sum(CASE WHEN hour >= ? AND hour <= ? THEN numbers ELSE 0 END)"
            f" {_IN_HOURS}",
            self.since,
            self.until - HOUR,
            self.line,
            *self._hours(),
        )
        if lines := self._with_figures():
            ends = math.ceil(self.since / HOUR) * HOUR, math.floor(self.until / HOUR) * HOUR
            summed = hours.summed(self.db, lines, *ends, with_stale=self.with_stale)
            return touched or 0, summed.get(self.line, Figures()).numbers
        return touched or 0, inside or 0

    def runs(self, most: int) -> list[list[Point]] | None:
        """A point for each reading, or None if there are more. One with no value ends a run."""
        query = f"SELECT time, value {_IN_RANGE} LIMIT {most + 1}"
        if len(rows := self.db.rows(query, self.line, self.since, self.until)) > most:
            return None
        runs: list[list[Point]] = [[]]
        for time, value in sorted(rows, key=lambda row: (row[0], row[1] or 0)):
            if value is None or abs(value) >= LARGEST:
                runs.append([])
            else:
                runs[-1].append(Point.single(time, value))
        return runs

    def from_readings(self, step: int) -> list[Point]:
        if lines := self._with_figures():
            groups = hours.of_readings(self.db, lines, self.since, self.until, lambda t: t // step)
            return _points(
                (at, min(each.time for each in some), max(each.time for each in some), figures)
                for _, at, some, figures in groups
            )
        origin = self.since // step * step  # so that a refresh leaves the steps where they were
        group = f"CAST({self.db.dialect.floor}((time - ({origin!r})) / {step}) AS BIGINT)"
        query = (
            f"SELECT min(time), max(time), count(*), avg(value), min(value), max(value) {_IN_RANGE}"
            f" AND abs(value) < {LARGEST} GROUP BY {group} ORDER BY 1"
        )
        return [Point(*row) for row in self.db.rows(query, self.line, self.since, self.until)]

    def from_hours(self, step: int) -> list[Point]:
        """Of every hour that the range touches."""
        first, end = self._hours()
        if lines := self._with_figures():
            query = f"SELECT hour, max(last_time) {_IN_HOURS} GROUP BY hour"
            last = dict[int, float](self.db.rows(query, self.line, first, end))
            found = hours.each_hour(self.db, lines, first, end, with_stale=self.with_stale)
            return _points((at // step, at, last.get(at, at), each) for _, at, each in found)
        query = (
            "SELECT min(hour), max(last_time), CAST(sum(numbers) AS BIGINT),"
            f" sum(total) / sum(numbers), min(low), max(high) {_IN_HOURS} AND numbers > 0"
            f" GROUP BY (hour - ({first // step * step})) / {step} ORDER BY 1"
        )
        return [Point(*row) for row in self.db.rows(query, self.line, first, end)]

    def _with_figures(self) -> dict[int, int]:
        query = "SELECT id FROM series_info WHERE coalesce(line, id) = ? AND has_figures + 0 = 1"
        return {id: self.line for (id,) in self.db.rows(query, self.line)}

    def _hours(self) -> tuple[int, int]:
        return math.floor(self.since / HOUR) * HOUR, math.ceil(self.until)


def _points(parts: Iterable[tuple[float, float, float, Figures]]) -> list[Point]:
    """Each part is its step, its first and last time, and its figures."""
    steps: dict[float, tuple[float, float, Figures]] = {}
    for at, first, last, figures in parts:
        if held := steps.get(at):
            first, last, figures = min(first, held[0]), max(last, held[1]), figures.plus(held[2])
        steps[at] = first, last, figures
    points = []
    for _, (first, last, figures) in sorted(steps.items()):
        mean = figures.low if figures.numbers == 1 else figures.mean()
        if mean is not None:
            points.append(Point(first, last, figures.numbers, mean, figures.low, figures.high))
    return points


def first_time(db: Database, series_id: int) -> float:
    """Where retention has removed the first reading, the start of its hour."""
    hour = db.value("SELECT min(hour) FROM hourly WHERE series_id = ? AND readings > 0", series_id)
    time = db.value("SELECT min(time) FROM reading WHERE state = 1 AND series_id = ?", series_id)
    return float(time if hour is None or (time is not None and time < hour + HOUR) else hour)
