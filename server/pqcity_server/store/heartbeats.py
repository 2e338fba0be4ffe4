"""Each node's latest heartbeat, and its backlog's history."""

from itertools import islice

import msgspec

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.records import Status

from .database import Database
from .text import storable

MAX_ERRORS = 100  # sources of one node
HISTORY_STEP, HISTORY_SECONDS = 900, 7 * 86400
_FIGURES = (
    "epoch",
    "sequence",
    "time",
    "version",
    "heartbeat_interval",
    "backlog",
    "backlog_age",
    "quarantined",
    "lost",
    "bytes_sent",
    "source_errors",
    "disk_free",
    "temperature",
    "throttled",
    "clock_offset",
    "clock_synced",
    "errors_by_source",
    "loss",
)
_INTO = f"heartbeat (node, backlog_growth, lost_at, {', '.join(_FIGURES)})"
_UPDATE = f"""ON CONFLICT (node) DO UPDATE SET
    backlog_growth = excluded.backlog - heartbeat.backlog,
    lost_at = CASE WHEN excluded.lost = heartbeat.lost
        THEN coalesce(heartbeat.lost_at, excluded.lost_at) ELSE excluded.lost_at END,
    {", ".join(f"{column} = excluded.{column}" for column in _FIGURES)}
    WHERE (excluded.epoch, excluded.sequence) > (heartbeat.epoch, heartbeat.sequence)"""
_ADD_HISTORY = """ON CONFLICT (node, time) DO UPDATE SET backlog = excluded.backlog,
    peak = CASE WHEN excluded.peak > backlog_history.peak
        THEN excluded.peak ELSE backlog_history.peak END"""


def store(db: Database, node: int, batch: Batch, s: Status, now: float) -> None:
    """One that arrives after a later one changes nothing."""
    errors = {storable(k): storable(v) for k, v in islice(s.source_errors.items(), MAX_ERRORS)}
    one_line = "; ".join(f"{source}: {error}" for source, error in errors.items())
    offset = None if s.clock is None else s.clock - now
    row = (
        node,
        0,
        now if s.lost else None,
        batch.epoch,
        batch.sequence,
        now,
        storable(s.version),
        s.interval,
        s.backlog,
        s.backlog_age,
        s.quarantined,
        s.lost,
        s.bytes_sent,
        storable(one_line or None),
        s.disk_free,
        s.temperature,
        s.throttled,
        offset,
        None if s.clock_synced is None else int(s.clock_synced),
        msgspec.json.encode(errors).decode() if errors else None,
        storable(s.loss or None),
    )
    if db.insert(_INTO, [row], _UPDATE):
        start = int(now // HISTORY_STEP) * HISTORY_STEP
        db.insert("backlog_history", [(node, start, s.backlog, s.backlog)], _ADD_HISTORY)
        forget = "DELETE FROM backlog_history WHERE node = ? AND time <= ?"
        db.change(forget, node, start - HISTORY_SECONDS)
