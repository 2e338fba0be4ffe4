"""One series' readings over a range of time, with those of the series that it continues."""

import math
from typing import NamedTuple

from ....store import Database, Row
from ....store.rollups import LARGEST
from ..city.series import Series
from . import axes, times
from .charts import Line, Point, split_at_gaps
from .times import HOUR, Range

RAW_READINGS = 200  # for each point of a chart; a range with more is drawn from hourly roll-ups
RAW_SECONDS = 3 * HOUR  # unless it is this short
_IN_RANGE = "FROM line_reading WHERE line = ? AND time >= ? AND time < ?"
_IN_HOURS = "FROM line_hourly WHERE line = ? AND hour >= ? AND hour < ?"


class History(NamedTuple):
    lines: list[Line]
    step: int  # the seconds that one point sums up; 0 where each is a reading
    by_hour: bool  # it covers every hour that the range touches
    values: int
    mean: float
    low: float
    high: float


def whole_range(db: Database, series: Series, now: float) -> Range:
    """From its first reading to its last, with a margin. Those in the future are left out."""
    first = last = now
    parts = [part for part in (series, *series.earlier) if part.last_time is not None]
    if parts:
        first = min(_first_time(db, part) for part in parts)
        last = max(part.last_time or 0 for part in parts)
    margin = (last - first) / 100 or 60
    end = max(min(last + margin, now), last)
    return Range(math.floor(first - margin), math.floor(end) + 1, "all")


def usual_range(series: Series, whole: Range, now: float) -> Range:
    """The last day, or as much more as it takes to show a dozen readings."""
    if series.last_time is None:
        return whole if series.earlier else times.latest("24h", now)
    for last in ("24h", "7d", "30d"):
        span = times.latest(last, now)
        if span.since < series.last_time - 12 * (series.cadence or 0):
            return span if whole.seconds > span.seconds / 2 else whole
    return whole


def read(db: Database, series: Series, span: Range, points: int) -> History | None:
    """In about as many `points` at most, each of which keeps its lowest and highest value."""
    hours = math.floor(span.since / HOUR) * HOUR, math.ceil(span.until)
    touched, inside = db.rows(
        "SELECT sum(readings), sum(CASE WHEN hour >= ? AND hour <= ? THEN numbers ELSE 0 END)"
        f" {_IN_HOURS}",
        *(span.since, span.until - HOUR, series.id, *hours),
    )[0]
    if not touched:
        return None
    step, runs = axes.step_for(span.seconds, points), None
    if touched <= RAW_READINGS * points or span.seconds <= RAW_SECONDS:
        step, runs = _from_readings(db, series, span, step, points)
    by_hour = runs is None or sum(p.values for run in runs for p in run) < inside  # some expired
    if runs is None or by_hour:
        step = max(axes.step_for(span.seconds, points), HOUR)
        runs = [_from_hours(db, series, hours, step)]
    if not (every := [point for run in runs for point in run]):
        return None
    values = sum(point.values for point in every)
    return History(
        [line for run in runs for line in split_at_gaps(run, series.cadence, step)],
        *(step, by_hour, values, sum(point.mean * point.values for point in every) / values),
        *(min(point.low for point in every), max(point.high for point in every)),
    )


def some_readings(
    db: Database, series: Series, span: Range, after: Row | None, most: int, *, newest_first: bool
) -> list[Row]:
    """Each is a time and an id. `after` is the last of the call before."""
    order, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
    time, id = after or ((span.until, 0) if newest_first else (span.since, 0))
    ends = (span.since, min(time, span.until)) if newest_first else (time, span.until)
    query = (
        "SELECT time, id FROM line_reading WHERE series_id = ? AND time BETWEEN ? AND ?"
        f" AND time != ? AND (time != ? OR id {beyond} ?) ORDER BY time {order}, id {order} LIMIT ?"
    )
    parts = series, *series.earlier
    rows = [row for p in parts for row in db.rows(query, p.id, *ends, span.until, time, id, most)]
    return sorted(rows, reverse=newest_first)[:most]


def _from_readings(
    db: Database, series: Series, span: Range, step: int, points: int
) -> tuple[int, list[list[Point]]]:
    """The step, and runs of points. A reading with no value ends a run."""
    values = series.id, span.since, span.until
    rows = db.rows(f"SELECT time, value {_IN_RANGE} LIMIT {points + 1}", *values)
    if len(rows) <= points:
        runs: list[list[Point]] = [[]]
        for time, value in sorted(rows, key=lambda row: (row[0], row[1] or 0)):
            if value is None or abs(value) >= LARGEST:
                runs.append([])
            else:
                runs[-1].append(Point.single(time, value))
        return 0, runs
    origin = span.since // step * step  # so that a refresh leaves the steps where they were
    rows = db.rows(
        f"SELECT min(time), max(time), count(*), avg(value), min(value), max(value) {_IN_RANGE}"
        f" AND abs(value) < {LARGEST}"
        f" GROUP BY CAST({db.dialect.floor}((time - {origin!r}) / {step}) AS BIGINT) ORDER BY 1",
        *values,
    )
    return step, [[Point(*row) for row in rows]]


def _from_hours(db: Database, series: Series, hours: tuple[int, int], step: int) -> list[Point]:
    rows = db.rows(
        "SELECT min(hour), max(last_time), CAST(sum(numbers) AS BIGINT), sum(total) / sum(numbers),"
        f" min(low), max(high) {_IN_HOURS} AND numbers > 0"
        f" GROUP BY (hour - ({hours[0] // step * step})) / {step} ORDER BY 1",
        *(series.id, *hours),
    )
    return [Point(*row) for row in rows]


def _first_time(db: Database, part: Series) -> float:
    """Where retention has removed the first reading, the start of its hour."""
    hour = db.value("SELECT min(hour) FROM hourly WHERE series_id = ? AND readings > 0", part.id)
    time = db.value("SELECT min(time) FROM reading WHERE state = 1 AND series_id = ?", part.id)
    return float(time if hour is None or (time is not None and time < hour + HOUR) else hour)
