"""How far a source has been read. Times are those of observations, unless noted."""

import time

from msgspec import DecodeError, Struct, field, json

from ...readings.durations import seconds
from .pages import Step
from .resets import Landmarks
from .settings import SensorThingsSettings

LIVE_SECONDS = 3600  # what is older at the first start is backfill
CLOCK_SLACK_SECONDS = 60
MAX_FORMER_SCOPES = 16


class Backfill(Struct, omit_defaults=True):
    until: float
    step: Step
    part: int = 0
    parts: str = ""  # a digest of the queries that `part` counts in


class Cursor(Struct, omit_defaults=True):
    scope: str  # a digest of what is asked for
    since: str  # as last configured
    start: float  # nothing earlier is wanted
    newest: float  # the latest time seen that was not in the future
    swept: float  # what `newest` was when the last sweep began
    backfill: Backfill | None = None
    proven: list[str] = []  # query options that have worked
    began: float | None = None  # the clock's time at the first start
    former: dict[str, float] = {}  # by earlier scope, the time from which it would go on
    landmarks: Landmarks = field(default_factory=Landmarks)
    reset: float | None = None  # the clock's time when the service was found to have reset its ids


def load(saved: bytes | None) -> Cursor | None:
    try:
        return json.decode(saved or b"", type=Cursor)
    except DecodeError:
        return None


def begin(config: SensorThingsSettings, scope: str, now: float, delivered: float | None) -> Cursor:
    """`delivered` is the newest time that the server has from an earlier card."""
    start = config.start(now)
    if delivered is not None and config.since_is_relative:
        start = min(start, delivered - seconds(config.look_back))
    cursor = Cursor(scope, str(config.since), start, start, start, began=now)
    _start_at(cursor, start, now)
    return cursor


def change_scope(cursor: Cursor, config: SensorThingsSettings, scope: str, now: float) -> None:
    """The scopes may overlap, so the new one starts no later than the old one would go on."""
    look_back = min(cursor.swept, cursor.newest) - seconds(config.look_back)
    unread = cursor.start if cursor.backfill else max(cursor.start, look_back)
    start = min(config.start(now), unread, cursor.former.pop(scope, unread))
    cursor.former = dict([*cursor.former.items(), (cursor.scope, unread)][-MAX_FORMER_SCOPES:])
    cursor.scope, cursor.since, cursor.proven = scope, str(config.since), []
    _start_at(cursor, start, now)


def return_from_future(cursor: Cursor, config: SensorThingsSettings, now: float) -> bool:
    """Moves back a start that a wrong clock, or a `since` that is gone, put in the future."""
    if cursor.start <= max(now + CLOCK_SLACK_SECONDS, config.start(now)):
        return False
    if cursor.newest > cursor.start and cursor.start <= time.time():
        return False  # observations and the node's clock agree, so `now` is behind
    if cursor.began is None or cursor.began > now:  # how long it has been waiting is unknown
        cursor.began = now - seconds(config.look_back)
    cursor.since = str(config.since)
    _start_at(cursor, config.start(cursor.began), now)
    return True


def follow_since(cursor: Cursor, config: SensorThingsSettings, now: float) -> None:
    """An earlier `since` adds history, and a later one cuts a backfill short. It opens no gap."""
    if config.since is None or str(config.since) == cursor.since:
        return
    cursor.since, start = str(config.since), config.start(now)
    if start < cursor.start:
        until = cursor.backfill.until if cursor.backfill else cursor.start
        if cursor.newest <= cursor.start:  # no observation has been seen
            cursor.newest = start
        cursor.start, cursor.backfill = start, Backfill(until, Step(start))
    elif (backfill := cursor.backfill) and start > backfill.step.time:
        cursor.start = min(start, backfill.until)
        cursor.newest = max(cursor.newest, cursor.start)
        cursor.backfill = Backfill(backfill.until, Step(start)) if start < backfill.until else None


def _start_at(cursor: Cursor, start: float, now: float) -> None:
    live = max(start, now - LIVE_SECONDS)
    cursor.start, cursor.newest, cursor.swept = start, start, live
    cursor.backfill = Backfill(live, Step(start)) if start < live else None
