"""Readings and their versions. Every version is kept, and the one captured last stands."""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from typing import NamedTuple

from ..db import Database, Row
from . import rollups
from .records import IDS_A_FRAME


class _Version(NamedTuple):
    id: int
    content: bytes  # a hash
    figures: Row  # stream, time and value, as roll-ups take them


def store(db: Database, rows: list[Row], now: float) -> None:
    """`rows` are as the `reading` table has them, all marked as standing."""
    _, inserted = db.insert("reading", rows, "ON CONFLICT DO NOTHING")
    rivals = []
    if inserted < len(rows):
        present = _present(db, {row[0] // IDS_A_FRAME for row in rows})
        rivals = [row for row in rows if row[0] not in present]
        rows = [row for row in rows if row[0] in present]
    rollups.add_readings(db, [(row[2], row[5], row[6]) for row in rows])
    if rivals:
        _contest(db, rivals, now)


def _present(db: Database, frames: set[int]) -> set[int]:
    query = "SELECT id FROM reading WHERE id >= ? AND id < ?"
    spans = ((frame * IDS_A_FRAME, (frame + 1) * IDS_A_FRAME) for frame in frames)
    return {id for span in spans for (id,) in db.rows(query, *span)}


def _contest(db: Database, rivals: list[Row], now: float) -> None:
    """Stores further versions of readings that have one, reading each stored version only once."""
    rank = partial(_rank, cache(partial(db.rows, "SELECT epoch, sequence FROM frame WHERE id = ?")))
    before = {place: _standing(db, *place) for place in {(r[1], r[4], r[2]) for r in rivals}}
    after, corrections = dict(before), []
    for id, source, stream, _, key, time, value, _, json in rivals:
        pair = after[source, key, stream], _version(id, json, stream, time, value)
        loser, winner = sorted(pair, key=rank)
        after[source, key, stream] = winner
        if loser.content != winner.content:
            corrections.append((winner.id, loser.id, now))
    swaps = [(old, after[place]) for place, old in before.items() if after[place] is not old]
    for old, _ in swaps:
        db.change("UPDATE reading SET standing = 0 WHERE id = ?", old.id)
    winners = {new.id for _, new in swaps}
    db.insert("reading", [(*row[:3], int(row[0] in winners), *row[4:]) for row in rivals])
    db.insert("correction", corrections, "ON CONFLICT DO NOTHING")
    rollups.replace_readings(
        db, [(a.figures, b.figures) for a, b in swaps if a.figures != b.figures]
    )


def _standing(db: Database, source: int, key: str, stream: int) -> _Version:
    query = "SELECT id, json, stream, time, value FROM reading WHERE standing = 1 AND source = ?"
    return _version(*db.rows(f"{query} AND key = ? AND stream = ?", source, key, stream)[0])


def _version(id: int, json: str, *figures: object) -> _Version:
    return _Version(id, sha256(json.encode()).digest(), figures)


def _rank(batch: Callable[[int], list[Row]], version: _Version) -> Row:
    frame, position = divmod(version.id, IDS_A_FRAME)
    return (*batch(frame)[0], position)
