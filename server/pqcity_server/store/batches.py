"""Stores a group of deliveries, inside the transaction that has locked their nodes."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from pqcity_core.protocol.records import NODE_SOURCE

from . import checkpoints, readings, records, retention, rollups
from .acceptance import Acceptance
from .database import IDS_A_BATCH, Database, Row
from .delivery import Delivery
from .names import Names
from .nodes import NodeRow
from .progress import Reached
from .shapes import Shapes

_COLUMNS = """id, node, epoch, sequence, merkle_root, records, source, seed, time, elapsed, tag,
    profile, readings, payload_bytes, wire_bytes"""
_STEPS = """encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns,
    server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns"""


class Result(Enum):
    STORED = auto()
    DUPLICATE = auto()
    UNMATCHED = auto()  # a chained checkpoint, new or not, whose batches are not all here


class Commit(NamedTuple):
    """What is the same for every batch of a group."""

    nodes: Mapping[str, NodeRow]
    time: float
    elapsed: int
    device: str  # the server's
    acceptance: Acceptance
    reached: Reached


class Batches:
    def __init__(self, db: Database) -> None:
        self._db, self.names, self._shapes = db, Names(db), Shapes(db)

    def forget(self) -> None:
        """After a rollback, the rows whose ids are in memory may be gone."""
        self.names.forget()
        self._shapes.forget()

    def write(self, group: Sequence[Delivery], commit: Commit) -> tuple[list[Result], int]:
        """What became of each, and the highest id among the new batches, or 0."""
        db, results = self._db, [Result.DUPLICATE] * len(group)
        places = list(range(len(group)))
        if commit.reached.horizon:
            gone = retention.expired_among(db, group, commit.nodes, commit.acceptance)
            places = [at for at in places if at not in gone]
        rows = self._rows([group[at] for at in places], commit)
        new = self._insert(rows)
        stored, seals, reading_rows = [], [], list[Row]()
        for at, row in zip(places, rows, strict=True):
            delivery, id = group[at], row[0]
            if new is None or id in new:
                results[at] = Result.STORED
                stored.append(row)
                self._sort_records(delivery, row, commit, reading_rows)
            elif delivery.seal:
                id = self._id_of(row)
            if seal := delivery.seal:  # even for a duplicate, as the first copy may have had none
                seals.append((id, seal.header, seal.inner_hash, seal.signature))
                own, node = delivery.batch.source == NODE_SOURCE, commit.nodes[delivery.node]
                if own and not checkpoints.apply(db, commit.acceptance, node, id, delivery.batch):
                    results[at] = Result.UNMATCHED
        db.insert("seal", seals, "ON CONFLICT DO NOTHING")
        if not stored:
            return results, 0
        self._shapes.note_use({row[7] for row in reading_rows}, stored[-1][0])
        self.names.label_new()
        readings.store(db, reading_rows, commit.time, commit.reached.expired_until)
        rollups.add_batches(db, stored, commit.time)
        return results, stored[-1][0]

    def _rows(self, group: list[Delivery], commit: Commit) -> list[Row]:
        nodes, now, elapsed, device, acceptance, _ = commit
        source, tag, rows = self.names.source, acceptance.tag, []
        # Workers share the rows of profiles. Making them in one order rules out deadlock.
        keys = sorted({(nodes[each.node].device, each.profile) for each in group})
        profiles = {key: self.names.profile((key[0], device, *key[1])) for key in keys}
        for id, each in zip(self._db.reserve_ids("batch", len(group)), group, strict=True):
            batch, node, merkle_root = each.batch, nodes[each.node], each.merkle_root
            accepted = id, each.node, merkle_root, now, elapsed, each.seal is not None
            count = len(batch.records)
            # sqlite3 binds a bytearray at once, and bytes only after a search for an adapter.
            row = (
                id, node.id, batch.epoch, batch.sequence, bytearray(merkle_root), count,
                source(node.id, batch.source), bytearray(batch.seed), now, elapsed,
                bytearray(tag(accepted, each.identity)), profiles[node.device, each.profile],
                each.reading_count, each.payload_bytes, each.wire_bytes,
            )  # fmt: skip
            rows.append(row + each.steps if each.steps else row)
        return rows

    def _insert(self, rows: list[Row]) -> set[int] | None:
        """The ids of those that were new, or None if all were."""
        db, skip = self._db, "ON CONFLICT DO NOTHING"
        timed = [row for row in rows if len(row) > rollups.FIRST_STEP]
        untimed = [row for row in rows if len(row) == rollups.FIRST_STEP]
        count = db.insert(f"batch ({_COLUMNS}, {_STEPS})", timed, skip)
        if count + db.insert(f"batch ({_COLUMNS})", untimed, skip) == len(rows):
            return None
        found = db.among("SELECT id FROM batch WHERE id IN {}", [row[0] for row in rows])[0]
        return {id for (id,) in found}

    def _id_of(self, row: Row) -> int:
        query = "SELECT id FROM batch WHERE node = ? AND epoch = ? AND sequence = ?"
        return int(self._db.value(f"{query} AND merkle_root = ?", *row[1:5]))

    def _sort_records(self, each: Delivery, row: Row, commit: Commit, rows: list[Row]) -> None:
        """Adds the readings to `rows`, which are inserted for the whole group at once."""
        id, source = row[0] * IDS_A_BATCH, row[6]
        series_id, shapes = self.names.series, self._shapes.of(source)
        for record, split in zip(each.batch.records, each.readings, strict=True):
            if split:
                key, time, value, zoneless, text, written, result, result_time = split
                if written is None:
                    shape: int | None = 0
                elif (shape := shapes.get(text)) is None:
                    shape = self._shapes.meet(source, text)
                rows.append((
                    id, source, series_id(source, record.series), key, time, value, zoneless,
                    shape, written, result, result_time, "" if shape else text,
                ))  # fmt: skip
            else:
                place = records.Place(id, commit.nodes[each.node], source, each.batch)
                records.store(self._db, self.names, commit.acceptance, place, record, commit.time)
            id += 1
