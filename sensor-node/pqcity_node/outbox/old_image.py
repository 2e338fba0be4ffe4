"""Until the first sync of a run, the card may be an old image whose later life has reported more.

So the node tells the server the newest batch that this outbox can have sent, and the windows of
earlier runs wait for the answer. That delays nothing, since nothing is sent before a sync.
"""

import sqlite3
from typing import NamedTuple

from msgspec import json

from .file import OutboxFile


class Inherited(NamedTuple):
    """The last rows that earlier runs left, or 0."""

    window: int = 0
    total: int = 0


def inherited(db: sqlite3.Connection) -> Inherited:
    query = "SELECT coalesce(max(id), 0) FROM"
    return Inherited(*db.execute(f"SELECT ({query} window), ({query} total)").fetchone())


def sent_through(file: OutboxFile) -> int:
    """The newest sequence that can have been sent. Runs that never synced do not move it."""
    return int(file.note("first_unsynced") or file.next_sequence()) - 1


def note_unsynced(db: sqlite3.Connection, sequence: int) -> None:
    db.execute("INSERT OR IGNORE INTO note VALUES ('first_unsynced', ?)", (sequence,))


def note_synced(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM note WHERE name = 'first_unsynced'")


def overtaken(file: OutboxFile) -> dict[str, float]:
    """By source, the time until which a later life of this card has reported."""
    return json.decode(file.note("overtaken") or b"{}", type=dict[str, float])


def note_overtaken(file: OutboxFile, by_source: dict[str, float]) -> None:
    file.set_note("overtaken", json.encode(by_source))
