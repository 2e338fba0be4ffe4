"""`server prove`. The root signs nothing that has not just passed the audit's checks, and a proof
that would not verify is never handed out."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.checkpoint import Range, chained_in
from pqcity_core.protocol.limits import MAX_PROOF_BYTES, MAX_PROOF_READINGS
from pqcity_core.protocol.proof import Selection, Unproved, verify
from pqcity_core.protocol.records import NODE_SOURCE

from .. import store
from ..control.roots import load_chain
from ..store import IDS_A_BATCH
from ..store.erased import ILL_FORMED
from ..store.progress import Progress
from . import statement, totals
from .audit import BATCHES_A_STEP, Audit
from .stored import Evidence, StoredBatch

# From what the audit reads, and not from the `readings` view, which could be made to omit some.
_CURRENT = """SELECT r.id, n.name AS node, o.name AS source, s.series, r.time FROM reading_text r
    JOIN series_info s ON s.id = r.series_id JOIN source o ON o.id = s.source
    JOIN node n ON n.id = o.node WHERE r.state = 1"""
_CARD_IS_GONE = "The card was revoked or replaced before its next checkpoint."


class NotYetProved(PqcityError):
    """The node's next checkpoint would change the answer."""

    def __init__(self, node: str, message: str) -> None:
        super().__init__(message)
        self.node = node


def prove(folder: Path, id: int) -> bytes:
    """Of any version of one reading."""
    with _checking(folder, f"Reading {id}") as evidence:
        if not evidence.db.row("SELECT 1 FROM reading WHERE id = ?", id):
            raise PqcityError(f"No reading has the id {id}. Take it from the `readings` view.")
        batch = evidence.batch_of(id)
        if not evidence.signed(batch):
            if not evidence.awaits_checkpoint(batch):
                raise PqcityError(f"Reading {id} cannot be proved. {_CARD_IS_GONE}")
            raise NotYetProved(
                batch.name,
                f"Reading {id} came on a channel and is not yet proved. Try again after its node's "
                "next checkpoint.",
            )
        evidence.accepted_from(batch)
        wanted = [(batch, [id])]
        return _verified(
            folder, statement.countersigned(evidence, batch.name, wanted, None, time.time())
        )


def prove_range(folder: Path, node: str, selection: Selection, *, as_it_is: bool) -> bytes:
    """Of the current readings in a range. Unless `as_it_is`, it raises `NotYetProved` if some of
    them are in no checkpoint yet. It takes as long as an audit of the node."""
    where, values = _where(node=node, source=selection.source, series=selection.series)
    with _checking(folder, "The range") as evidence:
        query = f"SELECT id FROM ({_CURRENT}) c WHERE {where} AND time >= ? AND time < ? LIMIT ?"
        rows = evidence.db.rows(
            query, *values, selection.since, selection.until, MAX_PROOF_READINGS + 1
        )
        if not rows:
            raise PqcityError(f"{node!r} has no such readings. Look in the `readings` view.")
        if len(rows) > MAX_PROOF_READINGS:
            raise PqcityError(
                f"A proof holds up to {MAX_PROOF_READINGS:,} readings. Narrow the range."
            )
        ids: dict[int, list[int]] = {}
        for (id,) in sorted(rows):
            ids.setdefault(id // IDS_A_BATCH, []).append(id)
        wanted = [(evidence.batch_of(each[0]), each) for each in ids.values()]
        is_awaited = any(evidence.awaits_checkpoint(batch) for batch, _ in wanted)
        if is_awaited and not as_it_is:
            raise NotYetProved(node, "Some of these readings are in no checkpoint yet.")
        chain = _audit_node(evidence, node)
        gaps = list(_gaps(evidence, node, selection, wanted, chain))
        if not (signed := [(batch, each) for batch, each in wanted if evidence.signed(batch)]):
            if not is_awaited:
                raise PqcityError(f"None of these readings can be proved. {_CARD_IS_GONE}")
            raise NotYetProved(node, "None of these readings is proved yet. Try again later.")
        selection = structs.replace(selection, gaps=gaps, as_of=chain.as_of)
        proof = statement.countersigned(evidence, node, signed, selection, time.time())
        if len(proof) > MAX_PROOF_BYTES:
            raise PqcityError(f"The proof would pass {MAX_PROOF_BYTES:,} bytes. Narrow the range.")
        return _verified(folder, proof)


class _Chain(NamedTuple):
    batches: set[int]  # the ids of all the node's
    spans: dict[int, list[Range]]  # by epoch, what its chained checkpoints cover
    lost: int
    as_of: float | None  # when the last of those checkpoints came


def _audit_node(evidence: Evidence, node: str) -> _Chain:
    """Raises `Unproved` if any of the node's batches fails."""
    audit, checked, spans = Audit(evidence.folder), set(), dict[int, list[Range]]()
    as_of = None
    for batch in _batches_of(evidence, node):
        for finding in audit.check(evidence, batch):
            if finding.what != "missing":
                raise Unproved(finding.detail)
            audit.lost += 1
        checked.add(batch.id)
        own = batch.seal and batch.source_name == NODE_SOURCE
        first = evidence.others(batch).get(batch.first) if own else None
        if first and (checkpoint := chained_in(first)):
            as_of = round(batch.time, 3)
            for each in checkpoint.ranges:
                spans.setdefault(each.epoch, []).append(each)
    for finding in totals.doubles(evidence.db, node):
        raise Unproved(finding.detail)
    return _Chain(checked, spans, audit.lost, as_of)


def _gaps(
    evidence: Evidence, node: str, selection: Selection, wanted: statement.Wanted, chain: _Chain
) -> Iterator[str]:
    """Why the range may lack readings."""
    counts, spans = Counter[str](), chain.spans
    for batch, ids in wanted:
        if batch.id not in chain.batches:
            raise Unproved("a reading is in a batch of another node")
        if not evidence.signed(batch):
            is_awaited = evidence.awaits_checkpoint(batch)
            why = "are not yet proved" if is_awaited else "were never signed by their card"
            counts[f"{why}, and are left out"] += len(ids)
        elif not any(r.first <= batch.sequence <= r.last for r in spans.get(batch.epoch, ())):
            counts["are outside the node's chain of checkpoints"] += len(ids)
    yield from (f"{count} readings {what}" for what, count in counts.items())
    if chain.lost:
        yield f"the store lacks {chain.lost} batches or checkpoints that the node signed for"
    expired = Progress(evidence.folder).latest_expired(node, evidence.reached)
    if expired is not None and selection.since <= expired:
        yield "retention may have removed some of its readings"
    place = selection.source, selection.series, selection.since, selection.until
    if any(scope.meets(*place) for scope in evidence.ledger.erased.get(node, ())):
        yield "the operator has erased readings that it may have held"


def _batches_of(evidence: Evidence, node: str) -> Iterator[StoredBatch]:
    query = "SELECT b.id FROM batch b JOIN node n ON n.id = b.node WHERE n.name = ? ORDER BY b.id"
    ids = [id for (id,) in evidence.db.rows(query, node)]
    for start in range(0, len(ids), BATCHES_A_STEP):
        some = ids[start : start + BATCHES_A_STEP]
        yield from evidence.batches(f"b.id IN {store.placeholders(some)} ORDER BY b.id", *some)


@contextmanager
def _checking(folder: Path, subject: str) -> Iterator[Evidence]:
    reached = Progress(folder).read()
    with store.open_store(folder, read_only=True) as db, db.snapshot():
        evidence = Evidence(folder, db)
        try:
            if evidence.has_gone_back(reached):
                raise Unproved("the database is an older copy")
            yield evidence
        except (Unproved, LookupError, *ILL_FORMED) as error:
            why = error if isinstance(error, Unproved) else "a batch is ill-formed"
            raise PqcityError(
                f"{subject} cannot be proved: {why}. Run `pqcity server audit`."
            ) from None


def _verified(folder: Path, proof: bytes) -> bytes:
    verify(proof, load_chain(folder)[0].key.fingerprint)
    return proof


def _where(**given: str | None) -> tuple[str, list[str]]:
    wanted = {column: value for column, value in given.items() if value is not None}
    return " AND ".join(f"{column} = ?" for column in wanted), list(wanted.values())
