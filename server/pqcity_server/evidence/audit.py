"""Walks the store a few batches at a time. Each step is a short snapshot, so ingest goes on."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pqcity_core.protocol.proof import Unproved
from pqcity_core.protocol.records import Record

from .. import store
from ..store import IDS_A_BATCH
from ..store.erased import ERASED, ILL_FORMED, is_erased_by_server
from ..store.readings import CURRENT, REPEAT
from ..store.retention import reading_digest
from . import batches, chain, totals
from .findings import Finding
from .stored import Evidence, Reading, StoredBatch

BATCHES_A_STEP = 200
RECORDS_A_STEP = 20_000
_VERSIONS = f"""SELECT r.id, r.json, b.epoch, b.sequence, r.id % {IDS_A_BATCH}
    FROM reading_text r JOIN batch b ON b.id = r.id / {IDS_A_BATCH}
    WHERE b.node = ? AND r.source = ? AND r.key = ? AND r.series_id = ? AND r.state"""


class _Version(NamedTuple):
    id: int
    json: str
    rank: tuple[int, ...]


class Audit:
    """The counts are complete once `findings` is exhausted."""

    def __init__(self, folder: Path) -> None:
        self.proved = 0  # readings, in every version, from batches with no finding
        self.unproved: Counter[str] = Counter()  # by node: readings in no checkpoint
        self.never_proved: Counter[str] = Counter()  # those of them whose card is gone
        self.outlived = 0  # superseded readings whose current version retention has removed
        self.lost = 0  # batches and checkpoints that nodes signed for, and that a restore lost
        self.erased = 0  # records that `server erase` took
        self._folder, self._missed = folder, set[bytes | None]()

    def findings(self) -> Iterator[Finding]:
        with store.open_store(self._folder, read_only=True) as db:
            evidence = Evidence(self._folder, db)
            done, last = -(2**63), db.value("SELECT max(id) FROM batch") or 0
            while done < last:
                found, records = [], 0
                with db.snapshot():
                    evidence.catch_up()
                    for batch in evidence.batches(
                        "b.id > ? ORDER BY b.id LIMIT ?", done, BATCHES_A_STEP
                    ):
                        found += self.check(evidence, batch)
                        done, records = batch.id, records + len(_ids(batch))
                        if records > RECORDS_A_STEP:
                            break
                done = done if records else last
                yield from found
            yield from totals.findings(evidence)

    def notes(self) -> Iterator[str]:
        """What is no finding, but explains the counts."""
        for node, count in sorted((self.unproved - self.never_proved).items(), key=str):
            waiting = "1 reading awaits" if count == 1 else f"{count:,} readings await"
            yield f"not yet proved: {node!r}: {waiting} a checkpoint"
        for node, count in sorted(self.never_proved.items(), key=str):
            why = "from a card that was revoked or replaced before its next checkpoint"
            yield f"never to be proved: {node!r}: {count:,} of its readings, {why}"
        if self.lost:
            yield f"note: {self.lost:,} batches from before a restore have not come again"
        if self.erased:
            yield f"note: {self.erased:,} records were erased with `pqcity server erase`"
        if self.outlived:
            yield f"note: {self.outlived:,} superseded readings have no current version left"

    def check(self, evidence: Evidence, batch: StoredBatch) -> list[Finding]:
        """Inside a snapshot."""
        where = batch.name, _ids(batch)[0], _ids(batch)[-1]
        try:
            return self._check(evidence, batch)
        except Unproved as error:
            return [Finding("forged", *where, f"this batch fails: {error}")]
        except ILL_FORMED:
            return [Finding("edited", *where, "this batch is ill-formed")]

    def _check(self, evidence: Evidence, batch: StoredBatch) -> list[Finding]:
        signed = evidence.signed(batch)
        count, merkle_root = signed or (min(batch.records, IDS_A_BATCH), batch.merkle_root)
        readings, others = evidence.readings(batch), evidence.others(batch)
        if found := list(batches.compare(batch, readings, others, count, merkle_root)):
            return found
        card = evidence.accepted_from(batch)
        found += self._erased(evidence, batch, others)
        for reading in readings:
            if reading.state != CURRENT:
                found += self._not_current(evidence, batch, reading)
        for gap in chain.gaps(evidence, batch, others) if batch.seal else ():
            if gap.merkle_root and gap.merkle_root in self._missed:
                continue
            self._missed.add(gap.merkle_root)
            self.lost += gap.batches * gap.by_restore
            found += [Finding("missing", batch.name, None, None, gap.detail)] * (not gap.by_restore)
        versions = sum(reading.state != REPEAT for reading in readings)
        if versions and not signed:
            self.unproved[batch.name] += versions
            if not batch.awaits_checkpoint_from(card):
                self.never_proved[batch.name] += versions
        elif not found:
            self.proved += versions
        return found

    def _erased(
        self, evidence: Evidence, batch: StoredBatch, records: dict[int, Record]
    ) -> Iterator[Finding]:
        for id, record in records.items():
            if record.kind == ERASED:
                if is_erased_by_server(record, batch.name, evidence.ledger.acceptance):
                    self.erased += 1
                else:
                    yield Finding("removed", batch.name, id, id, "it is wrongly marked as erased")

    def _not_current(
        self, evidence: Evidence, batch: StoredBatch, reading: Reading
    ) -> Iterator[Finding]:
        """The current version or a repeat of it must outrank this one, or have the same text.
        Failing that, retention must have taken a version that did."""
        place = batch.node, reading.source, reading.key, reading.series_id
        rank = batch.epoch, batch.sequence, reading.id % IDS_A_BATCH

        def versions(state: str) -> Iterator[_Version]:
            for id, json, *ranked in evidence.db.rows(f"{_VERSIONS} {state}", *place):
                yield _Version(id, json, tuple(ranked))

        if current := next(versions(f"= {CURRENT}"), None):
            repeats = (each for each in versions(f"!= {CURRENT}") if each.json == current.json)
            if current.json == reading.json or current.rank >= rank:
                return
            if any(each.rank >= rank for each in repeats):
                return
        digest = reading_digest(batch.source_name, reading.series, reading.key)
        expired = evidence.has_expired(batch, digest)
        if expired and expired >= rank[:2]:
            self.outlived += reading.state != REPEAT
            return
        instead = f"the older version {current.id} is current" if current else "none is current"
        detail = f"{batches.describe(reading)} is marked as superseded, and {instead}"
        yield Finding("hidden", batch.name, reading.id, reading.id, detail)


def _ids(batch: StoredBatch) -> range:
    size = batch.records if isinstance(batch.records, int) else 1
    return range(batch.first, batch.first + min(max(size, 1), IDS_A_BATCH))
