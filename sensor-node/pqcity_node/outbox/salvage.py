"""Copies what can still be read out of a damaged outbox."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_OWNED = (
    ("window", "series", "processed"),
    ("total", "series", "processed"),
    ("sample", "window", "window"),
)
_LISTED = "SELECT sequence, readings FROM batch INDEXED BY batch_by_state WHERE state = ?"


def rescue(old: sqlite3.Connection, new: sqlite3.Connection, state: int) -> int | None:
    """Copies the batches in `state`, the undated, the windows, the ids of the unproved, and the
    counters. Returns how many of their readings were lost, or None if the damage hides that too."""
    notes = _readable(old, "SELECT * FROM note WHERE name != 'store'")
    new.executemany("INSERT OR IGNORE INTO note VALUES (?, ?)", notes)
    unproved = _readable(old, "SELECT sequence, id FROM unproved")
    new.executemany("INSERT OR IGNORE INTO unproved VALUES (?, ?)", unproved)
    for table in ("processed", "window", "sample", "total"):
        for row in _readable(old, f"SELECT * FROM {table}"):
            new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({','.join('?' * len(row))})", row)
    # What belongs to a row that is lost must not pass to the next that gets its id.
    for table, column, owner in _OWNED:
        new.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT id FROM {owner})")
    undated_lost = _rescue_undated(old, new)
    try:
        sequences = [sequence for sequence, _ in old.execute(_LISTED, (state,))]
    except sqlite3.DatabaseError:
        scan = "SELECT * FROM batch NOT INDEXED WHERE state = ? ORDER BY sequence"
        for order in ("ASC", "DESC"):  # in from both ends, as far as each gets
            _copy(_readable(old, f"{scan} {order}", state), new)
        return None
    for sequence in sequences:  # one by one, so that a bad page costs only what is on it
        _copy(_readable(old, "SELECT * FROM batch WHERE sequence = ?", sequence), new)
    held, rescued = (sum(n for _, n in db.execute(_LISTED, (state,))) for db in (old, new))
    return int(held - rescued) + undated_lost


def _rescue_undated(old: sqlite3.Connection, new: sqlite3.Connection) -> int:
    """Returns how many were lost, and mends the notes that count them."""
    rows = _readable(old, "SELECT * FROM undated")
    rescued = new.executemany("INSERT INTO undated VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows).rowcount
    (held,) = new.execute("SELECT total(value) FROM note WHERE name = 'undated'").fetchone()
    new.execute("INSERT OR REPLACE INTO note VALUES ('undated', ?)", (rescued,))
    new.execute(
        "UPDATE note SET value = value * ? WHERE name = 'undated_bytes'", (rescued / (held or 1),)
    )
    return max(0, int(held) - rescued)


def _copy(batches: Iterator[Any], new: sqlite3.Connection) -> None:
    new.executemany("INSERT OR IGNORE INTO batch VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", batches)


def _readable(db: sqlite3.Connection, query: str, *values: object) -> Iterator[Any]:
    with suppress(sqlite3.DatabaseError):
        yield from db.execute(query, values)
