"""Stores a group of deliveries, inside the transaction that has locked their nodes."""

from collections.abc import Container, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from pqcity_core.protocol.records import NODE_SOURCE
from pqcity_core.shapes import shorten_time

from . import arrivals, checkpoints, readings, records, retention, rollups
from .acceptance import Acceptance
from .database import IDS_A_BATCH, SKIP_CONFLICTS, Database, Row, pieces
from .delivery import Delivery
from .names import Names
from .nodes import NodeRow
from .progress import Reached
from .shapes import Shapes

_COLUMNS = """id, node, epoch, sequence, records, source, seed, time, elapsed, tag, profile,
    readings, payload_bytes, wire_bytes"""
_STORED = """WITH wanted (node, epoch, sequence) AS (VALUES {})
    SELECT b.node, b.epoch, b.sequence, r.merkle_root, b.id
    FROM wanted w CROSS JOIN batch b CROSS JOIN batch_root r
    WHERE b.node = w.node AND b.epoch = w.epoch AND b.sequence = w.sequence AND r.batch = b.id"""
_Name = tuple[int, int, int, bytes]  # a batch's node, epoch, sequence and Merkle root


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
        gone: Container[int] = ()
        if commit.reached.horizon:
            gone = retention.expired_among(db, group, commit.nodes, commit.acceptance)
        names = {
            at: (commit.nodes[d.node].id, d.batch.epoch, d.batch.sequence, d.merkle_root)
            for at, d in enumerate(group)
            if at not in gone
        }
        ids, new = self._stored(list(names.values())), dict[_Name, Delivery]()
        for at, name in names.items():
            if name not in ids and name not in new:
                new[name], results[at] = group[at], Result.STORED
        new_ids = db.reserve_ids("batch", len(new)) if new else ()
        ids.update(zip(new, new_ids, strict=True))
        if new:
            self._store_new(dict(zip(new_ids, new.values(), strict=True)), commit)
        seals = []
        for at, name in names.items():
            each, id = group[at], ids[name]
            if seal := each.seal:  # even for a duplicate, as the first copy may have had none
                seals.append((id, seal.header, seal.inner_hash, seal.signature))
                own, node = each.batch.source == NODE_SOURCE, commit.nodes[each.node]
                if own and not checkpoints.apply(db, commit.acceptance, node, id, each.batch):
                    results[at] = Result.UNMATCHED
        db.insert("seal", seals, SKIP_CONFLICTS)
        return results, max(new_ids, default=0)

    def _stored(self, names: list[_Name]) -> dict[_Name, int]:
        """The id of each stored batch that has the node, epoch and sequence of one of these."""
        found = {}
        for some in pieces(names):
            query = _STORED.format(",".join(["(?,?,?)"] * len(some)))
            for row in self._db.run(query, [part for name in some for part in name[:3]])[0]:
                found[row[:4]] = row[4]
        return found

    def _store_new(self, new: dict[int, Delivery], commit: Commit) -> None:
        db, (nodes, now, elapsed, device, acceptance, reached) = self._db, commit
        # Workers share the rows of profiles. Making them in one order rules out deadlock.
        keys = sorted({(nodes[each.node].device, each.profile) for each in new.values()})
        profiles = {key: self.names.profile((key[0], device, *key[1])) for key in keys}
        rows, roots, reading_rows, frames = [], [], list[Row](), []
        for id, each in new.items():
            batch, node = each.batch, nodes[each.node]
            source = self.names.source(node.id, batch.source)
            profile = profiles[node.device, each.profile]
            accepted = id, each.node, each.merkle_root, now, elapsed, each.seal is not None
            # sqlite3 binds a bytearray at once, and bytes only after a search for an adapter.
            seed, tag = bytearray(batch.seed), bytearray(acceptance.tag(accepted, each.identity))
            place = id, node.id, batch.epoch, batch.sequence, len(batch.records), source
            sizes = each.reading_count, each.payload_bytes, each.wire_bytes
            rows.append((*place, seed, now, elapsed, tag, profile, *sizes))
            roots.append((id, bytearray(each.merkle_root)))
            frames.append((node.id, profile, sizes, each.steps))
            self._sort_records(each, id * IDS_A_BATCH, source, commit, reading_rows)
        db.copy(f"batch ({_COLUMNS})", rows)
        db.copy("batch_root", roots)
        db.copy("batch_steps", [(id, *each.steps) for id, each in new.items() if each.steps])
        arrivals.note(db, now, min(new), max(new))
        self._shapes.note_use({row[7] for row in reading_rows}, max(new))
        self.names.label_new()
        readings.store(db, reading_rows, now, reached.expired_until)
        rollups.add_frames(db, frames, now)

    def _sort_records(
        self, each: Delivery, id: int, source: int, commit: Commit, rows: list[Row]
    ) -> None:
        """Adds the readings to `rows`, which are inserted for the whole group at once."""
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
                    shape, shorten_time(written, key, time), result, result_time,
                    "" if shape else text,
                ))  # fmt: skip
            else:
                place = records.Place(id, commit.nodes[each.node], source, each.batch)
                records.store(self._db, self.names, commit.acceptance, place, record, commit.time)
            id += 1
