"""How far a source has been read. All times are those of observations, never the node's."""

from msgspec import DecodeError, Struct, json

from .config import SourceConfig
from .pages import Step

LIVE_SECONDS = 3600  # what is older at the first start is backfill


class Backfill(Struct, omit_defaults=True):
    until: float
    step: Step
    part: int = 0
    parts: str = ""  # a digest of the queries that `part` counts in


class Cursor(Struct, omit_defaults=True):
    scope: str  # a digest of what is asked for; another scope starts afresh
    since: str  # as last configured
    start: float  # nothing earlier is wanted
    newest: float  # the latest time seen that was not in the future
    swept: float  # what `newest` was when the last sweep began
    backfill: Backfill | None = None
    proven: list[str] = []  # query options that have worked


def load(saved: bytes | None, scope: str) -> Cursor | None:
    try:
        cursor = json.decode(saved or b"", type=Cursor)
    except DecodeError:
        return None
    return cursor if cursor.scope == scope else None


def begin(config: SourceConfig, scope: str, now: float) -> Cursor:
    start = config.start(now)
    live = max(start, now - LIVE_SECONDS)
    backfill = Backfill(live, Step(start)) if start < live else None
    return Cursor(scope, str(config.since), start, start, live, backfill)


def follow_since(cursor: Cursor, config: SourceConfig, now: float) -> None:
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
