"""Each forwarding target's place in the feed.

Cursors are in the database, so that they go back when it does.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..config.forward import Target
from .database import IDS_A_BATCH, Database

COUNTED_BATCHES = 100_000  # of a target's backlog, so that a report stays quick
TROUBLE_SECONDS = 600  # of lag, from which a target that fails is in trouble
_WAITING = f"""SELECT (SELECT count(*) FROM reading WHERE id > ? AND id < ?) + coalesce((
    SELECT sum(readings) FROM (SELECT readings FROM batch WHERE id >= ?
        ORDER BY id LIMIT {COUNTED_BATCHES}) AS later), 0)"""
_OLDEST = f"""SELECT time FROM batch
    WHERE id = (SELECT min(id) FROM reading WHERE id > ?) / {IDS_A_BATCH}"""
TALLY = "sent = sent + ?, refused = refused + ?, error = '', refusal = coalesce(?, refusal)"
# Of `reading r`: it was current when it arrived.
IN_FEED = """(r.state = 1 OR r.state = 0 AND EXISTS (
    SELECT 1 FROM correction later WHERE later.replaced = r.id AND later.reading > r.id))"""


class Report(NamedTuple):
    name: str
    type: str
    sent: int
    refused: int
    missed: int  # removed by retention before they were sent
    error: str  # why the last try failed; empty if it did not
    refusal: str  # the last reading that the target refused, and why
    waiting: int  # readings, in at most `COUNTED_BATCHES`
    lag: float  # seconds since the oldest of them was received

    @property
    def trouble(self) -> str:
        """Empty while the target works, however far behind it is, and in a short outage."""
        if not self.error or self.lag < TROUBLE_SECONDS:
            return ""
        return f"Forwarding to {self.name} fails: {self.error}. Readings waiting: {self.waiting:,}."


def newest(db: Database) -> int:
    """The last id of the newest batch. Older batches may still be uncommitted."""
    return ((db.value("SELECT max(id) FROM batch") or 0) + 1) * IDS_A_BATCH - 1


def reports(db: Database, now: float) -> list[Report]:
    """For each target in `server.toml`, as the running server last read it."""
    found = []
    for position, *row in db.rows(
        "SELECT position, name, type, sent, refused, missed, error, refusal FROM forward"
        " WHERE listed = 1 ORDER BY name"
    ):
        waiting, lag, batch = 0, 0.0, position // IDS_A_BATCH + 1
        if (received := db.value(_OLDEST, position)) is not None:
            waiting = db.value(_WAITING, position, batch * IDS_A_BATCH, batch)
            lag = max(0.0, now - received)
        found.append(Report._make((*row, waiting, lag)))
    return found


def mirror(db: Database, targets: Sequence[Target]) -> None:
    """Gives each new target a cursor. One that was taken out keeps its own, in case it returns."""
    listed = set(db.rows("SELECT name, type FROM forward WHERE listed = 1"))
    if listed != {(target.name, target.type) for target in targets}:
        with db.transaction(alone=True):
            db.change("UPDATE forward SET listed = 0")
            starts = [(each, 0 if each.history else newest(db)) for each in targets]
            db.insert(
                "forward (name, type, listed, position, first_position)",
                [(each.name, each.type, 1, start, start) for each, start in starts],
                "ON CONFLICT (name) DO UPDATE SET listed = 1, type = excluded.type",
            )


def position(db: Database, name: str) -> int | None:
    """None until `mirror` has run."""
    query = "SELECT CAST(position AS BIGINT) FROM forward WHERE name = ?"
    found: int | None = db.value(query, name)
    return found


def advance(db: Database, name: str, start: int, end: int, sent: int, refusals: list[str]) -> None:
    """Does nothing if the database has gone back to before `start` meanwhile."""
    db.change(
        f"UPDATE forward SET position = ?, {TALLY}"
        " WHERE name = ? AND position >= ? AND position < ?",
        end,
        *tallied(sent, refusals),
        name,
        start,
        end,
    )


def tallied(sent: int, refusals: list[str]) -> tuple[int, int, str | None]:
    """The values for `TALLY`: how many were sent and refused, and the last refusal."""
    return sent, len(refusals), refusals[-1] if refusals else None


def note_error(db: Database, name: str, error: str) -> None:
    db.change("UPDATE forward SET error = ? WHERE name = ? AND error != ?", error, name, error)


def skip_expired(db: Database, end: int) -> None:
    """Before retention removes the ids below `end`: counts what each target will never get."""
    db.change(
        "UPDATE forward SET position = ?, missed = missed + (SELECT count(*) FROM reading r"
        f" WHERE r.id > forward.position AND r.id < ? AND {IN_FEED}) WHERE position < ?",
        end - 1,
        end,
        end - 1,
    )
