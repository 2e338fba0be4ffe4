"""Writes the mutes. One ends at its date, or once the server has run for its length."""

from collections.abc import Iterable, Sequence

from .database import Database

WHOLE_NODE = 0  # in place of a series' id
SLACK_SECONDS = 60  # by which the date and the counted time may differ


def add(
    db: Database,
    what: str,
    reason: str,
    targets: Iterable[tuple[str, int]],
    seconds: float,
    now: float,
) -> int:
    """Each target is a node's name and a series' id. Returns the mute's id."""
    with db.transaction():
        (id,) = db.reserve_ids("mute", 1)
        row = id, what, reason, now, now + seconds, seconds
        db.insert("mute (id, what, reason, since, until, remaining)", [row])
        db.insert("mute_target (node, series_id, mute)", [(*each, id) for each in targets])
    return id


def remove(db: Database, ids: Sequence[int]) -> None:
    """Inside a transaction."""
    db.among("DELETE FROM mute_target WHERE mute IN {}", ids)
    db.among("DELETE FROM mute WHERE id IN {}", ids)


def count_down(db: Database, seconds: float, now: float) -> None:
    """Inside a transaction, after that many seconds of a monotonic clock. Where the date has been
    put back, a mute's end moves back with it."""
    if db.change("UPDATE mute SET remaining = remaining - ?", seconds):
        late = "until - remaining > ?"
        db.change(f"UPDATE mute SET until = remaining + ? WHERE {late}", now, now + SLACK_SECONDS)
        remove(db, [id for (id,) in db.rows("SELECT id FROM mute WHERE until <= ?", now)])
