"""Walks the store a few batches at a time. Each step is a short snapshot, so ingest goes on."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pqcity_core.protocol.batch import BatchId
from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.proof import Unproved
from pqcity_core.protocol.records import Kind, Record

from .. import config, registry
from ..db import Database
from ..recovery.tables import snapshot
from ..store.records import IDS_A_FRAME
from . import batches, totals
from .evidence import ILL_FORMED, Evidence, Frame, Reading
from .findings import Finding

FRAMES_A_STEP = 200
RECORDS_A_STEP = 20_000


class Audit:
    """The counts are complete once `findings` is exhausted."""

    def __init__(self, folder: Path) -> None:
        self.proved = 0  # readings, in every version, from batches with no finding
        self.unproved: Counter[str] = Counter()  # by node: readings that await a checkpoint
        self.outlived = 0  # superseded readings whose current version retention may have removed
        self.lost = 0  # batches that nodes signed for, and that predate a restore or this server
        self._folder = folder

    def findings(self) -> Iterator[Finding]:
        with registry.open_database(self._folder, read_only=True) as db:
            self._db, self._evidence = db, Evidence(self._folder, db)
            done, last = -(2**63), db.value("SELECT max(id) FROM frame") or 0
            while done < last:
                with snapshot(db):
                    done, found = self._step(done, last)
                yield from found
            yield from totals.findings(db, config.load(self._folder).retention_days)

    def _step(self, done: int, last: int) -> tuple[int, list[Finding]]:
        self._pruned = self._db.setting("pruned_before") is not None
        found: list[Finding] = []
        records = 0
        for frame in self._evidence.frames(done, FRAMES_A_STEP):
            size = frame.records if isinstance(frame.records, int) else 1
            ids = frame.first, frame.first + min(max(size, 1), IDS_A_FRAME) - 1
            try:
                found += self._check(frame)
            except Unproved as error:
                found.append(Finding("forged", frame.name, *ids, f"this batch fails: {error}"))
            except ILL_FORMED:
                found.append(Finding("edited", frame.name, *ids, "this batch is ill-formed"))
            done, records = frame.id, records + ids[1] - ids[0] + 1
            if records > RECORDS_A_STEP:
                break
        return done if records else last, found

    def _check(self, frame: Frame) -> list[Finding]:
        signed = self._evidence.signed(frame)
        count, root = signed or (min(frame.records, IDS_A_FRAME), frame.root)
        readings, others = self._evidence.readings(frame), self._evidence.others(frame)
        if found := list(batches.compare(frame, readings, others, count, root)):
            return found
        for reading in readings:
            if reading.standing != 1:
                found += self._superseded(frame, reading)
        if frame.seal:
            found += self._listed(frame, others)
        if readings and not signed:
            self.unproved[frame.name] += len(readings)
        elif not found:
            self.proved += len(readings)
        return found

    def _superseded(self, frame: Frame, reading: Reading) -> Iterator[Finding]:
        """The version that stands must outrank it, unless retention took the one that did."""
        row = self._db.row(
            "SELECT f.epoch, f.sequence, r.id FROM reading r"
            f" JOIN frame f ON f.id = r.id / {IDS_A_FRAME}"
            " WHERE r.source = ? AND r.key = ? AND r.stream = ? AND r.standing = 1",
            *(reading.source, reading.key, reading.stream),
        )
        rank = frame.epoch, frame.sequence, reading.id % IDS_A_FRAME
        if row and (row[0], row[1], row[2] % IDS_A_FRAME) >= rank:
            return
        if self._pruned and (not row or row[2] > reading.id):
            self.outlived += 1
            return
        instead = f"the older version {row[2]} stands" if row else "no version stands"
        detail = f"{batches.describe(reading)} is marked as superseded, and {instead}"
        yield Finding("hidden", frame.name, reading.id, reading.id, detail)

    def _listed(self, frame: Frame, others: dict[int, Record]) -> Iterator[Finding]:
        """Each batch in a checkpoint was receipted, so it was here."""
        listed: list[BatchId] = []
        for record in others.values():
            if record.kind == Kind.CHECKPOINT:
                with suppress(Refused):
                    listed += decode(record.body, list[BatchId])
        query = "SELECT 1 FROM frame WHERE node = ? AND epoch = ? AND sequence = ? AND root = ?"
        query += " UNION ALL SELECT 1 FROM pruned WHERE node = ? AND root = ?"
        for id in listed:
            if self._db.row(query, frame.node, id.epoch, id.sequence, id.root, frame.node, id.root):
                continue
            if id.epoch < 1000 * _whole_since(self._db, frame.node):
                self.lost += 1
                continue
            detail = (
                f"a checkpoint lists a batch of {id.count} records (epoch {id.epoch}, sequence "
                f"{id.sequence}) that is not in the store"
            )
            yield Finding("missing", frame.name, None, None, detail)


def _whole_since(db: Database, node: int) -> float:
    """An epoch is the server's clock, in milliseconds. Earlier batches went to another store."""
    enrolled = db.value("SELECT min(created) FROM identity WHERE node = ?", node)
    return max(float(db.setting("restored") or 0), float(enrolled or 0) - 1)
