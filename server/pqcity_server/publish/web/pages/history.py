"""One series' readings over a range of time, with those of the series that it continues."""

import math
from typing import NamedTuple

from ....query import paging, readings
from ....query.conditions import of_lines
from ....query.history import LineHistory, first_time
from ....query.readings import Reading
from ....query.series import Series
from ....store import Database, Row
from . import times
from .charts import Line, split_at_gaps
from .times import HOUR, Range

RAW_READINGS = 200  # for each point of a chart; a range with more is drawn from hourly roll-ups
RAW_SECONDS = 3 * HOUR  # unless it is this short


class History(NamedTuple):
    lines: list[Line]
    step: int  # the seconds that one point sums up; 0 where each is a reading
    by_hour: bool  # it covers every hour that the range touches


def whole_range(db: Database, series: Series, now: float) -> Range:
    """From its first reading to its last, with a margin. Those in the future are left out."""
    first = last = now
    parts = [part for part in (series, *series.earlier) if part.last_time is not None]
    if parts:
        first = min(first_time(db, part.id) for part in parts)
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


def read(
    db: Database,
    series: Series,
    span: Range,
    points: int,
    among: int = 1,
    *,
    with_stale: bool = False,
) -> History | None:
    """In about as many `points` at most, each of which keeps its lowest and highest value. A chart
    of several series shares the readings that it may read `among` them."""
    stored = LineHistory(db, series.id, span.since, span.until, with_stale)
    touched, inside = stored.size()
    if not touched:
        return None
    step, runs = 0, None
    if touched * among <= RAW_READINGS * points or span.seconds <= RAW_SECONDS:
        runs = stored.runs(points)
        if runs is None:
            runs = [stored.from_readings(step := times.step_for(span.seconds, points))]
    by_hour = runs is None or sum(p.values for run in runs for p in run) < inside  # some expired
    if runs is None or by_hour:
        step = max(times.step_for(span.seconds, points), HOUR)
        runs = [stored.from_hours(step)]
    lines = [line for run in runs for line in split_at_gaps(run, series.cadence, step)]
    return History(lines, step, by_hour) if lines else None


def newest(
    db: Database, series: Series, span: Range, most: int, before: Row | None = None
) -> list[Reading]:
    """`before` is the time and id of the last one on the page before."""
    where = of_lines(db, series.part_ids(), span.since, span.until)
    return list(readings.load(db, [*paging.page(db, where, paging.NEWEST_FIRST, most, before)]))
