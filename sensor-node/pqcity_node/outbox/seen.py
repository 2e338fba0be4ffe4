"""What each source has already captured, so that overlapping polls send nothing twice."""

import sqlite3
from collections.abc import Sequence
from hashlib import sha256

from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.records import Record

from ..capture import Item

CHUNK = 500


def fresh(db: sqlite3.Connection, source: int, items: Sequence[Item]) -> list[Record]:
    """The records that are new or changed, which from here on count as seen."""
    keys = [key and encode((key, record.series, record.kind)) for record, key, _ in items]
    named = [key for key in keys if key]
    known: dict[bytes, bytes] = {}
    for start in range(0, len(named), CHUNK):
        chunk = named[start : start + CHUNK]
        marks = ",".join("?" * len(chunk))
        query = f"SELECT key, digest FROM seen WHERE source = ? AND key IN ({marks})"
        known.update(db.execute(query, (source, *chunk)))
    records, rows = [], []
    for key, (record, _, time) in zip(keys, items, strict=True):
        if key:
            digest = sha256(record.body).digest()[:12]
            if known.get(key) == digest:
                continue
            known[key] = digest
            rows.append((source, key, digest, time))
        records.append(record)
    db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", rows)
    return records


def forget(db: sqlite3.Connection, source: int, before: float) -> None:
    db.execute("DELETE FROM seen WHERE source = ? AND time < ?", (source, before))
