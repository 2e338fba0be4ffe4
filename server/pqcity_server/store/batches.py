"""Stores a group of deliveries, inside the transaction that has locked their nodes."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import compress, islice
from typing import NamedTuple

from msgspec import structs

from pqcity_core.protocol.records import NODE_SOURCE

from . import arrivals, checkpoints, figures, readings, retention, rollups
from .acceptance import Acceptance
from .database import SKIP_CONFLICTS, Database, pieces
from .delivery import BatchName, Delivery, Run, SplitBatch
from .names import Names
from .nodes import NodeRow
from .progress import Reached
from .rows import BATCH_COLUMNS, Maker
from .shapes import Shapes

_STORED = """WITH wanted (node, epoch, sequence) AS (VALUES {})
    SELECT b.node, b.epoch, b.sequence, r.merkle_root, b.id
    FROM wanted w CROSS JOIN batch b CROSS JOIN batch_root r
    WHERE b.node = w.node AND b.epoch = w.epoch AND b.sequence = w.sequence AND r.batch = b.id"""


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


class Written(NamedTuple):
    results: list[Result]  # of each delivery
    stored: list[list[SplitBatch]]  # of each run, the batches that were no duplicates
    last_batch: int  # the highest id among the new ones, or 0


class Batches:
    def __init__(self, db: Database) -> None:
        self._db, self.names, self._shapes = db, Names(db), Shapes(db)

    def forget(self) -> None:
        """After a rollback, the rows whose ids are in memory may be gone."""
        self.names.forget()
        self._shapes.forget()

    def write(self, group: Sequence[Delivery], runs: Sequence[Run], commit: Commit) -> Written:
        db, nodes = self._db, commit.nodes
        names = [(nodes[d.node].id, d.batch.epoch, d.batch.sequence, d.merkle_root) for d in group]
        seals = list(zip(names, (each.seal for each in group), strict=True))
        for run in runs:
            node = nodes[run.node].id
            names += [batch.name(node) for batch in run.batches]
            seals.append((names[-1], run.seal))
        gone = set[BatchName]()
        if commit.reached.horizon:
            gone = retention.expired_among(db, names, nodes.values(), commit.acceptance)
        ids = self._stored(names)
        is_new = _first_of_each(names, gone | ids.keys())
        new_ids = db.reserve_ids("batch", sum(is_new)) if any(is_new) else ()
        ids.update(zip(compress(names, is_new), new_ids, strict=True))

        flags = iter(is_new)
        results = [Result.STORED if new else Result.DUPLICATE for new in islice(flags, len(group))]
        stored = [list(compress(run.batches, islice(flags, len(run.batches)))) for run in runs]
        if new_ids:
            new_runs = [
                structs.replace(r, batches=b) for r, b in zip(runs, stored, strict=True) if b
            ]
            self._store_new(list(compress(group, is_new)), new_runs, new_ids, commit)
        # A duplicate's seal is kept too, as the first copy may have had none.
        sealed = [(ids[name], seal) for name, seal in seals if seal and name not in gone]
        db.insert("seal", [(id, *structs.astuple(seal)) for id, seal in sealed], SKIP_CONFLICTS)
        for at, (each, name) in enumerate(zip(group, names, strict=False)):
            if each.seal and each.batch.source == NODE_SOURCE and name not in gone:
                node_row = nodes[each.node]
                if not checkpoints.apply(db, commit.acceptance, node_row, ids[name], each.batch):
                    results[at] = Result.UNMATCHED
        return Written(results, stored, max(new_ids, default=0))

    def _stored(self, names: list[BatchName]) -> dict[BatchName, int]:
        """The id of each stored batch that has the node, epoch and sequence of one of these."""
        found = {}
        for some in pieces(names):
            query = _STORED.format(",".join(["(?,?,?)"] * len(some)))
            for row in self._db.run(query, [part for name in some for part in name[:3]])[0]:
                found[row[:4]] = row[4]
        return found

    def _store_new(
        self, group: list[Delivery], runs: list[Run], ids: Sequence[int], commit: Commit
    ) -> None:
        db, (nodes, now, elapsed, device, acceptance, reached) = self._db, commit
        senders: list[Delivery | Run] = [*group, *runs]
        # Workers share the rows of profiles. Making them in one order rules out deadlock.
        keys = sorted({(nodes[each.node].device, each.profile) for each in senders})
        profiles = {key: self.names.profile((key[0], device, *key[1])) for key in keys}
        maker = Maker(db, self.names, self._shapes, acceptance, nodes, profiles, now, elapsed)
        parts = [maker.of_deliveries(group, ids[: len(group)])] if group else []
        parts += [maker.of_runs(runs, ids[len(group) :])] if runs else []
        self.names.label_new()
        for rows in parts:
            db.copy(f"batch ({', '.join(BATCH_COLUMNS)})", len(BATCH_COLUMNS), rows.batches)
            db.copy("batch_root", 2, rows.roots)
            self._shapes.note_use(rows.shapes, ids[-1])
            readings.store(db, rows, now, reached.expired_until)
        figures.add(db, ids, reached.expired_until)
        timed = [each for rows in parts for each in rows.timed]
        db.insert("batch_steps", [(id, *steps) for id, _, steps in timed])
        arrivals.note(db, now, ids[0], ids[-1])
        rollups.add_traffic(db, [each for rows in parts for each in rows.traffic], now)
        rollups.add_steps(db, [(profile, steps) for _, profile, steps in timed], now)


def _first_of_each(names: list[BatchName], held: set[BatchName]) -> list[bool]:
    """Whether each is neither held nor earlier in the list."""
    if not held and len(set(names)) == len(names):
        return [True] * len(names)
    flags = []
    for name in names:
        flags.append(name not in held)
        held.add(name)
    return flags
