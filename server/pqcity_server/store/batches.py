"""Stores a group of deliveries, inside the transaction that has locked their nodes."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import chain, compress, pairwise
from typing import NamedTuple

from msgspec import structs

from pqcity_core.protocol.records import NODE_SOURCE

from . import arrivals, checkpoints, figures, readings, retention, rollups
from .acceptance import Acceptance
from .database import SKIP_CONFLICTS, Database, pieces, placeholder_rows
from .delivery import BatchName, Delivery, Run, Span, SplitBatches
from .names import Names
from .nodes import NodeRow
from .progress import Reached
from .rows import BATCH_COLUMNS, RowBuilder
from .shapes import Shapes

_STORED = """WITH wanted (node, epoch, sequence) AS (VALUES {})
    SELECT b.node, b.epoch, b.sequence, r.merkle_root, b.id
    FROM wanted w CROSS JOIN batch b CROSS JOIN batch_root r
    WHERE b.node = w.node AND b.epoch = w.epoch AND b.sequence = w.sequence AND r.batch = b.id"""
_ANY_WITHIN = """WITH span (node, epoch, low, high) AS (VALUES {})
    SELECT 1 FROM span s WHERE (SELECT 1 FROM batch b WHERE b.node = s.node AND b.epoch = s.epoch
        AND b.sequence BETWEEN s.low AND s.high LIMIT 1) = 1 LIMIT 1"""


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
    stored: list[SplitBatches]  # of each run, the batches that were no duplicates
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
        is_new, ids = self._place(group, runs, commit)
        new_ids = [id for id in compress(ids, is_new) if id]
        results = [Result.STORED if new else Result.DUPLICATE for new in is_new[: len(group)]]
        # A duplicate's seal is kept too, as the first copy may have had none.
        seals = [
            (id, *structs.astuple(d.seal)) for id, d in zip(ids, group, strict=False) if d.seal
        ]
        stored, start = [], len(group)
        for run in runs:
            own = slice(start, start := start + len(run.batches))
            new = is_new[own]
            stored.append(run if all(new) else run.only([*compress(range(len(new)), new)]))
            if run.as_messages:
                seals += [(id, *s) for id, s in zip(ids[own], run.batches.seals(), strict=True)]
        if new_ids:
            new_runs = [run for run in stored if run.batches]
            self._store_new(list(compress(group, is_new)), new_runs, new_ids, commit)
        db.insert("seal", [row for row in seals if row[0]], SKIP_CONFLICTS)
        for at, (each, id) in enumerate(zip(group, ids, strict=False)):
            is_own = id and each.seal and each.batch.source == NODE_SOURCE
            node = nodes[each.node]
            if is_own and not checkpoints.apply(db, commit.acceptance, node, id, each.batch):
                results[at] = Result.UNMATCHED
        return Written(results, [run.batches for run in stored], max(new_ids, default=0))

    def _place(
        self, group: Sequence[Delivery], runs: Sequence[Run], commit: Commit
    ) -> tuple[list[bool], Sequence[int]]:
        """Whether each batch is new, and the id of its row, which is 0 if retention removed it."""
        db, nodes = self._db, commit.nodes
        names = [(nodes[d.node].id, d.batch.epoch, d.batch.sequence, d.merkle_root) for d in group]
        spans = [(node, epoch, sequence, sequence) for node, epoch, sequence, _ in names]
        spans += [span for run in runs for span in run.batches.spans(nodes[run.node].id)]
        may_repeat = self._may_repeat(spans)
        if spans and not (may_repeat or commit.reached.horizon):
            count = len(group) + sum(len(run.batches) for run in runs)
            return [True] * count, db.reserve_ids("batch", count)
        names += [name for run in runs for name in run.batches.names(nodes[run.node].id)]
        gone = set[BatchName]()
        if commit.reached.horizon:
            gone = retention.expired_among(db, names, nodes.values(), commit.acceptance)
        ids = self._stored(names) if may_repeat else {}
        is_new = _first_of_each(names, gone | ids.keys())
        new_ids = db.reserve_ids("batch", sum(is_new)) if any(is_new) else ()
        ids.update(zip(compress(names, is_new), new_ids, strict=True))
        return is_new, [0 if name in gone else ids[name] for name in names]

    def _may_repeat(self, spans: list[Span]) -> bool:
        """False if no two of them overlap, and none holds a stored batch."""
        if any(a[:2] == b[:2] and a[3] >= b[2] for a, b in pairwise(sorted(spans))):
            return True
        return any(
            self._db.row(_ANY_WITHIN.format(placeholder_rows(4, len(some))), *chain(*some))
            for some in pieces(spans)
        )

    def _stored(self, names: list[BatchName]) -> dict[BatchName, int]:
        """The id of each stored batch that has the node, epoch and sequence of one of these."""
        found = {}
        for some in pieces(names):
            query = _STORED.format(placeholder_rows(3, len(some)))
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
        builder = RowBuilder(
            db, self.names, self._shapes, acceptance, nodes, profiles, now, elapsed
        )
        parts = [builder.of_deliveries(group, ids[: len(group)])] if group else []
        parts += [builder.of_runs(runs, ids[len(group) :])] if runs else []
        self.names.label_new()
        for rows in parts:
            db.copy(f"batch ({', '.join(BATCH_COLUMNS)})", len(BATCH_COLUMNS), *rows.batches)
            db.copy("batch_root", 2, *rows.roots)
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
