"""Sorts a new batch's records. All are kept as they came; those that we understand also act."""

from contextlib import suppress

import msgspec

from pqcity_core.observation import interpret
from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.records import Kind, Record, SeriesInfo, Status

from ..db import Database, Row
from ..ingest.opener import Delivery
from .names import Names

IDS_A_FRAME = 65536
MAX_TEXT = 2000  # characters of a name or an error that reach the views
_READING = Kind.READING.value
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, Refused)
_HEARTBEAT = (
    *("epoch", "sequence", "time", "version", "heartbeat_interval", "backlog", "backlog_age"),
    *("quarantined", "lost", "bytes_sent", "source_errors", "disk_free", "temperature"),
    *("throttled", "clock_offset", "clock_synced"),
)


def store(
    db: Database, names: Names, delivery: Delivery, frame: int, source: int, now: float
) -> list[Row]:
    """Returns the rows for `reading`, which the caller inserts for the whole group at once."""
    assert delivery.content
    batch, node = delivery.content[0], delivery.origin.peer.node
    readings, others = [], []
    for id, record in enumerate(batch.records, frame * IDS_A_FRAME):
        body = record.body
        if record.kind == _READING and 0 not in body:
            try:
                text = body.decode()
            except UnicodeDecodeError:
                pass
            else:
                key, time, value, zoneless = interpret(body)
                stream = names.stream(source, record.series)
                readings.append((id, source, stream, 1, key, time, value, int(zoneless), text))
                continue
        others.append((id, record.kind, record.series, body))
        with suppress(*_UNREADABLE):
            if record.kind == Kind.SERIES:
                _describe(db, names.stream(source, record.series), batch, record)
            elif record.kind == Kind.STATUS:
                _beat(db, node, batch, msgspec.json.decode(body, type=Status), now)
            elif record.kind == Kind.CHECKPOINT and delivery.seal:
                _prove(db, node, decode(body, list[BatchId]), id)
    if others:
        db.insert("record", others)
    return readings


def _describe(db: Database, stream: int, batch: Batch, record: Record) -> None:
    info = msgspec.json.decode(record.body, type=SeriesInfo)
    db.change(
        "UPDATE stream SET name = ?, property = ?, unit = ?, latitude = ?, longitude = ?,"
        " epoch = ?, sequence = ? WHERE id = ? AND (epoch, sequence) <= (?, ?)",
        *(_text(info.name), _text(info.property), _text(info.unit), info.latitude, info.longitude),
        *(batch.epoch, batch.sequence, stream, batch.epoch, batch.sequence),
    )


def _beat(db: Database, node: int, batch: Batch, s: Status, now: float) -> None:
    errors = "; ".join(f"{source}: {error}" for source, error in s.source_errors.items())
    row = (
        *(node, batch.epoch, batch.sequence, now, _text(s.version), s.interval),
        *(s.backlog, s.backlog_age, s.quarantined, s.lost, s.bytes_sent, _text(errors or None)),
        *(s.disk_free, s.temperature, s.throttled, None if s.clock is None else s.clock - now),
        *(None if s.clock_synced is None else int(s.clock_synced), 0),
    )
    db.insert(
        "heartbeat",
        [row],
        "ON CONFLICT (node) DO UPDATE SET backlog_growth = excluded.backlog - heartbeat.backlog, "
        + ", ".join(f"{column} = excluded.{column}" for column in _HEARTBEAT)
        + " WHERE (excluded.epoch, excluded.sequence) > (heartbeat.epoch, heartbeat.sequence)",
    )


def _prove(db: Database, node: int, listed: list[BatchId], checkpoint: int) -> None:
    for id in listed:
        db.change(
            "UPDATE frame SET checkpoint = ? WHERE node = ? AND epoch = ? AND sequence = ?"
            " AND root = ? AND records = ? AND checkpoint IS NULL",
            *(checkpoint, node, id.epoch, id.sequence, id.root, id.count),
        )


def _text(text: str | None) -> str | None:
    """PostgreSQL's text cannot hold a NUL."""
    return text and text[:MAX_TEXT].replace("\0", "\ufffd")
