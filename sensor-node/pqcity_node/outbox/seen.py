"""The keys of what each source has captured, so that overlapping reads send nothing twice.

Forgetting a key loses nothing: at worst its record is sent again. Where the lack of a key is to
prove that something is new, ask `has_forgotten` too.
"""

import sqlite3
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec import structs

from pqcity_core import native
from pqcity_core.protocol.frames import encode

from ..readings.items import Item, Retaken, Withheld
from .sink import Earlier

CHUNK = 500  # keys in one statement
ROW_BYTES = 40  # what a row takes on disk beside its key; the second migration uses it too
MAX_TRIMMED_BYTES = 1_000_000  # in one call, so that no capture holds the outbox for long
_FORGOTTEN = "keys_forgotten"  # a note: of every source, or of the one whose number follows

_body_digests = native.find("body_digests")
_Rows = dict[bytes, tuple[bytes, float | None]]  # the body's digest and the time, by key


class Fresh(NamedTuple):
    items: list[Item]  # those that are new or changed
    rows: _Rows  # their keys
    added_bytes: int


def fresh(db: sqlite3.Connection, source: int, items: Sequence[Item]) -> Fresh:
    keys = _keys(items)
    stored, new = _stored(db, source, keys), []
    rows: _Rows = {}
    for key, item, digest in zip(keys, items, _digests(items), strict=True):
        if key:
            last = rows.get(key) or stored.get(key)
            if last and last[0] == digest and not isinstance(item, Retaken):
                continue
            rows[key] = digest, item.time
            if last and item.processing:
                item = structs.replace(item, is_correction=True)
        if not isinstance(item, Withheld):
            new.append(item)
    added = rows.keys() - stored.keys()
    return Fresh(new, rows, sum(map(len, added)) + ROW_BYTES * len(added))


def earlier(db: sqlite3.Connection, source: int, items: Sequence[Item]) -> list[Earlier | None]:
    if not (stored := _stored(db, source, keys := _keys(items))):
        return [None] * len(items)
    rows = map(stored.get, keys)
    return [
        Earlier(row[0] == _digest(item), row[1]) if row else None
        for row, item in zip(rows, items, strict=True)
    ]


def remember(db: sqlite3.Connection, source: int, new: Fresh) -> None:
    if not new.rows:
        return
    cells: list[object] = []
    for key, (digest, time) in new.rows.items():
        # sqlite3 binds a bytearray at once, and bytes only after a search for an adapter.
        cells += source, bytearray(key), bytearray(digest), time
    for start in range(0, len(cells), 4 * CHUNK):  # a row at a time would trade the GIL for each
        some = cells[start : start + 4 * CHUNK]
        rows = ",".join(["(?, ?, ?, ?)"] * (len(some) // 4))
        db.execute(f"INSERT OR REPLACE INTO seen VALUES {rows}", some)
    db.execute(
        "UPDATE source SET key_bytes = key_bytes + ?,"
        " last_capture = (SELECT max(last_capture) + 1 FROM source) WHERE id = ?",
        (new.added_bytes, source),
    )


def forget(db: sqlite3.Connection, source: int, before: float) -> None:
    _delete(db, source, "time < ?", before)


def trim(db: sqlite3.Connection, most_bytes: float) -> None:
    """Forgets keys while they take more than `most_bytes`.

    They go from the source with the most keys for the longest idle time, in the table's order,
    which is oldest first for rising ids and for times.
    """
    (held,) = db.execute("SELECT total(key_bytes) FROM source").fetchone()
    wanted = min(held - most_bytes, MAX_TRIMMED_BYTES)
    while wanted > 0:
        (source,) = db.execute(
            "SELECT id FROM source ORDER BY"
            " key_bytes * ((SELECT max(last_capture) + 1 FROM source) - last_capture) DESC LIMIT 1"
        ).fetchone()
        first = "SELECT key FROM seen WHERE source = ? ORDER BY key LIMIT ?"
        if not (freed := _delete(db, source, f"key IN ({first})", source, CHUNK)):
            return
        wanted -= freed
        note_forgotten(db, source)


def note_forgotten(db: sqlite3.Connection, source: int | None = None) -> None:
    """That the source has lost keys which it did not give up itself. With None, every source."""
    name = _FORGOTTEN if source is None else f"{_FORGOTTEN} {source}"
    db.execute("INSERT OR IGNORE INTO note VALUES (?, 1)", (name,))


def has_forgotten(db: sqlite3.Connection, source: int) -> bool:
    query = "SELECT 1 FROM note WHERE name IN (?, ?)"
    return bool(db.execute(query, (_FORGOTTEN, f"{_FORGOTTEN} {source}")).fetchall())


def _delete(db: sqlite3.Connection, source: int, condition: str, *values: object) -> int:
    """Returns the bytes that were freed."""
    rows = f"FROM seen WHERE source = ? AND {condition}"
    size = f"SELECT total(length(key) + {ROW_BYTES}) {rows}"
    if freed := int(db.execute(size, (source, *values)).fetchone()[0]):
        db.execute(f"DELETE {rows}", (source, *values))
        db.execute("UPDATE source SET key_bytes = key_bytes - ? WHERE id = ?", (freed, source))
    return freed


def _stored(db: sqlite3.Connection, source: int, keys: list[bytes]) -> _Rows:
    named = list(filter(None, keys))
    found: _Rows = {}
    if len(named) > 1:  # where ids or times rise, one look shows that all are new
        query = "SELECT 1 FROM seen WHERE source = ? AND key BETWEEN ? AND ? LIMIT 1"
        if not db.execute(query, (source, min(named), max(named))).fetchall():
            return found
    for start in range(0, len(named), CHUNK):
        chunk = named[start : start + CHUNK]
        marks = ",".join("?" * len(chunk))
        query = f"SELECT key, digest, time FROM seen WHERE source = ? AND key IN ({marks})"
        found |= {key: (digest, time) for key, digest, time in db.execute(query, (source, *chunk))}
    return found


def _keys(items: Sequence[Item]) -> list[bytes]:
    return [encode((i.key, i.record.series, i.record.kind)) if i.key else b"" for i in items]


def _digests(items: Sequence[Item]) -> list[bytes]:
    if not _body_digests:
        return list(map(_digest, items))
    digests: list[bytes] = _body_digests([item.record.body for item in items])
    return digests


def _digest(item: Item) -> bytes:
    return blake2b(item.record.body).digest()[:12]
