"""What a report says of each line over a range."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.zones import zone_named

from ..config import ServerConfig
from ..config.selection import Selection
from ..store import Database
from ..store.retention import DAY
from ..store.rollups import HOUR
from . import extremes, limits, means, overlays, series
from .exceedances import LineMeans, Period, Standing
from .extremes import Extreme
from .limits import Limit
from .means import Figures
from .namesakes import tell_apart
from .overlays import Calibration, Marked
from .search import alphabetical
from .series import Series
from .times import BadTime, days_between, local_time, start_of_year

MOST_LINES, MOST_LINE_DAYS = 5_000, 1_000_000  # the second fits in one sheet
FIRST_TIME = -2_177_452_800  # 1901, before which a workbook has no dates


class Day(NamedTuple):
    start: int
    figures: Figures
    coverage: float | None


class Count(NamedTuple):
    """A limit in one calendar year, from its start to the end of the range."""

    standing: Standing
    within: list[Period]  # those of its exceedances that end in the range


class Summary(NamedTuple):
    line: Series
    figures: Figures
    availability: float | None  # the share of the range that has valid numbers, if that is known
    lowest: Extreme | None
    highest: Extreme | None
    days: list[Day]
    counts: list[Count]
    calibrations: list[Calibration]
    marks: list[Marked]

    def notes(self) -> Iterator[str]:
        """What went into the mean."""
        yield from {"energy": ["by energy"], "vector": ["as vectors"]}.get(self.figures.kind, [])
        yield from ["calibrated"] * bool(self.calibrations and self.figures.numbers)
        yield from overlays.notes(self.figures, ())


class Report(NamedTuple):
    selection: Selection
    since: float
    until: float  # left out, and no later than `made`
    zone: tzinfo
    made: float
    summaries: list[Summary]

    @property
    def title(self) -> str:
        start, end = (local_time(each, self.zone) for each in (self.since, self.until))
        if {f"{each:%d %T}" for each in (start, end)} == {"01 00:00:00"} and (
            self.until - self.since < 32 * DAY
        ):
            return f"{start:%B %Y}"
        return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"


def make(
    db: Database,
    settings: ServerConfig,
    selection: Selection,
    now: float,
    most_lines: int | None = None,
) -> Report:
    """The selection needs a `since`. A line with no number in the range is left out if it is
    retired, or began later."""
    since, until = selection.since, now if selection.until is None else min(selection.until, now)
    if since is None or not FIRST_TIME < since < until:
        raise BadTime("A report needs a range that starts in the past, and after 1900.")
    zone, lines = zone_named(settings.zone), series.lines(db, series.chosen_ids(db, selection))
    most_lines = most_lines or MOST_LINES
    if len(lines) > most_lines or max(len(lines), 10) * (until - since) / DAY > MOST_LINE_DAYS:
        raise PqcityError(
            f"A report holds up to {most_lines:,} series, and {MOST_LINE_DAYS:,} of their days. "
            "Choose a district, some nodes or a shorter range."
        )
    by_line, report = (
        limits.of_lines(db, settings.limit),
        Report(selection, since, until, zone, now, []),
    )
    series.fill_first_hours(db, lines)
    calibrated = overlays.calibrations(db, lines, since, until)
    tell_apart(lines)
    lines.sort(key=lambda each: (alphabetical(each.title()), each.node, each.id))
    for line in lines:
        summary = _summary(db, report, line, by_line.get(line.id, []), calibrated[line.id])
        began = min(part.first_hour or since for part in line.parts())
        if summary.figures.numbers or not (line.retired or began >= until):
            report.summaries.append(summary)
    return report


def _summary(
    db: Database, report: Report, line: Series, own: list[Limit], calibrations: list[Calibration]
) -> Summary:
    since, until, zone = report.since, report.until, report.zone
    years = range(local_time(since, zone).year, local_time(max(until - 1, since), zone).year + 1)
    stored = LineMeans(db, line, start_of_year(years[0], zone) if own else since, until, zone)
    days, covered = list[Day](), 0.0
    for start, end in days_between(since, until, zone):
        days.append(day := Day(start, *stored.mean(start, end)))
        covered += (day.coverage or 0) * (end - start)
    figures = means.between(db, line.part_ids(), since, until).get(line.id, Figures())
    closed = stored.closed_until(report.made)
    standings = (stored.standing(limit, year, closed) for limit in own for year in years)
    hours = dict(stored.hours(since // HOUR * HOUR, until))
    lowest, highest = extremes.of(db, line, figures, since, until, hours)
    return Summary(
        line,
        figures,
        min(covered / (until - since), 1) if covered or not figures.numbers else None,
        lowest,
        highest,
        days,
        [Count(each, [p for p in each.exceedances if p.end > since]) for each in standings],
        calibrations,
        overlays.marked(db, line.parts(), since, until),
    )
