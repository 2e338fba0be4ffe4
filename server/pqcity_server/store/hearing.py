"""The watcher's row: whether the server runs, and up to when it could hear its nodes.

The views time silence up to that moment, so it stands still during an outage.
"""

from typing import NamedTuple

from . import cursors
from .database import Database

LATE_SECONDS = 15  # between two looks, beyond which the time between them is an outage
OUTAGE_SECONDS = 60  # a shorter one holds up no node's readings for long
RECONNECT_SECONDS = 900  # the longest pause of a node between its tries


class Watcher(NamedTuple):
    running: int
    looked: float
    heard: float
    hearing_since: float
    position: int
    turn: int

    def is_watching(self, now: float) -> bool:
        return bool(self.running) and abs(now - self.looked) < LATE_SECONDS


def read(db: Database) -> Watcher | None:
    """None if the server has never run."""
    row = db.row(f"SELECT {', '.join(Watcher._fields)} FROM watcher")
    return Watcher(*row) if row else None


def note_running(db: Database, now: float) -> None:
    db.insert(
        "watcher (id, running, looked, heard, hearing_since, position)",
        [(1, 1, now, now, 0, cursors.newest(db))],
        "ON CONFLICT (id) DO UPDATE SET running = 1, looked = excluded.looked",
    )


def note_stop(db: Database, now: float) -> None:
    db.change("UPDATE watcher SET running = 0, looked = ?", now)


def note_position(db: Database, position: int) -> None:
    db.change("UPDATE watcher SET position = ?", position)


def note_hearing(db: Database, now: float, *, unbroken: bool) -> None:
    """Inside a transaction. `unbroken` is whether the last look, too, found the server hearing."""
    gap = now - db.value("SELECT heard FROM watcher")
    if not (unbroken and 0 <= gap <= LATE_SECONDS):
        _extend_deadlines(db, now, gap)
        if abs(gap) > OUTAGE_SECONDS:
            db.change("UPDATE watcher SET hearing_since = ?", now)
    db.change("UPDATE watcher SET heard = ?", now)


def _extend_deadlines(db: Database, now: float, gap: float) -> None:
    """A node that was overdue stays so. Another gets the gap back, and time to reconnect.

    A jump of the server's clock is a gap too, and negative if the clock went back.
    """
    rows, reconnect = [], min(max(gap, 0), RECONNECT_SECONDS)
    for node, last_heard, start, overdue in db.rows(
        "SELECT id, last_heard, counts_from, overdue FROM node_silence"
    ):
        if overdue and not 0 <= now - start <= LATE_SECONDS:
            start += min(gap, 0)
        else:
            start = min(start + max(gap, 0), now) + reconnect
        if start != last_heard:
            rows.append((node, last_heard, start))
    db.change("DELETE FROM grace")
    db.insert("grace (node, last_heard, counts_from)", rows)
