"""Readings and their versions. Every version is kept, and the one captured last is current.

A version with the same text as the current one is a repeat. It is kept, since its batch's Merkle
root needs it and it may outrank a correction, but it shows in no view and changes no id.
"""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from typing import NamedTuple

from pqcity_core.shapes import rebuild

from . import rollups
from .database import IDS_A_BATCH, Database, Row, rows_of
from .rows import Rows

SUPERSEDED, CURRENT, REPEAT = 0, 1, 2
COLUMNS = """id, source, series_id, key, time, value,
    shape, result_text, time_text, result_time_text, zoneless, own_shape"""
_WIDTH = len(COLUMNS.split(","))
Rank = tuple[int, int, int]  # epoch, sequence and position


class _Version(NamedTuple):
    row: Row  # the first six of the columns
    content: bytes  # a hash of its text
    rank: Rank  # the highest of its own and its repeats'


def store(db: Database, new: Rows, now: float, expired_until: float) -> None:
    values, shared = new.readings
    inserted = db.copy(f"reading ({COLUMNS})", _WIDTH, values, shared, skip_conflicts=True)
    all_are_first = inserted * (_WIDTH - len(shared)) == len(values)
    if all_are_first and (sums := new.sums(rollups.no_data_in(db, new.sources), expired_until)):
        rollups.add_sums(db, sums)
        return
    rows, later = rows_of(values, _WIDTH, shared), []
    if not all_are_first:
        first = _present(db, {row[0] // IDS_A_BATCH for row in rows})
        later = [row for row in rows if row[0] not in first]
        rows = [row for row in rows if row[0] in first]
    rollups.add_readings(db, rows, expired_until)
    if later:
        _store_versions(db, later, now, expired_until)


def _present(db: Database, batches: set[int]) -> set[int]:
    query = "SELECT id FROM reading WHERE id >= ? AND id < ?"
    spans = ((batch * IDS_A_BATCH, (batch + 1) * IDS_A_BATCH) for batch in batches)
    return {id for span in spans for (id,) in db.rows(query, *span)}


def _store_versions(db: Database, rows: list[Row], now: float, expired_until: float) -> None:
    """Stores further versions of readings that have one, reading each stored version only once."""
    rank = partial(_rank, cache(partial(db.rows, "SELECT epoch, sequence FROM batch WHERE id = ?")))
    shape_text = cache(partial(db.value, "SELECT text FROM shape WHERE id = ?"))
    before = {place: _current(db, place, rank) for place in {row[1:4] for row in rows}}
    after, repeats, corrections = dict(before), set(), []
    for row in rows:
        *_, key, time, _, shape, result, written, result_time, _, own_shape = row
        shape = shape_text(shape) if shape else own_shape
        text = rebuild(shape, key, time, written, result, result_time)
        held, new = after[row[1:4]], _Version(row[:6], _hash(text), rank(row[0]))
        if new.content == held.content:
            repeats.add(row[0])
            after[row[1:4]] = held._replace(rank=max(held.rank, new.rank))
        else:
            loser, winner = (held, new) if new.rank >= held.rank else (new, held)
            corrections.append((winner.row[0], loser.row[0], now))
            after[row[1:4]] = winner
    swaps = [(old.row, after[at].row) for at, old in before.items() if after[at].row != old.row]
    db.among(f"UPDATE reading SET state = {SUPERSEDED} WHERE id IN {{}}", [a[0] for a, _ in swaps])
    states = dict.fromkeys(repeats, REPEAT) | {new[0]: CURRENT for _, new in swaps}
    db.insert(f"reading ({COLUMNS}, state)", [(*r, states.get(r[0], SUPERSEDED)) for r in rows])
    db.insert("correction", corrections, "ON CONFLICT DO NOTHING")
    rollups.replace_readings(db, [(a, b) for a, b in swaps if a[4:] != b[4:]], expired_until)


def _current(db: Database, place: Row, rank: Callable[[int], Rank]) -> _Version:
    where = "WHERE source = ? AND series_id = ? AND key = ?"
    query = f"SELECT id, time, value, json FROM reading_text {where} AND state = {CURRENT}"
    id, time, value, text = db.rows(query, *place)[0]
    query = f"SELECT id FROM reading {where} AND state != {CURRENT} AND state = {REPEAT}"
    highest = max(map(rank, [id, *(repeat for (repeat,) in db.rows(query, *place))]))
    return _Version((id, *place, time, value), _hash(text), highest)


def _hash(text: str) -> bytes:
    return sha256(text.encode()).digest()


def _rank(batch: Callable[[int], list[Row]], id: int) -> Rank:
    epoch, sequence = batch(id // IDS_A_BATCH)[0]
    return epoch, sequence, id % IDS_A_BATCH
