"""Ties batches to the signed checkpoint that proves them."""

from contextlib import suppress

from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.checkpoint import Checkpoint, chained_in, link
from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.records import Kind

from . import covers, members
from .acceptance import Acceptance
from .database import IDS_A_BATCH, Database
from .nodes import NodeRow
from .values import CHECKPOINT

RECENT_UNMATCHED = 16
_WITHIN = """SELECT id, sequence, records, merkle_root FROM batch JOIN batch_root ON batch = id
    WHERE node = ? AND epoch = ? AND sequence BETWEEN ? AND ? ORDER BY sequence, id"""


def apply(db: Database, acceptance: Acceptance, node: NodeRow, batch_id: int, batch: Batch) -> bool:
    """False if a chained checkpoint in this signed batch covers batches that cannot be found.

    It may be called again for the same batch.
    """
    first = batch_id * IDS_A_BATCH
    for id, record in enumerate(batch.records, first):
        with suppress(Refused):
            if record.kind == Kind.LISTED_CHECKPOINT:
                _listed(db, node.id, id, decode(record.body, list[BatchId]))
    chained = chained_in(batch.records[0])
    return not chained or _chained(db, acceptance, node, first, chained, batch.records[0].body)


def _chained(
    db: Database,
    acceptance: Acceptance,
    node: NodeRow,
    id: int,
    checkpoint: Checkpoint,
    body: bytes,
) -> bool:
    row = id, node.id, link(body)
    if is_new := db.insert("checkpoint (id, node, link)", [row], "ON CONFLICT DO NOTHING"):
        db.change("UPDATE node SET checkpoint_request = 0 WHERE id = ?", node.id)
    elif db.value("SELECT members IS NOT NULL FROM checkpoint WHERE id = ?", id):
        return True
    overlap = len(set(checkpoint.places())) < checkpoint.batches  # costly, and it cannot match
    held = {
        each: db.rows(_WITHIN, node.id, each.epoch, each.first, each.last)
        for each in ([] if overlap else checkpoint.ranges)
    }
    found = {  # a card from an old image may use a sequence again, and the later batch is its own
        (each.epoch, sequence): (batch, BatchId(each.epoch, sequence, count, merkle_root))
        for each, rows in held.items()
        for batch, sequence, count, merkle_root in rows
    }
    covered = dict(found.values())
    matched, previous = checkpoint.covers(list(covered.values())), checkpoint.previous
    query = "SELECT 1 FROM checkpoint WHERE node = ? AND link = ?"
    if is_new and not (matched and (previous is None or db.row(query, node.id, previous))):
        lacked = acceptance.row_tag("lacked", node.name, link(body))
        db.change("UPDATE checkpoint SET lacked = ? WHERE id = ?", lacked, id)
    if not matched:
        return False
    members.store_short(db, id, covered)
    for each, rows in held.items():
        own = [batch for batch, *_ in rows if batch in covered]
        covers.add(db, id, node.id, each, own, len(rows))
    return True


def _listed(db: Database, node: int, id: int, listed: list[BatchId]) -> None:
    """A node lists a chained checkpoint's members when they could not be found."""
    for each in listed:
        db.change(
            "UPDATE batch AS b SET checkpoint = ? WHERE node = ? AND epoch = ? AND sequence = ?"
            " AND (SELECT merkle_root FROM batch_root r WHERE r.batch = id) = ?"
            f" AND records = ? AND {CHECKPOINT} IS NULL",
            id,
            node,
            each.epoch,
            each.sequence,
            each.merkle_root,
            each.count,
        )
    if id % IDS_A_BATCH:  # only a batch's first record stands in for a chained checkpoint
        return
    for chained, body in db.rows(
        "SELECT c.id, r.body FROM checkpoint c JOIN record r ON r.id = c.id"
        f" WHERE c.node = ? AND c.members IS NULL ORDER BY c.id DESC LIMIT {RECENT_UNMATCHED}",
        node,
    ):
        if decode(body, Checkpoint).covers(listed):
            members.store_long(db, chained, listed)
