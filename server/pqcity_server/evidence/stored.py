"""Puts a stored batch back together, with the signature or the checkpoint that vouches for it."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pqcity_core.protocol import merkle
from pqcity_core.protocol.batch import BatchId
from pqcity_core.protocol.checkpoint import Checkpoint
from pqcity_core.protocol.frames import decode
from pqcity_core.protocol.keys import PublicKey
from pqcity_core.protocol.message import Header, Seal
from pqcity_core.protocol.proof.links import SigningKey, Unproved, check_endorsement, check_seal
from pqcity_core.protocol.records import Kind, Record

from ..control.ledger import Card, Ledger
from ..control.roots import load_lineage
from ..store import IDS_A_BATCH, Database, retention
from ..store.acceptance import Accepted
from ..store.erased import PartlyErased
from ..store.members import load as load_members
from ..store.progress import Progress, Reached
from ..store.sqlite import Sqlite
from ..store.values import CHECKPOINT

_BATCHES = f"""SELECT b.id, b.node, n.name, b.source, o.name, o.node, b.epoch, b.sequence,
    b.records, r.merkle_root, b.seed, b.time, b.elapsed, b.tag, {CHECKPOINT}, p.mode,
    s.header, s.inner_hash, s.signature FROM batch b LEFT JOIN batch_root r ON r.batch = b.id
    LEFT JOIN node n ON n.id = b.node LEFT JOIN source o ON o.id = b.source
    LEFT JOIN profile p ON p.id = b.profile LEFT JOIN seal s ON s.batch = b.id"""
_READINGS = """SELECT r.id, r.source, r.series_id, s.source, s.series, r.state, r.key, r.time,
    r.value, r.zoneless, r.json FROM reading_text r LEFT JOIN series_info s ON s.id = r.series_id
    WHERE r.id >= ? AND r.id < ?"""


class StoredBatch(NamedTuple):
    id: int
    node: int
    name: str
    source: int
    source_name: str
    source_node: int
    epoch: int
    sequence: int
    records: int
    merkle_root: bytes
    seed: bytes
    time: float
    elapsed: int
    tag: bytes
    checkpoint: int | None
    mode: str
    header: bytes | None
    inner_hash: bytes
    signature: bytes

    @property
    def first(self) -> int:
        """The id of its first record."""
        return self.id * IDS_A_BATCH

    @property
    def batch_id(self) -> BatchId:
        return BatchId(self.epoch, self.sequence, self.records, self.merkle_root)

    @property
    def seal(self) -> Seal | None:
        return None if self.header is None else Seal(self.header, self.inner_hash, self.signature)

    def awaits_checkpoint_from(self, card: Card) -> bool:
        """No checkpoint can come from a card that was revoked or replaced."""
        return self.checkpoint is None and card.revoked is None

    def with_records(self, records: dict[int, Record]) -> PartlyErased:
        ordered = [records[id] for id in sorted(records)]
        return PartlyErased(self.source_name, self.epoch, self.sequence, self.seed, ordered)


class Reading(NamedTuple):
    id: int
    source: int
    series_id: int
    series_source: int
    series: str
    state: int
    key: str
    time: float | None
    value: float | None
    zoneless: int
    json: str

    @property
    def record(self) -> Record:
        return Record(Kind.READING, self.series, self.json.encode())


class Endorsed(NamedTuple):
    card: Card
    identity: PublicKey
    sync: bytes
    endorsement: bytes
    key: SigningKey


class Evidence:
    """What is believed comes from `keys/`. Whoever can edit the database need not reach that."""

    def __init__(self, folder: Path, db: Database) -> None:
        self.folder, self.db, self.ledger = folder, db, Ledger(folder)
        self.endorsed = lru_cache(20_000)(self._endorsed)
        self.members = lru_cache(16)(self._members)
        if isinstance(db, Sqlite):  # text that is not UTF-8 is a finding, not the end of the audit
            db.connection.text_factory = lambda text: text.decode(errors="replace")
        self.catch_up()

    def catch_up(self) -> None:
        """At the start of a snapshot. It then knows of all that the snapshot can hold."""
        self.db.setting("store")  # the first query fixes the snapshot
        self.ledger.refresh()
        lineage, self.reached = load_lineage(self.folder), Progress(self.folder).read()
        self.roots, self.root_ids = lineage.chain, {root.key.id for root in lineage.all_roots()}

    def has_gone_back(self, before: Reached) -> bool:
        """Whether the database is an older copy. `before` was read before the snapshot began."""
        ours = self.db.setting("store") == self.ledger.store_of(None).store.hex()
        return not ours or before._replace(horizon=self.reached.horizon).is_ahead_of(self.db)

    def batches(self, where: str, *values: object) -> list[StoredBatch]:
        return [StoredBatch(*row) for row in self.db.rows(f"{_BATCHES} WHERE {where}", *values)]

    def batch_of(self, record: int) -> StoredBatch:
        for batch in self.batches("b.id = ?", record // IDS_A_BATCH):
            return batch
        raise Unproved("a batch that it depends on is gone")

    def readings(self, batch: StoredBatch) -> list[Reading]:
        rows = self.db.rows(_READINGS, batch.first, batch.first + IDS_A_BATCH)
        return [Reading(*row) for row in rows]

    def others(self, batch: StoredBatch) -> dict[int, Record]:
        query = "SELECT id, kind, series, body FROM record WHERE id >= ? AND id < ?"
        rows = self.db.rows(query, batch.first, batch.first + IDS_A_BATCH)
        return {id: Record(*rest) for id, *rest in rows}

    def whole(self, batch: StoredBatch) -> tuple[PartlyErased, list[bytes]]:
        """With the hashes of its leaves."""
        records = self.others(batch) | {each.id: each.record for each in self.readings(batch)}
        found = batch.with_records(records)
        return found, found.leaf_hashes()

    def accepted_from(self, batch: StoredBatch) -> Card:
        """The card from which ingest accepted the batch. Raises `Unproved`."""
        facts = batch.id, batch.name, batch.merkle_root, batch.time, batch.elapsed
        accepted = Accepted(*facts, as_message=batch.mode == "message")
        identity = self.ledger.acceptance.identity_of(accepted, batch.tag)
        if not (card := identity and self.ledger.card(batch.name, identity)):
            raise Unproved("this server did not accept it from this node at that time")
        return card

    def awaits_checkpoint(self, batch: StoredBatch) -> bool:
        return batch.checkpoint is None and batch.awaits_checkpoint_from(self.accepted_from(batch))

    def signed(self, batch: StoredBatch) -> tuple[int, bytes] | None:
        """The count and Merkle root that the node signed, or None if it has not yet.

        Raises `Unproved`.
        """
        if seal := batch.seal:
            header = check_seal(seal, self.signer_of(batch).key, self.root_ids)
            return header.count, header.batch_root
        if batch.mode != "channel":
            raise Unproved("it came as a message, and its signature is gone")
        if batch.checkpoint is None:
            return None
        if batch.batch_id not in self.members(batch.node, batch.checkpoint):
            raise Unproved("its checkpoint does not cover it")
        return batch.records, batch.merkle_root

    def signer_of(self, batch: StoredBatch) -> Endorsed:
        assert batch.header is not None
        return self.endorsed(batch.node, batch.name, decode(batch.header, Header).signing_key)

    def has_expired(self, batch: StoredBatch, digest: bytes) -> tuple[int, int] | None:
        """Whether retention removed something of this batch's node."""
        place = batch.node, batch.name, digest
        return retention.expired_rank(self.db, self.ledger.acceptance, *place)

    def _members(self, node: int, id: int) -> dict[BatchId, int]:
        """The batches that the checkpoint in record `id` covers, each with its position."""
        batch = self.batch_of(id)
        (_, hashes), record = self.whole(batch), self.others(batch).get(id)
        if not (record and batch.seal and batch.node == node):
            raise Unproved("its checkpoint is gone, or is not one that this node signed")
        if self.signed(batch) != (len(hashes), merkle.root(hashes)):
            raise Unproved("its checkpoint has been edited")
        if record.kind == Kind.LISTED_CHECKPOINT:
            members = decode(record.body, list[BatchId])
        else:
            is_chained = record.kind == Kind.CHAINED_CHECKPOINT
            chained = decode(record.body, Checkpoint) if is_chained else None
            members = load_members(self.db, id, chained) if chained else []
            if not (chained and chained.covers(members)):
                raise Unproved("the list of its checkpoint's batches has been edited")
        return {member: position for position, member in enumerate(members)}

    def _endorsed(self, node: int, name: str, key_id: bytes) -> Endorsed:
        query = "SELECT identity, sync, endorsement FROM signing_key WHERE node = ? AND id = ?"
        if not (row := self.db.row(query, node, key_id)):
            raise Unproved("the key that signed it is not registered for this node")
        if not (card := self.ledger.card(name, row[0])):
            raise Unproved("the card that signed it was never enrolled under this name")
        identity = (card.identities[1:] and card.endorser(row[1], row[2])) or card.identity
        key = check_endorsement(name, identity, row[1], row[2])
        return Endorsed(card, identity, row[1], row[2], key)
