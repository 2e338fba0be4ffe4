"""The list of the batches that a chained checkpoint covers, in `checkpoint.members`.

The long form is each member's `BatchId`. The short form has each one's id and count, compressed,
and leaves the roots in `batch_root`. Neither needs a member's row, so losing batches unproves no
other, and two sums in the short form give back any one root that is lost or edited. Whoever reads a
list checks it against the signed checkpoint.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, pairwise

from msgspec import Struct

from pqcity_core.protocol.batch import BatchId, Codec
from pqcity_core.protocol.checkpoint import Checkpoint
from pqcity_core.protocol.frames import decode, encode

from .database import Database
from .erased import ILL_FORMED

_ROOT_BYTES, _SUM_BYTES = 32, 36


class _Short(Struct, array_like=True):
    id_steps: list[int]  # each batch's id, less that of the one before
    counts: list[int]
    total: bytes  # of the roots, read as numbers
    weighted_total: bytes  # of each root times its position


def store_short(db: Database, id: int, members: Mapping[int, BatchId]) -> None:
    """`members` are by the ids of their rows, in the checkpoint's order."""
    id_steps = [later - earlier for earlier, later in pairwise([0, *members])]
    sums = _sums([int.from_bytes(each.merkle_root) for each in members.values()])
    counts = [each.count for each in members.values()]
    short = encode(_Short(id_steps, counts, *(each.to_bytes(_SUM_BYTES) for each in sums)))
    update = "UPDATE checkpoint SET members = ?, first_batch = ? WHERE id = ?"
    db.change(update, Codec().compress(short), min(members), id)


def store_long(db: Database, id: int, members: list[BatchId]) -> None:
    update = "UPDATE checkpoint SET members = ?, first_batch = NULL WHERE id = ?"
    db.change(update, encode(members), id)


def load(db: Database, id: int, checkpoint: Checkpoint) -> list[BatchId]:
    """Raises one of `ILL_FORMED` if the list has been edited out of shape."""
    query = "SELECT members, first_batch FROM checkpoint WHERE id = ? AND members IS NOT NULL"
    if not (row := db.row(query, id)):
        return []
    stored, first_batch = row
    if first_batch is None:
        return decode(stored, list[BatchId])
    short = decode(Codec().decompress(stored), _Short)
    ids = list(accumulate(short.id_steps))
    query = "SELECT batch, merkle_root FROM batch_root WHERE batch IN {}"
    found = dict[int, object](db.among(query, ids)[0])
    roots = _mended([found.get(batch) for batch in ids], short)
    members = zip(checkpoint.places(), short.counts, roots, strict=True)
    return [BatchId(*place, count, root) for place, count, root in members]


def _mended(stored: list[object], short: _Short) -> list[bytes]:
    """One wrong root puts the total off by its error, and the other by that times its position."""
    roots = [int.from_bytes(each[:_ROOT_BYTES]) if type(each) is bytes else 0 for each in stored]
    total, weighted_total = _sums(roots)
    if error := int.from_bytes(short.total) - total:
        position = (int.from_bytes(short.weighted_total) - weighted_total) // error
        if 0 <= position < len(roots):
            roots[position] += error
    return [(root % 256**_ROOT_BYTES).to_bytes(_ROOT_BYTES) for root in roots]


def _sums(roots: list[int]) -> tuple[int, int]:
    return sum(roots), sum(position * root for position, root in enumerate(roots))


def expand_before_expiry(db: Database, horizon: int) -> None:
    """Before the roots below `horizon` are removed, the lists that need them take the long form."""
    query = "SELECT id, (SELECT body FROM record WHERE id = c.id) FROM checkpoint c"
    for id, body in db.rows(f"{query} WHERE first_batch < ?", horizon):
        members: list[BatchId] = []
        with suppress(*ILL_FORMED):
            members = load(db, id, decode(body, Checkpoint))
        store_long(db, id, members)
