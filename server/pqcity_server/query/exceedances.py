"""The means of the periods that limits speak of, and how often they passed a limit in a year.

Exceedances are counted as in the EU's air quality directive. A running 8-hour mean ends with each
hour and belongs to the day on which it ends, and a day counts once, however many of them pass.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date, tzinfo
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from ..config.limits import Averaging
from ..store import Database
from ..store.rollups import HOUR
from ..store.sums import added, running_means
from . import means
from .coverage import LineWaits
from .limits import Limit
from .means import Figures, Mean
from .series import Series
from .times import day_around, days_between, local_time, start_of_year

_HOURS = {"1h": 1, "8h": 8}
LEAD = 26 * HOUR  # no hour or day that ends in a range starts longer before it
LATE_SECONDS = 900  # for which a period that is over waits for its last readings
Ends = tuple[int, int]  # a period's start and end


class Period(NamedTuple):
    start: int
    end: int
    mean: float
    coverage: float  # 0 if it is not known


class Standing(NamedTuple):
    """How a line stands with one limit in one calendar year, as far as that has come."""

    limit: Limit
    year: int
    exceedances: list[Period]  # of a running mean, each day's worst
    annual: Period | None = None  # for a limit on the annual mean, even if it does not count
    counted_from: date | None = None  # if the line, as the asker sees it, began after the year did

    @property
    def is_breached(self) -> bool:
        """Whether there are more than it allows. Without `allowed`, only a year's mean can say."""
        allowed = 0 if self.limit.mean == "year" else self.limit.allowed
        return allowed is not None and len(self.exceedances) > allowed

    @property
    def words(self) -> str:
        limit, annual = self.limit, self.annual
        if limit.misfit:
            return limit.misfit
        if limit.mean != "year":
            allowed = "" if limit.allowed is None else f", of {limit.allowed:,} allowed"
            since = f", counted from {self.counted_from}" if self.counted_from else ""
            return f"{limit.times(len(self.exceedances))} in {self.year}{allowed}{since}"
        if not annual:
            return f"no mean in {self.year}"
        covered = f"over {math.floor(round(annual.coverage * 100, 6))}% of {self.year}"
        short = f", and it counts from {limit.coverage * 100:g}%" * (not counts(annual, limit))
        return f"{limit.amount(annual.mean)} {covered}{short}"


def counts(period: Period, limit: Limit) -> bool:
    return round(period.coverage, 9) >= limit.coverage


class LineMeans:
    """Of one line's periods that end after `since`, and are over by `until`. For a
    `standing`, the line needs `series.fill_first_hours`."""

    def __init__(
        self, db: Database, line: Series, since: float, until: float, zone: tzinfo
    ) -> None:
        self._db, self._line, self._zone, self._until = db, line, zone, until
        first = math.floor((since - LEAD) / HOUR) * HOUR
        self._figures = means.by_hour(db, line.part_ids(), first, math.ceil(until))
        self._hours = sorted(self._figures)
        self._known: dict[Ends, Mean] = {}
        self._waits = LineWaits(db, line.part_ids(), first, math.ceil(until))

    def closed_until(self, now: float) -> float:
        """Periods that end by then are over, and no more of their readings are due."""
        return min(self._until, now, max(now - LATE_SECONDS, self._waits.next_due(now)))

    def hours(self, since: float, until: float) -> list[tuple[int, Figures]]:
        """Those that start in the range and have a number."""
        first, end = bisect_left(self._hours, since), bisect_left(self._hours, until)
        return [(hour, self._figures[hour]) for hour in self._hours[first:end]]

    def figures(self, start: float, end: float) -> Figures:
        if start % HOUR or end % HOUR:
            cut = means.between(self._db, self._line.part_ids(), start, end)
            return cut.get(self._line.id, Figures())
        return added([each for _, each in self.hours(start, end)])

    def mean(self, start: int, end: int) -> Mean:
        if (start, end) not in self._known:
            figures = self.figures(start, end)
            wait = self._waits.during(start, end) if figures.numbers else None
            self._known[start, end] = Mean(figures, figures.coverage(end - start, wait))
        return self._known[start, end]

    def period(self, start: int, end: int) -> Period | None:
        """None if it has no mean."""
        figures, coverage = self.mean(start, end)
        return None if (mean := figures.mean()) is None else Period(start, end, mean, coverage or 0)

    def counted(self, limit: Limit, since: float, until: float) -> Iterator[Period]:
        """Those that end in the range and have their coverage, in order. Not for a year."""
        periods = (self.period(*each) for each in _periods(limit.mean, since, until, self._zone))
        return (each for each in periods if each and counts(each, limit))

    def standing(self, limit: Limit, year: int, until: float) -> Standing:
        """Up to that time. A year's mean counts as soon as it has its coverage."""
        start, end = start_of_year(year, self._zone), start_of_year(year + 1, self._zone)
        if limit.misfit:
            return Standing(limit, year, [])
        if limit.mean == "year":
            annual = self._annual(start, end, until)
            passes = annual and counts(annual, limit) and limit.is_passed_by(annual.mean)
            return Standing(limit, year, [annual] if annual and passes else [], annual)
        passed: list[Period] = []
        for alike in self._beyond(limit, start, min(end, until)):
            periods = (self.period(*each) for each in alike)
            passed += islice((each for each in periods if each and counts(each, limit)), 1)
        began = self._line.began() or start
        since = local_time(began, self._zone).date() if start < began < end else None
        return Standing(limit, year, passed, counted_from=since)

    def year_before(self, moment: float) -> int:
        """That of the periods that end at this moment."""
        return local_time(moment - 1, self._zone).year

    def _annual(self, start: int, end: int, until: float) -> Period | None:
        """Each day weighs as much as it is covered, so that setting a sensor to report more often
        gives its season no more say."""
        whole, seconds = Figures(), 0.0
        for first, last in days_between(start, min(end, int(until // HOUR) * HOUR), self._zone):
            figures, coverage = self.mean(first, last)
            if coverage:
                whole = whole.plus(figures.weighing(covered := coverage * (last - first)))
                seconds += covered
        mean = whole.mean()
        return None if mean is None else Period(start, end, mean, seconds / (end - start))

    def _beyond(self, limit: Limit, since: int, until: float) -> Iterator[list[Ends]]:
        """The periods whose means pass, whatever their coverage. Those that count as one
        exceedance come together, the worst first."""
        periods, sign = (
            _periods(limit.mean, since, until, self._zone),
            1 if limit.side == "high" else -1,
        )
        if limit.mean == "day":
            each_mean = [self.mean(*ends).figures.mean() for ends in periods]
        else:
            hours = range(periods[0][0], periods[-1][1], HOUR) if periods else ()
            each_mean = running_means([*map(self._figures.get, hours)], _HOURS[limit.mean])
        found = [
            (-sign * mean, ends)
            for mean, ends in zip(each_mean, periods, strict=True)
            if mean is not None and sign * mean > sign * limit.value and limit.is_passed_by(mean)
        ]
        if limit.mean != "8h":
            yield from ([ends] for _, ends in found)
            return
        midnights = [end for _, end in _periods("day", since, until + LEAD, self._zone)]
        for _, alike in groupby(found, lambda each: bisect_left(midnights, each[1][1])):
            yield [ends for _, ends in sorted(alike)]


@lru_cache(8)
def _periods(mean: Averaging, since: float, until: float, zone: tzinfo) -> list[Ends]:
    """All that end after `since` and by `until`, in order. Most lines ask for the same."""
    if mean == "day":
        return list(days_between(day_around(since, zone)[0], day_around(until, zone)[0], zone))
    length, first = _HOURS[mean] * HOUR, int(since // HOUR + 1) * HOUR
    return [(end - length, end) for end in range(first, math.floor(until) + 1, HOUR)]


def of_year(
    db: Database, line: Series, limits: Iterable[Limit], year: int, zone: tzinfo, now: float
) -> list[Standing]:
    end = min(start_of_year(year + 1, zone), now)
    stored = LineMeans(db, line, start_of_year(year, zone), end, zone)
    return [stored.standing(each, year, stored.closed_until(now)) for each in limits]
