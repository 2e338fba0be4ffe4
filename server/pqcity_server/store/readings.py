"""Readings and their versions. Every version is kept, and the one captured last stands."""

from ..db import Database, Row
from . import rollups
from .records import IDS_A_FRAME


def store(db: Database, rows: list[Row], now: float) -> None:
    """`rows` are as the `reading` table has them, all marked as standing."""
    _, inserted = db.insert("reading", rows, "ON CONFLICT DO NOTHING")
    rivals = []
    if inserted < len(rows):
        present = _present(db, {row[0] // IDS_A_FRAME for row in rows})
        rivals = [row for row in rows if row[0] not in present]
        rows = [row for row in rows if row[0] in present]
    rollups.add_readings(db, [(row[2], row[5], row[6]) for row in rows])
    rollups.replace_readings(db, [swap for row in rivals if (swap := _contest(db, row, now))])


def _present(db: Database, frames: set[int]) -> set[int]:
    query = "SELECT id FROM reading WHERE id >= ? AND id < ?"
    spans = ((frame * IDS_A_FRAME, (frame + 1) * IDS_A_FRAME) for frame in frames)
    return {id for span in spans for (id,) in db.rows(query, *span)}


def _contest(db: Database, row: Row, now: float) -> tuple[Row, Row] | None:
    """Stores a further version. If it wins with new content, returns what roll-ups must swap."""
    id, source, stream, _, key, time, value, _, json = row
    query = "SELECT id, time, value, json FROM reading WHERE source = ? AND key = ? AND stream = ?"
    ((old, old_time, old_value, old_json),) = db.rows(
        f"{query} AND standing = 1", source, key, stream
    )
    wins = _rank(db, id) > _rank(db, old)
    if wins:
        db.change("UPDATE reading SET standing = 0 WHERE id = ?", old)
    db.insert("reading", [(*row[:3], int(wins), *row[4:])])
    if json == old_json:
        return None
    pair = (id, old) if wins else (old, id)
    db.insert("correction", [(*pair, now)], "ON CONFLICT DO NOTHING")
    return ((stream, old_time, old_value), (stream, time, value)) if wins else None


def _rank(db: Database, id: int) -> Row:
    frame, position = divmod(id, IDS_A_FRAME)
    return (*db.rows("SELECT epoch, sequence FROM frame WHERE id = ?", frame)[0], position)
