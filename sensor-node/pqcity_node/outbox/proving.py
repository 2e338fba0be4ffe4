"""The batches that are receipted and in no checkpoint yet, and the checkpoints that cover them."""

from pqcity_core.protocol.batch import BatchId
from pqcity_core.protocol.checkpoint import Checkpoint, Range, link, ranges_of
from pqcity_core.protocol.frames import decode, encode
from pqcity_core.protocol.limits import MAX_SYNC_RANGES
from pqcity_core.protocol.records import Kind, Record

from .file import OutboxFile, State

ROW_BYTES = 100  # for an unproved batch, here and then in its checkpoint's list
CITED_BATCHES = 20_000  # the most that one sync looks through


def next_checkpoint(file: OutboxFile, most: int) -> tuple[Record, bytes] | None:
    """Inside a transaction: takes the oldest unproved batches, and gives the record that covers
    them, and their list, in case the server asks for it."""
    query = "SELECT sequence, id FROM unproved ORDER BY sequence LIMIT ?"
    if not (rows := file.db.execute(query, (most,)).fetchall()):
        return None
    file.db.execute("DELETE FROM unproved WHERE sequence <= ?", (rows[-1][0],))
    members = [decode(id, BatchId) for _, id in rows]
    body = encode(Checkpoint.over(members, file.note("last_checkpoint")))
    file.set_note("last_checkpoint", link(body))
    return Record(Kind.CHAINED_CHECKPOINT, "", body), encode(members)


def receipted_since(file: OutboxFile, after: int | None) -> list[Range]:
    """The kept batches after a sequence, and the last one before them.

    A server that has gone back lacks the last batch that it receipted before it did. So if each
    sync cites these, from where the one before it stopped, one of them shows the loss.
    """
    kept = f"SELECT epoch, sequence FROM batch WHERE state = {State.KEPT:d} AND sequence"
    after = 2**62 if after is None else after
    newer = file.db.execute(f"{kept} > ? ORDER BY sequence DESC LIMIT ?", (after, CITED_BATCHES))
    older = file.db.execute(f"{kept} <= ? ORDER BY sequence DESC LIMIT 1", (after,))
    return ranges_of(reversed([*newer, *older]))[-MAX_SYNC_RANGES:]
