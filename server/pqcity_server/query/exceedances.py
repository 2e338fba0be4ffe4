"""The means of the periods that limits speak of, and how often they passed a limit in a year.

Exceedances are counted as in the EU's air quality directive. A running 8-hour mean ends with each
hour and belongs to the day on which it ends, and a day counts once, however many of them pass.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import tzinfo
from functools import reduce
from typing import NamedTuple

from ..config.limits import Averaging
from ..store import Database
from ..store.rollups import HOUR
from . import means
from .coverage import LineWaits
from .limits import Limit
from .means import Figures
from .series import Series
from .times import day_around, days_between, local_time, start_of_year

RUNNING = 8 * HOUR
LEAD = 26 * HOUR  # no hour or day that ends in a range starts longer before it
LATE_SECONDS = 900  # for which a period that is over waits for its last readings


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
            return f"{limit.times(len(self.exceedances))} in {self.year}{allowed}"
        if not annual:
            return f"no mean in {self.year}"
        covered = f"over {math.floor(round(annual.coverage * 100, 6))}% of {self.year}"
        short = f", and it counts from {limit.coverage * 100:g}%" * (not counts(annual, limit))
        return f"{limit.amount(annual.mean)} {covered}{short}"


def counts(period: Period, limit: Limit) -> bool:
    return round(period.coverage, 9) >= limit.coverage


class LineMeans:
    """Of one line's periods that end after `since`, and are over by `until`."""

    def __init__(
        self, db: Database, line: Series, since: float, until: float, zone: tzinfo
    ) -> None:
        self._db, self._line, self._zone, self._until = db, line, zone, until
        first = math.floor((since - LEAD) / HOUR) * HOUR
        self._figures = means.by_hour(db, line.part_ids(), first, math.ceil(until))
        self._hours = sorted(self._figures)
        self._waits = LineWaits(db, line.part_ids(), first, math.ceil(until))

    def closed_until(self, now: float) -> float:
        """Periods that end by then are over, and no more of their readings are due."""
        return min(self._until, now, max(now - LATE_SECONDS, self._waits.next_due(now)))

    def figures(self, start: float, end: float) -> Figures:
        if start % HOUR or end % HOUR:
            cut = means.between(self._db, self._line.part_ids(), start, end)
            return cut.get(self._line.id, Figures())
        hours = self._hours[bisect_left(self._hours, start) : bisect_left(self._hours, end)]
        return reduce(Figures.plus, [self._figures[hour] for hour in hours] or [Figures()])

    def period(self, start: int, end: int) -> Period | None:
        """None if it has no mean."""
        if (mean := (figures := self.figures(start, end)).mean()) is None:
            return None
        coverage = figures.coverage(end - start, self._waits.during(start, end))
        return Period(start, end, mean, coverage or 0)

    def covered_seconds(self, since: float, until: float) -> float:
        """Day by day, so that it stays right when a sensor is set to report more often."""
        days = (self.period(*day) for day in days_between(since, until, self._zone))
        return sum(day.coverage * (day.end - day.start) for day in days if day)

    def counted(self, limit: Limit, since: float, until: float) -> Iterator[Period]:
        """Those that end in the range and have their coverage, in order. Not for a year."""
        return self._counted(limit, self._hours, since, until)

    def standing(self, limit: Limit, year: int, until: float) -> Standing:
        """Up to that time. A year's mean counts as soon as it has its coverage."""
        start, end = start_of_year(year, self._zone), start_of_year(year + 1, self._zone)
        if limit.misfit:
            return Standing(limit, year, [])
        if limit.mean == "year":
            annual = self._annual(start, end, until)
            passes = annual and counts(annual, limit) and limit.is_passed_by(annual.mean)
            return Standing(limit, year, [annual] if annual and passes else [], annual)
        # A mean can pass only if one of its numbers does.
        suspects = [
            hour
            for hour, figures in self._figures.items()
            if limit.is_passed_by(figures.high if limit.side == "high" else figures.low)
        ]
        counted = self._counted(limit, suspects, start, min(end, until))
        passed = [each for each in counted if limit.is_passed_by(each.mean)]
        return Standing(limit, year, self._worst_of_days(passed, limit))

    def year_before(self, moment: float) -> int:
        """That of the periods that end at this moment."""
        return local_time(moment - 1, self._zone).year

    def _annual(self, start: int, end: int, until: float) -> Period | None:
        reach = end if until >= end else max(math.floor(until / HOUR) * HOUR, start)
        if (mean := self.figures(start, reach).mean()) is None:
            return None
        return Period(start, end, mean, self.covered_seconds(start, reach) / (end - start))

    def _counted(
        self, limit: Limit, hours: Iterable[int], since: float, until: float
    ) -> Iterator[Period]:
        near = (hour for hour in hours if since - LEAD <= hour < until)
        for start, end in sorted(set(self._holding(limit.mean, near))):
            period = self.period(start, end) if since < end <= until else None
            if period and counts(period, limit):
                yield period

    def _holding(self, mean: Averaging, hours: Iterable[int]) -> Iterator[tuple[int, int]]:
        """The start and end of each period that has a part in one of these hours."""
        day = 0, 0
        for hour in hours:
            if mean == "day":
                for moment in hour, hour + HOUR - 1:
                    if not day[0] <= moment < day[1]:
                        yield (day := day_around(moment, self._zone))
            else:
                length = RUNNING if mean == "8h" else HOUR
                yield from ((at - length, at) for at in range(hour + length, hour, -HOUR))

    def _worst_of_days(self, passed: list[Period], limit: Limit) -> list[Period]:
        if limit.mean != "8h":
            return passed
        worst: dict[tuple[int, int], Period] = {}
        for each in passed:
            held = worst.setdefault(day := day_around(each.end - 1, self._zone), each)
            if abs(each.mean - limit.value) > abs(held.mean - limit.value):
                worst[day] = each
        return list(worst.values())


def of_year(
    db: Database, line: Series, limits: Iterable[Limit], year: int, zone: tzinfo, now: float
) -> list[Standing]:
    end = min(start_of_year(year + 1, zone), now)
    stored = LineMeans(db, line, start_of_year(year, zone), end, zone)
    return [stored.standing(each, year, stored.closed_until(now)) for each in limits]
