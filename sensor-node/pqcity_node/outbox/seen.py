"""What each source has already captured, so that overlapping polls send nothing twice."""

import sqlite3
from collections.abc import Sequence
from hashlib import blake2b

from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.records import Record

from ..capture import Item

CHUNK = 500


def fresh(db: sqlite3.Connection, source: int, items: Sequence[Item]) -> list[Record]:
    """The records that are new or changed, which from here on count as seen."""
    keys = [i.key and encode((i.key, i.record.series, i.record.kind)) for i in items]
    named = [key for key in keys if key]
    known: dict[bytes, bytes] = {}
    for start in range(0, len(named), CHUNK):
        chunk = named[start : start + CHUNK]
        marks = ",".join("?" * len(chunk))
        query = f"SELECT key, digest FROM seen WHERE source = ? AND key IN ({marks})"
        known.update(db.execute(query, (source, *chunk)))
    records: list[Record] = []
    cells: list[object] = []
    for key, item in zip(keys, items, strict=True):
        if key:
            digest = blake2b(item.record.body).digest()[:12]
            if known.get(key) == digest:
                continue
            known[key] = digest
            cells += source, key, digest, item.time
        records.append(item.record)
    for start in range(0, len(cells), 4 * CHUNK):  # a row at a time would trade the GIL for each
        some = cells[start : start + 4 * CHUNK]
        rows = ",".join(["(?, ?, ?, ?)"] * (len(some) // 4))
        db.execute(f"INSERT OR REPLACE INTO seen VALUES {rows}", some)
    return records


def forget(db: sqlite3.Connection, source: int, before: float) -> None:
    db.execute("DELETE FROM seen WHERE source = ? AND time < ?", (source, before))
