"""Follows the feed, and holds each fresh reading to its series' `high` and `low`."""

from typing import NamedTuple

from msgspec import json

from ...query import feed
from ...store import IDS_A_BATCH, Database
from ..words import one_line
from .alarms import Alarms, Event, Pace
from .series import COLUMNS, Series

KINDS = ("high", "low")
FRESH_SECONDS = 3600  # from a reading's time to its receipt
AHEAD_SECONDS = 300  # by which a fresh reading's time may be in the future
PACE_SECONDS = 60  # between the readings whose delays are compared
RESUME_SECONDS = 7 * 86_400  # how far back the feed is read after notices were off
MISSING_SECONDS = 3600  # after which a series was erased, and not just lost in a restore
ROWS = 20_000  # a step
_READINGS = f"""SELECT {COLUMNS}, s.unit, s.high, s.low, r.value, coalesce(r.time, b.time), b.time
    FROM reading r CROSS JOIN series s CROSS JOIN batch b
    WHERE r.id > ? AND r.id <= ? AND s.id = r.series_id AND b.id = r.id / {IDS_A_BATCH}
        AND r.state + 0 = 1 AND nullif(r.value, s.no_data) IS NOT NULL
        AND coalesce(s.high, s.low) IS NOT NULL AND s.retired = 0 AND s.line = s.id
    ORDER BY r.id"""
_IS_WATCHED = """SELECT {} IS NOT NULL AND retired = 0 AND line = id FROM series
    WHERE node = ? AND source = ? AND series = ?"""


class _Reading(NamedTuple):
    unit: str | None
    high: float | None
    low: float | None
    value: float
    time: float
    received: float


class Crossings:
    def __init__(self, alarms: Alarms) -> None:
        self._alarms, self._settled, self._started = alarms, 0, False
        self._missing_since: dict[str, float] = {}

    def step(self, db: Database, now: float) -> bool:
        """Whether more readings are waiting."""
        state = self._alarms.state
        if not self._started:
            state.position, self._started = _start(db, now, state.position), True
        after = state.position or 0
        if after >= self._settled:
            self._settled = feed.settled(db, after)
            if after >= self._settled:
                return False
        end = feed.end_of_page(db, after, self._settled, ROWS)
        rows = db.rows(_READINGS, after, end)
        with self._alarms.lock:
            for row in rows:
                self._check(Series(*row[:5]), _Reading(*row[5:]))
            state.position = end
        return end < self._settled

    def _check(self, series: Series, r: _Reading) -> None:
        subject, state = series.subject, self._alarms.state
        if not _counts(state.paces.setdefault(subject, Pace(r.time, r.received)), r):
            return
        plausible = -AHEAD_SECONDS <= r.received - r.time <= RESUME_SECONDS
        for kind, limit, way in ("high", r.high, "above"), ("low", r.low, "below"):
            if limit is None:
                continue
            crossed = r.value > limit if kind == "high" else r.value < limit
            if crossed or f"{kind} {subject}" in state.alarms:
                how = f"{way} its {kind} limit" if crossed else f"back within its {kind} limit"
                text = f"{series} is {how} of {_amount(limit, r.unit)}: {_amount(r.value, r.unit)}."
                time = r.time if plausible else r.received
                self._alarms.observe(Event(kind, subject, crossed, time, text, str(series)))

    def end_unwatched(self, db: Database, now: float) -> None:
        """No reading will end the alarm of a series that has lost its limit, or is gone."""
        missing = {}
        for event in self._alarms.raised(*KINDS, "series"):
            limit = event.kind if event.kind in KINDS else "id"
            if not (row := db.row(_IS_WATCHED.format(limit), *json.decode(event.subject))):
                missing[event.key] = self._missing_since.get(event.key, now)
                if abs(now - missing[event.key]) > MISSING_SECONDS:
                    self._alarms.forget(event)
            elif event.kind in KINDS and not row[0]:
                text = f"{event.name} is no longer held to a {event.kind} limit."
                self._alarms.observe(Event(event.kind, event.subject, False, now, text, event.name))
        self._missing_since = missing


def _counts(pace: Pace, r: _Reading) -> bool:
    """Whether a reading tells how things stand, which one of a backfill does not.

    It does if it is fresh. It also does if it follows one that counted, as a node's backlog does
    after an outage, or if its series keeps a steady delay, as one with a wrong clock does.
    """
    delay = r.received - r.time
    fresh = -AHEAD_SECONDS <= delay <= FRESH_SECONDS
    if abs(waited := r.received - pace.received) >= PACE_SECONDS:
        if abs(r.time - pace.time - waited) <= waited / 2:
            pace.usual_delay = None if fresh else delay
        pace.time, pace.received = r.time, r.received
    fresh |= pace.usual_delay is not None and abs(delay - pace.usual_delay) <= FRESH_SECONDS
    if pace.newest is None:
        counts = fresh
    elif r.time >= pace.newest:
        counts = fresh or delay >= 0
    else:  # a latecomer, unless a clock was put back
        counts = fresh and pace.newest - r.time > 2 * FRESH_SECONDS
    if counts:
        pace.newest = r.time
    return counts


def _start(db: Database, now: float, position: int | None) -> int:
    since = now - (FRESH_SECONDS if position is None else RESUME_SECONDS)
    first = db.value("SELECT id FROM batch WHERE time >= ? ORDER BY time, id LIMIT 1", since)
    newest = feed.newest(db)
    return min(newest, max(position or 0, first * IDS_A_BATCH - 1 if first else newest))


def _amount(number: float, unit: str | None) -> str:
    return one_line(f"{number:.15g} {unit or ''}".strip())
