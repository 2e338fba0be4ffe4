"""Records that are not readings. All are kept as they came; those that we understand also act."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.records import Kind, Record, SeriesInfo, Status

from . import rollups
from .acceptance import Acceptance
from .database import Database
from .names import Names
from .nodes import NodeRow

MAX_TEXT = 2000  # characters of a name or an error that reach the views
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_HEARTBEAT = (
    *("epoch", "sequence", "time", "version", "heartbeat_interval", "backlog", "backlog_age"),
    *("quarantined", "lost", "bytes_sent", "source_errors", "disk_free", "temperature"),
    *("throttled", "clock_offset", "clock_synced"),
)


class Place(NamedTuple):
    """Where a record is."""

    id: int
    node: NodeRow
    source: int
    batch: Batch


def store(
    db: Database, names: Names, acceptance: Acceptance, place: Place, record: Record, now: float
) -> None:
    db.insert("record", [(place.id, record.kind, record.series, record.body)])
    with suppress(*_UNREADABLE):
        if record.kind == Kind.SERIES:
            _describe(db, acceptance, names.series(place.source, record.series), place, record)
        elif record.kind == Kind.STATUS:
            _heartbeat(db, place, msgspec.json.decode(record.body, type=Status), now)


def _describe(db: Database, acceptance: Acceptance, id: int, place: Place, record: Record) -> None:
    info, batch = msgspec.json.decode(record.body, type=SeriesInfo), place.batch
    name, unit = _text(info.name), _text(info.unit)
    tag = acceptance.mark("series", place.node.name, batch.source, record.series, name, unit)
    if db.change(
        "UPDATE series_info SET name = ?, property = ?, unit = ?, latitude = ?, longitude = ?,"
        " tag = ?, epoch = ?, sequence = ? WHERE id = ? AND (epoch, sequence) <= (?, ?)",
        *(name, _text(info.property), unit, info.latitude, info.longitude, tag),
        *(batch.epoch, batch.sequence, id, batch.epoch, batch.sequence),
    ):
        rollups.set_no_data(db, id, info.no_data)


def _heartbeat(db: Database, place: Place, s: Status, now: float) -> None:
    errors = "; ".join(f"{source}: {error}" for source, error in s.source_errors.items())
    row = (
        *(place.node.id, place.batch.epoch, place.batch.sequence, now, _text(s.version)),
        *(s.interval, s.backlog, s.backlog_age, s.quarantined, s.lost, s.bytes_sent),
        *(_text(errors or None), s.disk_free, s.temperature, s.throttled),
        None if s.clock is None else s.clock - now,
        *(None if s.clock_synced is None else int(s.clock_synced), 0),
    )
    db.insert(
        "heartbeat",
        [row],
        "ON CONFLICT (node) DO UPDATE SET backlog_growth = excluded.backlog - heartbeat.backlog, "
        + ", ".join(f"{column} = excluded.{column}" for column in _HEARTBEAT)
        + " WHERE (excluded.epoch, excluded.sequence) > (heartbeat.epoch, heartbeat.sequence)",
    )


def _text(text: str | None) -> str | None:
    """PostgreSQL's text cannot hold a NUL."""
    return text and text[:MAX_TEXT].replace("\0", "\ufffd")
