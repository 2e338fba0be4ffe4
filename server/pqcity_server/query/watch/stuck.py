"""Which series are stuck on one value, where they used to vary. It goes by the raw hourly sums.

Rain, light, counters and switches rest by their nature, so a series is judged by its own past.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from pqcity_core.overlay import Overlay

from ...store import Database, overlays
from ...store.rollups import HOUR
from .. import series as catalogue
from ..slices import id_list
from .book import Book
from .series import trouble_of

TROUBLES = "kind = 'stuck'"
LEAST_SECONDS, LEAST_NUMBERS = 6 * HOUR, 12  # on the one value
TIMES_ITS_LONGEST_REST = 3
HOURS_READ, LEAST_PAST_HOURS = 14 * 24, 48  # of those that have numbers
SWITCH_POSITIONS = 5
COUNTER_RESETS = 0.1  # the share of a counter's hours in which it may fall
_LEVEL = """SELECT series_id FROM hourly WHERE hour >= ? AND hour <= ? AND numbers > 0
    GROUP BY series_id HAVING min(low) = max(high)"""
_IN_SERVICE = """SELECT s.id FROM series_info s JOIN source o ON o.id = s.source
    JOIN node n ON n.id = o.node
    WHERE s.retired = 0 AND s.line_rank = 0 AND n.revoked IS NULL AND s.id IN """
_LATEST = """SELECT hour, numbers, low, high, last_time FROM hourly
    WHERE series_id = ? AND hour <= ? AND numbers > 0 ORDER BY hour DESC LIMIT """


class Hour(NamedTuple):
    start: int
    numbers: int
    low: float
    high: float
    last_time: float

    @property
    def level(self) -> float | None:
        """Its one value, if it has no other."""
        return self.low if self.low == self.high else None


def look(db: Database, book: Book, now: float) -> None:
    hour, held = int(now // HOUR) * HOUR, {t.series_id or 0: t for t in book.open.values()}
    ids = {id for (id,) in db.rows(_LEVEL, hour - LEAST_SECONDS + HOUR, hour)} | held.keys()
    watched, found = {id for (id,) in db.rows(_IN_SERVICE + id_list(ids))}, []
    for series in catalogue.load(db, watched):
        before = held.get(series.id)
        rows = db.rows(f"{_LATEST}{1 if before else HOURS_READ}", series.id, hour)
        if not (hours := [Hour(*row) for row in reversed(rows)]):
            continue
        last = hours[-1]
        laid = overlays.load(db, [series.id] * series.overlaid, last.last_time, last.last_time)
        if laid.get(series.id, Overlay()).at(last.last_time).mark:
            watched.remove(series.id)  # the operator knows
        elif before:
            found += [before] * (last.level == before.value)
        elif (since := stuck_since(hours)) is not None:
            amount = f"{last.low:.15g}" + " before any calibration" * series.overlaid
            cause = f"It is stuck on {amount}, where it used to vary. Check the sensor."
            found.append(trouble_of(series, "stuck", cause, since, value=last.low))
    book.hold_only(found, now, lambda each: each.series_id not in watched)


def stuck_since(hours: Sequence[Hour]) -> int | None:
    """The start of the first of the last hours that all have one value, if that is a fault."""
    if (value := hours[-1].level) is None:
        return None
    rest = list(takewhile(lambda each: each.level == value, reversed(hours)))[::-1]
    past = hours[: -len(rest)]
    if (
        _seconds(rest) < LEAST_SECONDS
        or sum(each.numbers for each in rest) < LEAST_NUMBERS
        or len(past) < LEAST_PAST_HOURS
    ):
        return None
    ends = [end for each in past for end in (each.low, each.high)]
    rests = [list(own) for level, own in groupby(past, lambda h: h.level) if level is not None]
    long_rests = [own for own in rests if len(own) > 1]
    falls = sum(later.low < earlier.high for earlier, later in pairwise(past))
    # The hour in which it stuck may hold the value too, and shows no habit.
    habit = ends[:-2]
    rests_by_nature = (
        len(set(ends)) <= SWITCH_POSITIONS
        or falls <= COUNTER_RESETS * len(past)
        or (value in habit and value in (0, min(ends), max(ends)))
        or sum(map(len, long_rests)) > len(past) / 2
        or _seconds(rest) < TIMES_ITS_LONGEST_REST * max(map(_seconds, long_rests), default=0)
    )
    return None if rests_by_nature else rest[0].start


def _seconds(hours: Sequence[Hour]) -> float:
    return hours[-1].last_time - hours[0].start
