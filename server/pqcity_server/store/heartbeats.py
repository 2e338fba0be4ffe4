"""Each node's latest heartbeat, which of its figures mean trouble, and its backlog's history."""

from itertools import islice

import msgspec

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.records import Status

from .database import Database
from .text import storable

MAX_ERRORS = 100  # sources of one node
HISTORY_STEP, HISTORY_SECONDS = 900, 7 * 86400
STALE_SECONDS = 600  # a backlog of any size is trouble at this age
LARGE_BACKLOG, LARGE_SECONDS = 500, 60  # and a large one sooner
CLOCK_SECONDS = 300
LOW_DISK_BYTES = 200_000_000
_FIGURES = (
    *("epoch", "sequence", "time", "version", "heartbeat_interval", "backlog", "backlog_age"),
    *("quarantined", "lost", "bytes_sent", "source_errors", "disk_free", "temperature"),
    *("throttled", "clock_offset", "clock_synced", "errors_by_source"),
)
_SINCE = ("errors_since", "backlog_since", "quarantined_since", "clock_since", "disk_since")
_INTO = f"heartbeat (node, backlog_growth, lost_at, {', '.join(_FIGURES + _SINCE)})"
_KEEP_EARLIEST = (
    "{0} = CASE WHEN excluded.{0} IS NOT NULL THEN coalesce(heartbeat.{0}, excluded.{0}) END"
)
_UPDATE = f"""ON CONFLICT (node) DO UPDATE SET
    backlog_growth = excluded.backlog - heartbeat.backlog,
    lost_at = CASE WHEN excluded.lost = heartbeat.lost
        THEN coalesce(heartbeat.lost_at, excluded.lost_at) ELSE excluded.lost_at END,
    {", ".join(f"{column} = excluded.{column}" for column in _FIGURES)},
    {", ".join(map(_KEEP_EARLIEST.format, _SINCE))}
    WHERE (excluded.epoch, excluded.sequence) > (heartbeat.epoch, heartbeat.sequence)"""
_ADD_HISTORY = """ON CONFLICT (node, time) DO UPDATE SET backlog = excluded.backlog,
    peak = CASE WHEN excluded.peak > backlog_history.peak
        THEN excluded.peak ELSE backlog_history.peak END"""


def is_behind(backlog: int, age: float | None) -> bool:
    """A node whose clock is not set gives no age."""
    if backlog >= LARGE_BACKLOG:
        return age is None or age > LARGE_SECONDS
    return backlog > 0 and (age or 0) > STALE_SECONDS


def is_clock_wrong(offset: float | None, synced: int | None) -> bool:
    """A synchronised clock that seems behind only shows that its heartbeat waited at the broker."""
    return offset is not None and abs(offset) > CLOCK_SECONDS and not (synced and offset < 0)


def is_disk_low(free: int | None) -> bool:
    return free is not None and free < LOW_DISK_BYTES


def store(db: Database, node: int, batch: Batch, s: Status, now: float) -> None:
    """One that arrives after a later one changes nothing."""
    errors = {storable(k): storable(v) for k, v in islice(s.source_errors.items(), MAX_ERRORS)}
    one_line = "; ".join(f"{source}: {error}" for source, error in errors.items())
    offset = None if s.clock is None else s.clock - now
    troubles = (
        *(errors, is_behind(s.backlog, s.backlog_age), s.quarantined),
        *(is_clock_wrong(offset, s.clock_synced), is_disk_low(s.disk_free)),
    )
    row = (
        *(node, 0, now if s.lost else None, batch.epoch, batch.sequence, now, storable(s.version)),
        *(s.interval, s.backlog, s.backlog_age, s.quarantined, s.lost, s.bytes_sent),
        *(storable(one_line or None), s.disk_free, s.temperature, s.throttled, offset),
        None if s.clock_synced is None else int(s.clock_synced),
        msgspec.json.encode(errors).decode() if errors else None,
        *(now if trouble else None for trouble in troubles),
    )
    if db.insert(_INTO, [row], _UPDATE):
        start = int(now // HISTORY_STEP) * HISTORY_STEP
        db.insert("backlog_history", [(node, start, s.backlog, s.backlog)], _ADD_HISTORY)
        forget = "DELETE FROM backlog_history WHERE node = ? AND time <= ?"
        db.change(forget, node, start - HISTORY_SECONDS)
