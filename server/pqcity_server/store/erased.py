"""A batch of which some records are erased, and the rest can still be proved.

An erased record leaves the hash of its leaf, so the Merkle root can still be computed. Its salt
goes, and with it the batch's seed, or the text could be found again by guessing. The batch keeps
the salts of its other records instead.
"""

from collections.abc import Collection

from pqcity_core.protocol import merkle
from pqcity_core.protocol.batch import SALT_BYTES, Batch
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.records import Kind, Record

from .acceptance import Acceptance
from .database import IDS_A_BATCH, Database

ERASED = 256  # a kind of record that no node can send
_SALTS = b"salts"  # in place of a seed, before the salts themselves
# SQLite lets any column hold any type, so an edited row may raise any of these.
ILL_FORMED = (Refused, TypeError, ValueError, AttributeError, OverflowError)


class PartlyErased(Batch):
    """A batch from the store, whose seed may have given way to salts."""

    @property
    def is_whole(self) -> bool:
        return len(self.seed) == SALT_BYTES

    def salts(self) -> bytes:
        return super().salts() if self.is_whole else self.seed[len(_SALTS) :]

    def leaf_hashes(self) -> list[bytes]:
        hashes = zip(self.records, merkle.leaf_hashes(self.leaves()), strict=True)
        return [record.body[:32] if record.kind == ERASED else own for record, own in hashes]

    def merkle_root(self) -> bytes:
        return super().merkle_root() if self.is_whole else merkle.root(self.leaf_hashes())

    def without(self, positions: Collection[int], node: str, acceptance: Acceptance) -> Batch:
        hashes, salts, records = self.leaf_hashes(), bytearray(self.salts()), list(self.records)
        for at in positions:
            salts[SALT_BYTES * at : SALT_BYTES * (at + 1)] = bytes(SALT_BYTES)
            tag = acceptance.row_tag("erased", node, hashes[at])
            records[at] = Record(ERASED, "", hashes[at] + tag)
        return Batch(self.source, self.epoch, self.sequence, _SALTS + bytes(salts), records)


def is_erased_by_server(record: Record, node: str, acceptance: Acceptance) -> bool:
    return acceptance.is_row_tag(record.body[32:], "erased", node, record.body[:32])


def load(db: Database, id: int) -> PartlyErased | None:
    """A stored batch with its records. None if retention has just taken it."""
    span = id * IDS_A_BATCH, (id + 1) * IDS_A_BATCH
    head = db.row(
        "SELECT o.name, b.epoch, b.sequence, b.seed FROM batch b"
        " JOIN source o ON o.id = b.source WHERE b.id = ?",
        id,
    )
    query = "SELECT id, kind, series, body FROM record WHERE id >= ? AND id < ?"
    records = {row[0]: Record(*row[1:]) for row in db.rows(query, *span)}
    for at, series, text in db.rows(
        "SELECT r.id, s.series, r.json FROM reading_text r"
        " JOIN series_info s ON s.id = r.series_id WHERE r.id >= ? AND r.id < ?",
        *span,
    ):
        records[at] = Record(Kind.READING, series, text.encode())
    ordered = [records[at] for at in sorted(records)]
    return PartlyErased(head[0], head[1], head[2], head[3], ordered) if head else None
