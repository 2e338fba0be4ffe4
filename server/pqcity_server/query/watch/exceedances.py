"""Holds lines to their `[[limit]]` sections.

Each look works a line's year out afresh from the roll-ups, so late readings, corrections,
calibrations and marks need no rule of their own. Only the exceedances of the last days become
troubles. Older ones, as from a backfill, are only counted.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import groupby, islice
from typing import NamedTuple

from pqcity_core.zones import zone_named

from ...config import ServerConfig
from ...store import Database
from ...store.retention import DAY
from ...store.rollups import HOUR
from .. import limits as sections
from .. import means, troubles
from .. import series as catalogue
from ..exceedances import LATE_SECONDS, LEAD, LineMeans, Period, Standing
from ..kinds import OF_MEANS
from ..limits import Limit
from ..series import Series
from ..times import day_around, local_time, start_of_year
from ..troubles import Trouble
from .book import Book
from .limits import NEWS_SECONDS
from .series import trouble_of

TROUBLES = f"kind IN {OF_MEANS}"
RECENT_SECONDS = 7 * DAY
LINES = 50  # a look, of those that are urgent, and again of the others
_NO_LONGER = "After late readings or corrections, the mean that passed its limit no longer does."


class Exceedances:
    """A line is urgent if it has a trouble or a number beyond a limit, and its last two days have
    changed. The others take turns, and are passed over while their year's sums stay the same."""

    def __init__(self) -> None:
        self._recent: dict[int, object] = {}  # of each line, as they were when it was judged
        self._yearly: dict[int, object] = {}
        self._last_turn = 0  # the id of the line that had it

    def look(self, db: Database, book: Book, settings: ServerConfig, now: float) -> bool:
        """Whether further lines are urgent."""
        zone, revoked = zone_named(settings.zone), _revoked(db)
        every = catalogue.lines(db) if settings.limit or book.open else []
        lines = {s.id: s for s in every if not s.retired and s.node not in revoked}
        limits = {
            k: v for k, v in sections.of_lines(db, settings.limit, every).items() if k in lines
        }
        _follow_sections(book, lines, limits, now)
        hour, troubled = int(now // HOUR) * HOUR, {each.series_id for each in book.open.values()}

        def stamps(ids: Sequence[int], since: float) -> dict[int, tuple[means.Figures, object]]:
            parts = [part for id in ids for part in lines[id].part_ids()]
            sums = means.between(db, parts, since // HOUR * HOUR, hour) if parts else {}
            moment = zone, hour, now - hour >= LATE_SECONDS
            return {id: (sums.get(id, means.Figures()), (limits[id], moment)) for id in ids}

        recent = stamps(list(limits), hour - 2 * DAY)
        urgent = [
            id
            for id, stamp in recent.items()
            if stamp != self._recent.get(id) and (id in troubled or _is_near(stamp[0], limits[id]))
        ]
        turns = sorted(limits, key=lambda id: (id <= self._last_turn, id))[:LINES]
        since = _first_moment(zone, now)
        yearly = stamps([*urgent[:LINES], *turns], since - LEAD)
        catalogue.fill_first_hours(db, (lines[id] for id in yearly))
        for id, stamp in yearly.items():
            if id in urgent or stamp != self._yearly.get(id):
                _Line(db, book, lines[id], since, zone, now).judge(limits[id])
                self._recent[id], self._yearly[id] = recent[id], stamp
        self._last_turn = turns[-1] if turns else 0
        return len(urgent) > LINES


def afresh(
    db: Database, lines: Iterable[tuple[Series, list[Limit]]], zone: tzinfo, now: float
) -> list[Trouble]:
    """The troubles that hold for these lines, by just the rows that `db` shows. None is stored."""
    book, lines = Book(db, "1 = 0"), list(lines)
    catalogue.fill_first_hours(db, (line for line, _ in lines))
    for line, limits in lines:
        _Line(db, book, line, _first_moment(zone, now), zone, now).judge(limits)
    return list(book.open.values())


def _first_moment(zone: tzinfo, now: float) -> float:
    """A recent exceedance gives its year's count, which early in January is last year's."""
    return start_of_year(local_time(now - RECENT_SECONDS, zone).year, zone)


def _revoked(db: Database) -> set[str]:
    return {name for (name,) in db.rows("SELECT name FROM node WHERE revoked IS NOT NULL")}


def _is_near(figures: means.Figures, limits: Iterable[Limit]) -> bool:
    extremes = (figures.low, figures.high) if figures.numbers else ()
    return any(each.is_passed_by(number) for each in limits for number in extremes)


def _follow_sections(
    book: Book, lines: dict[int, Series], limits: dict[int, list[Limit]], now: float
) -> None:
    """Finds the limits in other units, and ends the troubles of those that are gone."""
    wanted = set[tuple[int | None, str]]()
    for id, own in limits.items():
        wanted |= {(id, each.subject) for each in own}
        for misfit in islice(filter(None, (each.misfit for each in own)), 1):
            book.hold(trouble_of(lines[id], "unit", misfit, now))
    for key, held in list(book.open.items()):
        if (held.series_id, held.subject) not in wanted:
            book.end(key, now, held.usual_outcome if held.series_id in lines else None)


class _Run(NamedTuple):
    """Periods beyond a limit, one after another. Those that do not count do not break it."""

    first: Period
    last: Period
    within: Period | None  # that ended it

    def overlaps(self, trouble: Trouble) -> bool:
        return self.first.end <= (trouble.measured or 0) and trouble.since <= self.last.end


def _runs(periods: Iterable[Period], limit: Limit) -> Iterator[_Run]:
    beyond: list[Period] = []
    for passes, some in groupby(periods, lambda each: limit.is_passed_by(each.mean)):
        if passes:
            beyond = list(some)
        elif beyond:
            yield _Run(beyond[0], beyond[-1], next(some))
            beyond = []
    if beyond:
        yield _Run(beyond[0], beyond[-1], None)


class _Line:
    """The troubles of one line. That of an exceedance begins when its first period ends, and
    `measured` is the end of its last."""

    def __init__(
        self, db: Database, book: Book, line: Series, since: float, zone: tzinfo, now: float
    ) -> None:
        self._book, self._line, self._zone, self._now = book, line, zone, now
        own = "kind = 'exceedance' AND node = ? AND series_id = ?"
        self._since = now - RECENT_SECONDS  # or earlier, to see the mean of an open trouble
        for each in troubles.select(db, f"{own} AND ended IS NULL", line.node, line.id):
            self._since = min(self._since, (each.measured or now) - 1)
        self._past = troubles.select(db, f"{own} AND ended > ?", line.node, line.id, self._since)
        first = start_of_year(local_time(min(self._since, since), zone).year, zone)
        self._means = LineMeans(db, line, first, now, zone)
        self._until = self._means.closed_until(now) // 900 * 900  # no period ends in between
        self._standings: dict[tuple[str, int], Standing] = {}

    def judge(self, limits: Iterable[Limit]) -> None:
        for limit in (each for each in limits if not each.misfit):
            self._judge_year(limit)
            if limit.mean != "year":
                self._judge_periods(limit)

    def _standing(self, limit: Limit, end: float) -> Standing:
        """In the year of the periods that end then."""
        if (key := (limit.name, year := self._means.year_before(end))) not in self._standings:
            self._standings[key] = self._means.standing(limit, year, self._until)
        return self._standings[key]

    def _judge_year(self, limit: Limit) -> None:
        standing = self._standing(limit, self._until // HOUR * HOUR)
        what = f"{limit.mean_words} {limit.way} {limit.amount()}"
        trouble = self._trouble(
            "breach", limit, f"Its limit is breached ({what}): {standing.words}.", self._now
        )
        if standing.is_breached:
            self._book.hold(trouble)
        else:
            outcome = f"Its limit is not breached ({what}): {standing.words}."
            self._book.end(trouble.key, self._now, outcome)

    def _judge_periods(self, limit: Limit) -> None:
        book, key = self._book, self._trouble("exceedance", limit, "", 0).key
        held = book.open.get(key)
        if held and (held.measured or 0) > self._until:  # the server's clock has gone back
            return
        runs = list(_runs(self._means.counted(limit, self._since, self._until), limit))
        own = next((each for each in reversed(runs) if held and each.overlaps(held)), None)
        if not own:
            book.end(key, self._now, _NO_LONGER)
        past = [each for each in self._past if each.key == key] + ([held] if held else [])
        for run in runs:
            if run is not own and run.within and any(map(run.overlaps, past)):
                continue
            trouble, within = self._of_run(limit, run), run.within
            if within and run is not own:
                trouble.ended, trouble.outcome = within.end, self._outcome(limit, within)
                book.add_past(trouble)
                continue
            book.hold(trouble)
            if within:
                book.end(key, within.end, self._outcome(limit, within))

    def _of_run(self, limit: Limit, run: _Run) -> Trouble:
        last, standing = run.last, self._standing(limit, run.last.end)
        reach = day_around(last.end - 1, self._zone)[1] if limit.mean == "8h" else last.end
        so_far = standing._replace(exceedances=[p for p in standing.exceedances if p.end <= reach])
        cause = f"{self._mean_words(limit, last)}, {limit.way} its limit of {limit.amount()}."
        trouble = self._trouble(
            "exceedance", limit, f"{cause} That makes {so_far.words}.", run.first.end
        )
        trouble.measured, trouble.value = last.end, last.mean
        trouble.alarm = int(self._now - last.end < NEWS_SECONDS + last.end - last.start)
        return trouble

    def _outcome(self, limit: Limit, period: Period) -> str:
        return f"{self._mean_words(limit, period)}, back within its limit of {limit.amount()}."

    def _mean_words(self, limit: Limit, period: Period) -> str:
        start = local_time(period.start, self._zone)
        when = f"on {start:%Y-%m-%d}" if limit.mean == "day" else f"from {start:%Y-%m-%d %H:%M}"
        return f"Its {limit.mean_words} {when} was {limit.amount(period.mean)}"

    def _trouble(self, kind: str, limit: Limit, cause: str, since: float) -> Trouble:
        return trouble_of(self._line, kind, cause, since, subject=limit.name)
