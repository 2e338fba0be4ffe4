"""Removes what has aged out, a little at a time so that ingest goes on.

Batches go whole and oldest first. So every batch that remains still has its Merkle root, and the
checkpoint that proves it, which came later. A tagged row in `expired` stands for what went, so that
it is never stored again, and so that the audit can tell retention from tampering.

A batch that a forwarding target has not had stays for up to the target's `spare_days` longer.
Cursors are in the database and that limit is not, so a cursor can hasten no removal, and delay one
by no more than the limit.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from pqcity_core.observation import interpret
from pqcity_core.overlay import FAR
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.checkpoint import chained_in, link
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.limits import FIRST_HEARTBEAT
from pqcity_core.protocol.records import NODE_SOURCE, Kind

from ..config.forward import Target
from . import arrivals, cursors, figures, members, rollups, troubles
from .acceptance import Acceptance, Accepted
from .database import IDS_A_BATCH, Database, Row
from .delivery import BatchName
from .erased import ERASED, ILL_FORMED, is_erased_by_server, load
from .nodes import NodeRow
from .progress import Progress

DAY = 86_400
BATCHES_A_STEP = 500
RECORDS_A_STEP = 20_000
_OLDEST = """SELECT b.id, n.name, r.merkle_root, b.time, b.elapsed, p.mode = 'message', b.tag,
    b.node, b.epoch, b.sequence, b.records FROM batch b
    LEFT JOIN node n ON n.id = b.node LEFT JOIN profile p ON p.id = b.profile
    LEFT JOIN batch_root r ON r.batch = b.id ORDER BY b.id LIMIT ?"""
_BY_BATCH = {  # the column of each table that holds a batch's id
    "batch": "id",
    "batch_root": "batch",
    "batch_steps": "batch",
    "cover": "last_batch",
    "seal": "batch",
    "shape": "last_batch",
}
# The versions that are about to go, of readings that will still have another.
_OUTLIVED = """SELECT r.id FROM reading r
    WHERE r.id < ? AND EXISTS (SELECT 1 FROM reading later WHERE later.state != 1
        AND (later.source, later.key, later.series_id) = (r.source, r.key, r.series_id)
        AND later.id >= ?)"""


class _OldBatch(NamedTuple):
    """A row of `_OLDEST`."""

    id: int
    node_name: str
    merkle_root: bytes
    time: float
    elapsed: int
    as_message: int
    tag: object  # of any type, if the row was edited
    node: int
    epoch: int
    sequence: int
    records: int

    def is_accepted(self, acceptance: Acceptance) -> bool:
        accepted = Accepted(
            self.id,
            self.node_name,
            self.merkle_root,
            self.time,
            self.elapsed,
            bool(self.as_message),
        )
        return isinstance(self.tag, bytes) and bool(acceptance.identity_of(accepted, self.tag))


def expire(
    db: Database,
    acceptance: Acceptance,
    progress: Progress,
    overdue: Callable[[int], float],
    targets: Sequence[Target] = (),
) -> None:
    """One step. `overdue` is given the server's counted time at which a batch came, and returns
    the seconds since that batch aged out, which are negative until it does."""
    if not _due(db, acceptance, overdue, targets):
        return
    with db.transaction(alone=True):
        if not (batches := _due(db, acceptance, overdue, targets)):
            return
        horizon = batches[-1].id + 1
        end = horizon * IDS_A_BATCH
        query = "SELECT series_id, key, time FROM reading WHERE id < ? AND state + 0 = 1"
        counted = [row for row in db.rows(query, end) if row[2] is not None]
        latest = max(each.time for each in batches)
        until = max([latest] + [row[2] for row in counted])
        _note_expired(db, acceptance, batches, end)
        by_node, are_all_known = _latest_times(db, acceptance, batches, progress.read().horizon)
        progress.note_times(horizon, by_node, -FAR if are_all_known else until)
        progress.expiring(horizon, until)
        figures.note_expiring(db, end)
        rollups.note_expired(db, counted)
        cursors.skip_expired(db, end)
        for table, column in (
            ("reading", "id"),
            ("record", "id"),
            ("checkpoint", "id"),
            ("correction", "reading"),
        ):
            db.change(f"DELETE FROM {table} WHERE {column} < ?", end)
        members.expand_before_expiry(db, horizon)
        for table, column in _BY_BATCH.items():
            db.change(f"DELETE FROM {table} WHERE {column} < ?", horizon)
        db.change(
            "DELETE FROM arrival WHERE minute < ? AND last_batch < ?", int(latest) + 1, horizon
        )
        troubles.expire(db, horizon)
        db.set("retention", "has removed readings")  # for the panels


def older_than(db: Database, time: float) -> int:
    """How many readings were received before `time`."""
    return int(db.value(f"SELECT sum(readings) FROM batch WHERE {arrivals.between(0, time)}") or 0)


def expired_rank(
    db: Database, acceptance: Acceptance, node: int, name: str, digest: bytes
) -> tuple[int, int] | None:
    """None unless retention has removed what `digest` names."""
    query = "SELECT epoch, sequence, tag FROM expired WHERE node = ? AND digest = ?"
    if (row := db.row(query, node, digest)) and acceptance.is_row_tag(
        row[2], "expired", name, digest, *row[:2]
    ):
        return row[0], row[1]
    return None


def expired_among(
    db: Database, names: Sequence[BatchName], nodes: Iterable[NodeRow], acceptance: Acceptance
) -> set[BatchName]:
    """Those of these batches that retention has removed."""
    roots = defaultdict[int, list[bytes]](list)
    for node, _, _, merkle_root in names:
        roots[node].append(merkle_root)
    query = "SELECT digest FROM expired WHERE node = ? AND digest IN {}"
    gone = {
        (node.id, digest)
        for node in nodes
        for (digest,) in db.among(query, roots[node.id], node.id)[0]
        if expired_rank(db, acceptance, node.id, node.name, digest)
    }
    found = {name for name in names if (name[0], name[3]) in gone} if gone else set()
    _note_latest(db, [name[:3] for name in found])
    return found


def reading_digest(source: str, series: str, key: str) -> bytes:
    return sha256(encode(("reading", source, series, key))).digest()


def add_expired(db: Database, acceptance: Acceptance, rows: Iterable[Row]) -> None:
    """Each is a node's id and name, a digest, an epoch and a sequence. The last one wins."""
    tagged = {
        (node, digest): (node, digest, *rank, acceptance.row_tag("expired", name, digest, *rank))
        for node, name, digest, *rank in rows
    }
    db.insert(
        "expired",
        list(tagged.values()),
        "ON CONFLICT (node, digest) DO UPDATE SET epoch = excluded.epoch, tag = excluded.tag,"
        " sequence = excluded.sequence"
        " WHERE (excluded.epoch, excluded.sequence) >= (expired.epoch, expired.sequence)",
    )


def _due(
    db: Database, acceptance: Acceptance, overdue: Callable[[int], float], targets: Sequence[Target]
) -> list[_OldBatch]:
    """A row whose tag does not hold has no say: it goes when a later batch does."""
    due, records = [], 0
    places = [(cursors.position(db, each.name) or 0, each.spare_days * DAY) for each in targets]
    for batch in map(_OldBatch._make, db.rows(_OLDEST, BATCHES_A_STEP)):
        if batch.is_accepted(acceptance):
            last_id = (batch.id + 1) * IDS_A_BATCH - 1
            spared = max((seconds for place, seconds in places if place < last_id), default=0)
            if overdue(batch.elapsed) <= spared or records > RECORDS_A_STEP:
                break
            due.append(batch)
            records += batch.records
    return due


def _latest_times(
    db: Database, acceptance: Acceptance, batches: list[_OldBatch], start: int
) -> tuple[dict[str, float], bool]:
    """The time of each node's latest reading in these batches, and whether they account for every
    id from `start` on. Proofs believe this, so it is read only from what a batch's tag covers.

    What was taken out of the store may have had any date, so its node gets `FAR`. A gap in the ids
    shows no such loss: a restore leaves one too, and so does a rollback in PostgreSQL.
    """
    latest, unknown = dict[str, float](), batches[-1].id + 1 - max(start, 1)
    for old in batches:
        time = FAR
        with suppress(*ILL_FORMED, IndexError):
            if (batch := load(db, old.id)) and _is_whole(db, acceptance, old, batch):
                bodies = (each.body for each in batch.records if each.kind == Kind.READING)
                times = (interpret(body).time for body in bodies)
                time = max((each for each in times if each is not None), default=-FAR)
        if time > latest.get(old.node_name, -FAR):
            latest[old.node_name] = time
        unknown -= old.id >= start
    return latest, unknown <= 0


def _is_whole(db: Database, acceptance: Acceptance, old: _OldBatch, batch: Batch) -> bool:
    """Whether it is as it came or as the server erased it, and names nothing that is gone."""
    erased = (each for each in batch.records if each.kind == ERASED)
    return (
        batch.merkle_root() == old.merkle_root
        and all(is_erased_by_server(each, old.node_name, acceptance) for each in erased)
        and not (batch.source == NODE_SOURCE and _shows_removal(db, acceptance, old, batch))
    )


def _shows_removal(db: Database, acceptance: Acceptance, old: _OldBatch, batch: Batch) -> bool:
    """After `_note_expired`. What a checkpoint names was stored before it, so retention must have
    taken that by now, unless ingest noted that something was lacking from the start."""
    if not (batch.records and (checkpoint := chained_in(batch.records[0]))):
        return False
    id, own = old.id * IDS_A_BATCH, link(batch.records[0].body)
    lacked = db.value("SELECT lacked FROM checkpoint WHERE id = ?", id)
    if acceptance.is_row_tag(lacked, "lacked", old.node_name, own):
        return False
    covered = members.load(db, id, checkpoint)
    named = filter(None, (checkpoint.previous, *(each.merkle_root for each in covered)))
    return not checkpoint.covers(covered) or not all(
        expired_rank(db, acceptance, old.node, old.node_name, digest) for digest in named
    )


def _note_expired(db: Database, acceptance: Acceptance, batches: list[_OldBatch], end: int) -> None:
    """The audit believes these rows, so each is made only from what a batch's tag covers."""
    positions: dict[int, list[int]] = {}
    query = f"SELECT id FROM checkpoint WHERE id < ? UNION {_OUTLIVED}"
    for (id,) in db.rows(query, end, end, end):
        positions.setdefault(id // IDS_A_BATCH, []).append(id % IDS_A_BATCH)
    gone: list[Row] = []
    for old in batches:
        id, node, name, merkle_root = old.id, old.node, old.node_name, old.merkle_root
        gone.append((node, name, merkle_root, 0, 0))
        with suppress(*ILL_FORMED, IndexError):
            if id in positions and (batch := load(db, id)) and batch.merkle_root() == merkle_root:
                gone += [(node, name, *each) for each in _digests(batch, positions[id])]
    add_expired(db, acceptance, sorted(gone, key=lambda row: row[3:]))
    _note_latest(db, [(old.node, old.epoch, old.sequence) for old in batches])


def _digests(batch: Batch, positions: list[int]) -> Iterator[tuple[bytes, int, int]]:
    for record in (batch.records[at] for at in positions):
        if record.kind == Kind.CHAINED_CHECKPOINT:
            yield link(record.body), 0, 0
        elif record.kind == Kind.READING:
            digest = reading_digest(batch.source, record.series, interpret(record.body).key)
            yield digest, batch.epoch, batch.sequence


def _note_latest(db: Database, batches: list[Row]) -> None:
    """Each is the node, epoch and sequence of an expired batch, which its node may still keep."""
    places = sorted(row for row in batches if row[2] < FIRST_HEARTBEAT)
    for node, (epoch, sequence) in {node: place for node, *place in places}.items():
        db.change(
            "UPDATE node SET expired_epoch = ?, expired_sequence = ?"
            " WHERE id = ? AND (expired_epoch, expired_sequence) < (?, ?)",
            epoch,
            sequence,
            node,
            epoch,
            sequence,
        )
