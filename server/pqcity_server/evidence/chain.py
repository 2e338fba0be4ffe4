"""A checkpoint's batches, and the checkpoint before it, were receipted. So they were here."""

from collections.abc import Iterator
from typing import NamedTuple

from pqcity_core.protocol.batch import BatchId
from pqcity_core.protocol.checkpoint import Checkpoint, chained_in, link
from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.proof import Unproved
from pqcity_core.protocol.records import NODE_SOURCE, Kind, Record

from ..store import IDS_A_BATCH
from .stored import Evidence, StoredBatch


class Gap(NamedTuple):
    detail: str
    by_restore: bool  # it went to another store, and the node no longer had it
    batches: int = 1
    merkle_root: bytes | None = None  # of one batch, which two checkpoints may cover


def gaps(evidence: Evidence, batch: StoredBatch, records: dict[int, Record]) -> Iterator[Gap]:
    """Of the checkpoints among the records of a signed batch."""
    first_card = evidence.ledger.cards[batch.name][0].enrolled
    lost_until = max(evidence.ledger.store_of(batch.name).epoch, first_card.epoch - 1)
    for id, record in records.items() if batch.source_name == NODE_SOURCE else ():
        try:
            if record.kind == Kind.LISTED_CHECKPOINT:
                members = decode(record.body, list[BatchId])
                yield from _absent(evidence, batch, members, lost_until)
            elif id == batch.first and (checkpoint := chained_in(record)):
                yield from _chained(evidence, batch, id, checkpoint, link(record.body), lost_until)
        except Refused:
            continue  # the node signed something that is no checkpoint


def _chained(
    evidence: Evidence, batch: StoredBatch, id: int, checkpoint: Checkpoint, own: bytes, lost: int
) -> Iterator[Gap]:
    query = "SELECT lacked, members IS NOT NULL FROM checkpoint WHERE id = ? AND link = ?"
    if not (row := evidence.db.row(query, id, own)):
        raise Unproved("its checkpoint's row is gone")
    # Only ingest can note that something was already lacking when this checkpoint came.
    lacked = evidence.ledger.acceptance.is_row_tag(row[0], "lacked", batch.name, own)
    if checkpoint.previous and not _has_checkpoint(evidence, batch, checkpoint.previous):
        yield Gap(f"the checkpoint before that of id {id} is not in the store", lacked)
    if row[1]:
        members = list(evidence.members(batch.node, id))
        yield from _absent(evidence, batch, members, lost if lacked else -1)
    elif not lacked:
        raise Unproved("the list of its checkpoint's batches is gone")
    else:
        for each in checkpoint.ranges:
            held = evidence.db.value(
                "SELECT count(DISTINCT sequence) FROM batch"
                " WHERE node = ? AND epoch = ? AND sequence BETWEEN ? AND ?",
                batch.node,
                each.epoch,
                each.first,
                each.last,
            )
            if held < each.count:
                detail = f"a checkpoint covers {each.count - held} batches that never came"
                yield Gap(detail, by_restore=True, batches=each.count - held)


def _has_checkpoint(evidence: Evidence, batch: StoredBatch, wanted: bytes) -> bool:
    """Its record must be in a batch of this node, which the audit checks in its turn."""
    bodies = evidence.db.rows(
        f"SELECT r.body FROM checkpoint c JOIN record r ON r.id = c.id JOIN batch b"
        f" ON b.id = c.id / {IDS_A_BATCH} WHERE c.node = ? AND c.link = ? AND b.node = c.node",
        batch.node,
        wanted,
    )
    return any(link(body) == wanted for (body,) in bodies) or bool(
        evidence.has_expired(batch, wanted)
    )


def _absent(
    evidence: Evidence, batch: StoredBatch, members: list[BatchId], lost_until: int
) -> Iterator[Gap]:
    query = (
        "SELECT 1 FROM batch JOIN batch_root ON batch = id"
        " WHERE node = ? AND epoch = ? AND sequence = ? AND merkle_root = ?"
    )
    for each in members:
        held = evidence.db.row(query, batch.node, each.epoch, each.sequence, each.merkle_root)
        if not (held or evidence.has_expired(batch, each.merkle_root)):
            detail = (
                f"a checkpoint covers a batch of {each.count} records (epoch {each.epoch}, "
                f"sequence {each.sequence}) that is not in the store"
            )
            # An epoch above the checkpoint's own came from a wrong clock, before a restore.
            by_restore = not lost_until < each.epoch <= batch.epoch
            yield Gap(detail, by_restore, merkle_root=each.merkle_root)
