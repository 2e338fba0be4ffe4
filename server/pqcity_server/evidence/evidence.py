"""Puts a stored batch back together, with the signature or the checkpoint that vouches for it."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.protocol import proof
from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.message import Header
from pqcity_core.protocol.proof import Pedigree, Seal, Signatory, Unproved
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.roots import Certificate

from ..db import Database
from ..db.sqlite import Sqlite
from ..keys.roots import load_chain, settled
from ..store.records import IDS_A_FRAME

# SQLite lets any column hold any type, so an edited row may raise any of these.
ILL_FORMED = (Refused, TypeError, ValueError, AttributeError, OverflowError)
_FRAMES = """SELECT f.id, f.node, n.name, f.source, o.name, o.node, f.epoch, f.sequence, f.records,
    f.root, f.seed, f.time, f.checkpoint, p.mode, s.header, s.inner_hash, s.signature FROM frame f
    LEFT JOIN node n ON n.id = f.node LEFT JOIN source o ON o.id = f.source
    LEFT JOIN profile p ON p.id = f.profile LEFT JOIN seal s ON s.frame = f.id"""
_READINGS = """SELECT r.id, r.source, r.stream, s.source, s.series, r.standing, r.key, r.time,
    r.value, r.zoneless, r.json FROM reading r LEFT JOIN stream s ON s.id = r.stream
    WHERE r.id >= ? AND r.id < ?"""


class Frame(NamedTuple):
    id: int
    node: int
    name: str
    source: int
    source_name: str
    source_node: int
    epoch: int
    sequence: int
    records: int
    root: bytes
    seed: bytes
    time: float
    checkpoint: int | None
    mode: str
    header: bytes | None
    inner_hash: bytes
    signature: bytes

    @property
    def first(self) -> int:
        return self.id * IDS_A_FRAME

    @property
    def seal(self) -> Seal | None:
        return None if self.header is None else Seal(self.header, self.inner_hash, self.signature)

    def batch(self, records: dict[int, Record]) -> Batch:
        ordered = [records[id] for id in sorted(records)]
        return Batch(self.source_name, self.epoch, self.sequence, self.seed, ordered)


class Reading(NamedTuple):
    id: int
    source: int
    stream: int
    stream_source: int
    series: str
    standing: int
    key: str
    time: float | None
    value: float | None
    zoneless: int
    json: str

    @property
    def record(self) -> Record:
        return Record(Kind.READING, self.series, self.json.encode())


class Evidence:
    """The roots come from `keys/`, which whoever can edit the database need not be able to."""

    def __init__(self, folder: Path, db: Database) -> None:
        self.roots, self._folder, self._db = load_chain(folder), folder, db
        self._signatory = lru_cache(20_000)(self._find_signatory)
        self.listed = lru_cache(64)(self._listed)
        if isinstance(db, Sqlite):  # text that is not UTF-8 is a finding, not the end of the audit
            db.connection.text_factory = lambda text: text.decode(errors="replace")

    def frames(self, after: int, limit: int) -> list[Frame]:
        query = f"{_FRAMES} WHERE f.id > ? ORDER BY f.id LIMIT ?"
        return [Frame(*row) for row in self._db.rows(query, after, limit)]

    def frame_of(self, record: int) -> Frame:
        if row := self._db.row(f"{_FRAMES} WHERE f.id = ?", record // IDS_A_FRAME):
            return Frame(*row)
        raise Unproved("a batch that it depends on is gone")

    def readings(self, frame: Frame) -> list[Reading]:
        rows = self._db.rows(_READINGS, frame.first, frame.first + IDS_A_FRAME)
        return [Reading(*row) for row in rows]

    def others(self, frame: Frame) -> dict[int, Record]:
        query = "SELECT id, kind, series, body FROM record WHERE id >= ? AND id < ?"
        rows = self._db.rows(query, frame.first, frame.first + IDS_A_FRAME)
        return {id: Record(*rest) for id, *rest in rows}

    def batch(self, frame: Frame) -> Batch:
        return frame.batch(self.others(frame) | {r.id: r.record for r in self.readings(frame)})

    def pedigree(self, node: int, key_id: bytes) -> Pedigree:
        row = self._db.row(
            "SELECT i.certificate, k.sync, k.endorsement FROM signing_key k JOIN identity i"
            " ON i.node = k.node AND i.id = k.identity WHERE k.node = ? AND k.id = ?",
            *(node, key_id),
        )
        if not row:
            raise Unproved("the key that signed it is not registered for this node")
        return Pedigree(decode(row[0], Certificate), row[1], row[2])

    def signed(self, frame: Frame) -> tuple[int, bytes] | None:
        """The count and root that the node signed, or None if it has not yet. Raises `Unproved`."""
        if seal := frame.seal:
            signatory = self._signatory(frame.node, decode(seal.header, Header).signing_key)
            header = proof.check_seal(seal, signatory, self.roots)
            if header.node != frame.name:
                raise Unproved(f"it was signed by {header.node}")
            return header.count, header.batch_root
        if frame.checkpoint is not None:
            id = BatchId(frame.epoch, frame.sequence, frame.records, frame.root)
            if id not in self.listed(frame.node, frame.checkpoint):
                raise Unproved("its checkpoint does not list it")
            return id.count, id.root
        if frame.mode != "channel":
            raise Unproved("it came as a message, and its signature is gone")
        return None

    def _listed(self, node: int, checkpoint: int) -> set[BatchId]:
        frame = self.frame_of(checkpoint)
        batch, record = self.batch(frame), self.others(frame).get(checkpoint)
        if not (record and record.kind == Kind.CHECKPOINT and frame.seal and frame.node == node):
            raise Unproved("its checkpoint is gone, or is not one that this node signed")
        if self.signed(frame) != (len(batch.records), batch.id().root):
            raise Unproved("its checkpoint has been edited")
        return set(decode(record.body, list[BatchId]))

    def _find_signatory(self, node: int, key_id: bytes) -> Signatory:
        try:
            return proof.check_pedigree(self.pedigree(node, key_id), self.roots[-1])
        except Unproved:
            with settled(self._folder) as chain:
                if chain != self.roots:
                    raise PqcityError("The root rolled over meanwhile. Run this again.") from None
            raise
