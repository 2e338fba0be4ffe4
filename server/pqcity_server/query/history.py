"""One line's values over time, in as few points as a chart needs."""

import math
from typing import NamedTuple

from ..store import Database
from ..store.rollups import HOUR, LARGEST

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
        query = (
            "SELECT min(hour), max(last_time), CAST(sum(numbers) AS BIGINT),"
            f" sum(total) / sum(numbers), min(low), max(high) {_IN_HOURS} AND numbers > 0"
            f" GROUP BY (hour - ({first // step * step})) / {step} ORDER BY 1"
        )
        return [Point(*row) for row in self.db.rows(query, self.line, first, end)]

    def _hours(self) -> tuple[int, int]:
        return math.floor(self.since / HOUR) * HOUR, math.ceil(self.until)


def first_time(db: Database, series_id: int) -> float:
    """Where retention has removed the first reading, the start of its hour."""
    hour = db.value("SELECT min(hour) FROM hourly WHERE series_id = ? AND readings > 0", series_id)
    time = db.value("SELECT min(time) FROM reading WHERE state = 1 AND series_id = ?", series_id)
    return float(time if hour is None or (time is not None and time < hour + HOUR) else hour)
