"""The feed: the readings in the order of their commits, for whoever follows them by id.

Ids rise and are never used again, so a follower needs only the last id that it has seen. They have
gaps. The feed holds each version that was current when it arrived: a repeat is not in it, nor is
a version that came after its own correction.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..store import IDS_A_BATCH, Database
from ..store.cursors import IN_FEED, newest
from ..store.database import POSTGRES
from . import readings
from .readings import Reading

__all__ = ["IN_FEED", "Entry", "again", "end_of_page", "entries", "newest", "page", "settled"]
_ENTRIES = f"""SELECT r.id, r.series_id, length(r.own_shape) + length(r.result_text)
        + coalesce((SELECT length(text) FROM shape WHERE shape.id = r.shape), 0),
    b.merkle_root, c.replaced IS NOT NULL, (SELECT time FROM reading WHERE id = c.replaced)
    FROM reading r JOIN batch_root b ON b.batch = r.id / {IDS_A_BATCH}
    LEFT JOIN correction c ON c.reading = r.id AND c.replaced < r.id
    WHERE {IN_FEED} AND"""
Choose = Callable[[Database, Collection[int]], Collection[int]]  # among the ids of series


class Entry(NamedTuple):
    id: int
    series_id: int
    size: int  # about the length of its text
    merkle_root: bytes  # of its batch
    is_correction: bool
    replaced_time: float | None  # of the version that it corrects, if that is still stored


def settled(db: Database, known: int = 0) -> int:
    """An id up to which no reading will ever be added. `known` is an earlier answer.

    PostgreSQL's workers commit out of order. The barrier that waits for them holds up ingest for a
    moment, so it is taken only where a batch's id is missing, and given up after a second.
    """
    end = newest(db)
    if db.dialect is POSTGRES and end > known:
        first, last = known // IDS_A_BATCH, end // IDS_A_BATCH
        query = "SELECT count(*) FROM batch WHERE id > ? AND id <= ?"
        if not known or db.value(query, first, last) < last - first:
            db.change("SET lock_timeout = '1s'")
            with db.transaction(alone=True):
                return newest(db)
    return end


def end_of_page(db: Database, after: int, end: int, rows: int) -> int:
    """The id that closes the next `rows` rows of `reading`, or `end` if there are no more."""
    query = "SELECT id FROM reading WHERE id > ? AND id <= ? ORDER BY id LIMIT 2 OFFSET ?"
    edge = db.rows(query, after, end, rows - 1)
    return int(edge[0][0]) if len(edge) == 2 else end


def before_last(db: Database, end: int, rows: int) -> int:
    """The id after which the last `rows` rows of `reading` up to `end` follow."""
    query = "SELECT id FROM reading WHERE id <= ? ORDER BY id DESC LIMIT 1 OFFSET ?"
    return int(db.value(query, end, rows) or 0)


def entries(db: Database, after: int, end: int) -> list[Entry]:
    rows = db.rows(f"{_ENTRIES} r.id > ? AND r.id <= ? ORDER BY r.id", after, end)
    return [Entry(*row) for row in rows]


def page(
    db: Database, after: int, end: int, rows: int, size: int, choose: Choose
) -> tuple[list[tuple[Reading, Entry]], int]:
    """The next readings, up to `rows` and about `size` characters but at least one, and the id up
    to which there are no others. Readings that are not chosen count among the `rows`."""
    found = entries(db, after, end := end_of_page(db, after, end, rows))
    chosen = choose(db, {each.series_id for each in found})
    found = [each for each in found if each.series_id in chosen]
    pairs, fitting = _fitting(db, found, size)
    return pairs, found[fitting].id - 1 if found[fitting:] else end


def again(db: Database, ids: Sequence[int], size: int) -> list[tuple[Reading, Entry]]:
    """The first of these readings, up to about `size` characters."""
    found = {row[0]: Entry(*row) for row in db.among(f"{_ENTRIES} r.id IN {{}}", ids)[0]}
    return _fitting(db, [found[id] for id in ids if id in found], size)[0]


def _fitting(
    db: Database, found: list[Entry], size: int
) -> tuple[list[tuple[Reading, Entry]], int]:
    fitting = max(1, sum(total <= size for total in accumulate(each.size for each in found)))
    by_id = {entry.id: entry for entry in found[:fitting]}
    return [(each, by_id[each.id]) for each in readings.load(db, list(by_id))], fitting
