"""What lies over a series' readings, and the words for it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from pqcity_core.overlay import FAR, Flag, Overlay, Stretch

from ..config.selection import Selection
from ..store import Database, marking, overlays
from ..store.rollups import HOUR, hour_of
from ..store.sums import Figures
from . import restricted, series
from .series import Series
from .slices import id_list

WEEK = 7 * 24 * HOUR
_HELD = "FROM line_hourly WHERE hour >= ? AND hour < ? AND numbers > 0 AND series_id IN "

FLAG_WORDS: dict[Flag, str] = {
    "marked": "marked invalid",
    "no_data": "no value",
    "out_of_range": "outside the valid range",
    "calibrated": "calibrated",
}


class Marked(NamedTuple):
    """A stretch of some series that one mark makes invalid. An open end is None."""

    id: str
    made: float
    since: float | None
    until: float | None
    reason: str
    series: list[Series]


class Calibration(NamedTuple):
    since: float | None
    until: float | None
    gain: float
    offset: float
    series: Series  # the part of the line that has it


def of(db: Database, some: Iterable[Series]) -> dict[int, Overlay]:
    """By id, for those of these series and of the ones that they continue that have an overlay."""
    return overlays.load(db, {part.id for each in some for part in each.parts() if part.overlaid})


def marked(
    db: Database, some: Collection[Series], since: float | None = None, until: float | None = None
) -> list[Marked]:
    """The marks in force on these very series that reach into the range, in order of time."""
    # A mark names its node and source, which the public's connection hides. Neither is returned.
    db, overlaid = restricted.whole(db), {each.id: each for each in some if each.overlaid}
    as_sent, found = series.as_sent(db, overlaid.values()), dict[marking.Piece, list[Series]]()
    by_node = marking.by_node(db, {sent.node for sent in as_sent.values()})
    start, end = -FAR if since is None else since, FAR if until is None else until
    for id, each in overlaid.items():
        sent = as_sent.get(id)  # unless it has just been erased
        for piece in marking.in_force(by_node.get(sent.node, ()), sent) if sent else ():
            if piece.since < end and start < piece.until:
                found.setdefault(piece, []).append(each)
    reasons = marking.reasons(db, {piece.mark.id for piece in found})
    return [
        Marked(mark.id, mark.made, _end(start), _end(end), reasons.get(mark.id, ""), own)
        for (mark, start, end), own in sorted(found.items(), key=lambda item: item[0][1:])
    ]


def chosen_marks(db: Database, selection: Selection) -> list[Marked]:
    return marked(db, series.chosen_as_shown(db, selection), selection.since, selection.until)


def cuts_expired(db: Database, selection: Selection) -> bool:
    """Whether its range starts or ends within an hour from which retention has taken readings."""
    ids = [each.id for each in series.chosen_as_shown(db, selection)]
    query = "SELECT 1 FROM expired_keys WHERE hour = ? AND series_id IN {} LIMIT 1"
    edges = (edge for edge in (selection.since, selection.until) if edge and edge % HOUR)
    return any(db.among(query, ids, hour_of(edge))[0] for edge in edges)


def calibrations(
    db: Database, lines: Collection[Series], since: float, until: float
) -> dict[int, list[Calibration]]:
    """By line, those that reach into the range. In a line of several series, one holds only
    where its own series gives the values, so that of an earlier series ends with that."""
    laid, found = of(db, lines), {line.id: list[Calibration]() for line in lines}
    joined = {id for line in lines if line.earlier for id in line.part_ids() if id in laid}
    query = f"SELECT series_id, min(hour), max(hour) {_HELD}{id_list(joined)} GROUP BY series_id"
    rows = db.rows(query, hour_of(since), math.ceil(until)) if joined else []
    held = {id: (max(first, since), min(last + HOUR, until)) for id, first, last in rows}
    for line in lines:
        for part in (*line.earlier, line):
            ends = held.get(part.id) if line.earlier else (since, until)
            if not ends or part.id not in laid:
                continue
            for each in _calibrations(part, laid[part.id], *ends):
                is_cut = part is not line and ends[1] < min(until, each.until or FAR)
                found[line.id].append(each._replace(until=ends[1]) if is_cut else each)
    return found


def _calibrations(part: Series, overlay: Overlay, since: float, until: float) -> list[Calibration]:
    """Those that reach into the range, in order of time, each with its own ends."""
    found: list[Stretch] = []
    for each in overlay.stretches:
        if found and (found[-1].gain, found[-1].offset) == (each.gain, each.offset):
            each = Stretch(found.pop().since, each.until, each.gain, each.offset)
        found.append(each)
    return [
        Calibration(_end(each.since), _end(each.until), each.gain, each.offset, part)
        for each in found
        if each.gain is not None and each.since < until and since < each.until
    ]


def _end(time: float) -> float | None:
    return time if abs(time) < FAR else None


def why(flag: Flag | None, mark_reason: str | None) -> str | None:
    """For people: why a value is not the raw one."""
    return flag and FLAG_WORDS[flag] + (f": {mark_reason}" if mark_reason else "")


class Applied:
    """Which stretches lie over hours in which their own series gives its line a number.
    It reads a week at a time, so ask in order of time."""

    def __init__(self, db: Database, laid: dict[int, Overlay]) -> None:
        self._db, self._laid = db, laid
        self._week = lru_cache(2)(self._read_week)

    def between(self, line: Series, since: int, until: int) -> Iterator[Stretch]:
        for id in (part.id for part in line.parts() if part.id in self._laid):
            for each in self._laid[id].between(since, until):
                start, end = hour_of(max(since, each.since)), math.ceil(min(until, each.until))
                hours = range(start, end, HOUR) if each.mark or each.gain is not None else ()
                if any(hour in self._week(hour // WEEK)[id] for hour in hours):
                    yield each

    def _read_week(self, week: int) -> dict[int, set[int]]:
        query = f"SELECT series_id, hour {_HELD}{id_list(self._laid)}"
        found = defaultdict[int, set[int]](set)
        for id, hour in self._db.rows(query, week * WEEK, (week + 1) * WEEK):
            found[id].add(hour)
        return found


def notes(figures: Figures, stretches: Iterable[Stretch]) -> Iterator[str]:
    """For people: what went into a mean, from the stretches that reach into its period."""
    stretches = list(stretches)
    if figures.numbers and any(each.gain is not None and not each.mark for each in stretches):
        yield FLAG_WORDS["calibrated"]
    if figures.left_out:
        yield f"{figures.left_out:,} left out"
    for reason in dict.fromkeys(each.reason for each in stretches if each.mark):
        yield why("marked", reason) or ""
    if figures.uncertain:
        yield f"approximate, since retention has removed {figures.uncertain:,} readings"


def raw_limits(
    db: Database, some: Collection[Series], now: float
) -> dict[int, tuple[float | None, float | None]]:
    """By id, the raw values above and below which a reading of this moment passes a limit."""
    laid, found = overlays.load(db, [each.id for each in some if each.overlaid], now, now), {}
    for each in some:
        stretch = laid.get(each.id, Overlay()).at(now)
        high, low = (
            None if limit is None else (limit - stretch.offset) / (stretch.gain or 1)
            for limit in (each.high, each.low)
        )
        found[each.id] = (low, high) if (stretch.gain or 1) < 0 else (high, low)
    return found
