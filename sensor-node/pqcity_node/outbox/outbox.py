"""Batches on their way from capture to receipt.

Records go straight into a batch, in the transaction that moves their source's cursor. A batch may
grow until it is first handed to the sender, and only within the run that began it, so its members
are fixed before any sending. Every method may be called from any thread.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.checkpoint import Range
from pqcity_core.protocol.compact import derive_seed
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.limits import (
    EPOCH_SLACK_MS,
    MAX_BATCH_BYTES,
    MAX_CHECKPOINT_BATCHES,
    MAX_LABEL,
    MAX_RECORD_BYTES,
)
from pqcity_core.protocol.records import NODE_SOURCE, Kind, Record
from pqcity_core.protocol.thresholds import read_thresholds

from ..readings import clock
from ..readings.items import Item
from ..readings.processing.crossings import Crossings
from ..readings.redaction import redact
from . import old_image, proving, room, seen, undated, units
from .activity import Activity
from .file import OutboxFile, State, Summary, summary, total
from .intake import Intake
from .packing import Packer
from .processing import windows
from .settings import OutboxSettings
from .sink import Earlier, OutboxFull
from .source_errors import without_name

log = logging.getLogger(__name__)
BATCH_BYTES = MAX_BATCH_BYTES - 4096  # leaves room for the batch's own fields


class Settled(NamedTuple):
    """What a receipt made of a batch."""

    state: State
    unproved: BatchId | None = None  # if a checkpoint is to cover it
    unmatched: bool = False  # it is a chained checkpoint, whose members the server needs listed


@dataclass
class _Growing:
    began: float
    sequence: int | None = None
    records: list[Record] = field(default_factory=list)
    size: int = 0


class Outbox:
    def __init__(
        self,
        folder: Path,
        config: OutboxSettings,
        on_capture: Callable[[int], None] = lambda count: None,
        epoch: int = 0,
        delivered: Mapping[str, float] = {},
        on_probation: bool = False,
    ) -> None:
        """`epoch` and `delivered` are what enrolment gave."""
        self.config, self._delivered = config, delivered
        self._file, self._on_capture = OutboxFile(folder, on_probation), on_capture
        self._packer, self.activity = Packer(), Activity()
        self._growing: dict[str, _Growing] = {}
        self._totals: dict[tuple[str, State], int] = {}
        self._generation = self._file.generation
        self._epoch: int = max(self._file.note("epoch") or 0, epoch)
        self._before_sync: int | None = None  # the first batch captured before this run's sync
        self._synced = self._closes_all = False
        self._full: str | None = None
        self._unnoted_loss, self._loss = 0, ""
        self._unproved: int | None = None  # counted once, and then kept up
        self._cited_through: int | None = None  # by the last sync that was sent
        # Seeds derive from this, so that a channel need not send them. It is never saved.
        self.seed_key = os.urandom(32)
        self._intake = Intake(
            self._file, self._packer, lambda: self.config.outbox, delivered, self._append
        )
        self.clock = self._intake.clock
        with suppress(OutboxFull):  # the next start tries again
            undated.migrate(self._file)
        if delivered:
            with suppress(OutboxFull), self._file.use(write=True):
                self._intake.take_up_enrolment(epoch)
        # For a sync, the epoch and sequence of the newest batch that earlier runs can have sent.
        self.sent_through: tuple[int, int] | None = None
        with suppress(OutboxFull), self._file.use() as db:
            # With no epoch, as after damage, its own batches would seem another's.
            if self._file.note("epoch") and any(inherited := old_image.inherited(db)):
                self.sent_through = self._epoch, old_image.sent_through(self._file)
                self._intake.inherited = inherited

    # The sources' side, as `Sink` describes it.

    def capture(self, source: str, items: Iterable[Item], cursor: bytes | None = None) -> int:
        try:
            with self._file.use(write=True):
                count, full = self._intake.capture(source, items, cursor)
            if full:  # after the commit, so that the room that was made stays
                raise OutboxFull(full)
        except OutboxFull as error:
            if self._full != str(error):
                log.error("%s", error)
            self._full = str(error)
            raise
        if count:
            self._full = None
            self.activity.note(source, time.monotonic())
            self._on_capture(count)
        return count

    def allow_series(self, source: str, most: int) -> None:
        self._intake.series_caps[source] = most

    def cursor(self, source: str) -> bytes | None:
        with self._file.use() as db:
            row = db.execute("SELECT cursor FROM source WHERE name = ?", (source,)).fetchone()
        return row[0] if row else None

    def earlier(self, source: str, items: Sequence[Item]) -> list[Earlier | None]:
        with self._file.use() as db:
            row = db.execute("SELECT id FROM source WHERE name = ?", (source,)).fetchone()
            if not row:
                return [None] * len(items)
            as_captured, _ = units.keep_apart(db, row[0], items)
            return seen.earlier(db, row[0], as_captured)

    def delivered(self) -> Mapping[str, float]:
        return self._delivered

    def forget(self, source: str, before: float) -> None:
        with suppress(OutboxFull), self._file.use(write=True) as db:
            seen.forget(db, self._file.source_id(source), before)

    def backlog(self) -> int:
        return self._total("readings", State.PENDING)

    def report(self, source: str, error: str | None) -> None:
        with suppress(OutboxFull), self._file.use(write=True):
            self._file.set_error(source, error and redact(without_name(source, error)))

    def count_lost(self, readings: int, cause: str = "") -> None:
        with self._file.lock:
            self._unnoted_loss += readings
            self._loss = cause if readings > 0 else self._loss
            with suppress(OutboxFull):
                with self._file.use(write=True):
                    self._file.count_lost(self._unnoted_loss, self._loss)
                self._unnoted_loss = 0

    def date_waiting_readings(self) -> str | None:
        """Moves into batches all that can be dated. Says why, if readings still wait."""
        try:
            while self._waiting_for_clock():
                present = clock.now()
                right = self.clock.is_right(present)
                with self._file.use(write=True):
                    dated = undated.take_datable(self._file, present, right)
                    for source, items in (dated or {}).items():
                        self._intake.queue(source, items)
                if dated is None:
                    return undated.WAITING
                self._on_capture(sum(map(len, dated.values())))
        except OutboxFull as error:
            return f"Readings that wait for the clock cannot be dated: {error}."
        return None

    def close_windows(self, *, all_open: bool = False) -> None:
        """Queues the windows that have ended with no later reading. One that is sent early is
        sent again if it gets more."""
        self._closes_all = all_open
        with suppress(OutboxFull):
            now = clock.now().clock
            with self._file.use() as db:
                held = self._intake.inherited.window
                if not windows.any_due(db, math.inf if all_open else now, held):
                    return
            with self._file.use(write=True) as db:
                if all_open:
                    windows.make_all_due(db)
                self._intake.queue_windows(now)
            self._on_capture(1)

    # The sender's side.

    def thresholds_version(self) -> bytes:
        with self._file.use():
            return self._file.note("thresholds_version") or b""

    def keep_thresholds(self, version: bytes, data: bytes) -> None:
        """As the server has sent them. Raises `Refused` if they cannot be read."""
        crossings = Crossings(read_thresholds(data))
        with self._file.use(write=True):
            self._file.set_note("thresholds", data)
            self._file.set_note("thresholds_version", version)
            self._intake.processor.crossings = crossings

    def synced(
        self, epoch: int, store: bytes, overtaken_until: dict[str, float] | None = None
    ) -> bool:
        """Takes up a new epoch. If the server's store is another, says so and queues all it kept.

        What this run captured before its first sync joins the new epoch: on a card restored from
        an old image it would otherwise rank below versions that are in truth older.
        """
        with self._file.use(write=True) as db:
            if self._epoch > epoch + EPOCH_SLACK_MS:  # from a wrong clock; the server rejects it
                db.execute("UPDATE batch SET epoch = ?1 WHERE epoch > ?1", (epoch,))
                self._epoch = epoch
            self._epoch = max(self._epoch, epoch)
            self._file.set_note("epoch", self._epoch)
            if self.sent_through and overtaken_until is not None:
                log.warning("this card is an old image; what it has since reported is left out")
                self._intake.take_up_old_image(overtaken_until)
            old_image.note_synced(db)
            if self._before_sync is not None:
                update = "UPDATE batch SET epoch = ? WHERE sequence >= ?"
                db.execute(update, (self._epoch, self._before_sync))
            if restored := self._file.note("store") != store:
                self._file.set_note("store", store)
                kept = f"SELECT sequence FROM batch WHERE state = {State.KEPT:d}"
                db.execute(f"DELETE FROM unproved WHERE sequence IN ({kept})")
                self._move(State.KEPT, State.PENDING)
            if self._cited_through is not None:
                self._file.set_note("cited_through", self._cited_through)
        self._before_sync, self._synced = None, True
        if self.sent_through:
            self.sent_through, self._intake.inherited = None, old_image.Inherited()
            self.close_windows(all_open=self._closes_all)
        return bool(restored)

    def receipted(self) -> tuple[bytes, list[Range]]:
        """For a sync: the server's store, and batches that it should hold."""
        with suppress(OutboxFull), self._file.use() as db:
            first = db.execute("SELECT min(sequence) FROM batch WHERE state = ?", (State.PENDING,))
            self._cited_through = (first.fetchone()[0] or self._file.next_sequence()) - 1
            cited = proving.receipted_since(self._file, self._file.note("cited_through"))
            return self._file.note("store") or b"", cited
        return b"", []

    def ready(self, limit: int, *, flush: bool = False, only_own: bool = False) -> list[int]:
        """The sequences of the oldest batches that are full or have waited enough. The node's own,
        which are checkpoints, are those with no readings."""
        with self._file.use() as db:
            self._refresh()
            young = time.monotonic() - self.config.flush_interval
            held = {b.sequence for b in self._growing.values() if b.began > young and not flush}
            own = "AND readings = 0" * only_own
            query = f"SELECT sequence FROM batch WHERE state = ? {own} ORDER BY sequence LIMIT ?"
            rows = db.execute(query, (State.PENDING, limit + len(held))).fetchall()
        return [sequence for (sequence,) in rows if sequence not in held]

    def take(self, sequence: int) -> Batch | None:
        """Fixes the batch's members. None if it has been dropped or has rotted."""
        with self._file.use() as db:
            query = "SELECT source, epoch, seed, records FROM batch WHERE sequence = ?"
            if not (row := db.execute(query, (sequence,)).fetchone()):
                return None
            source, epoch, seed, packed = row
            self._file.last_sequence = max(self._file.last_sequence, sequence)
            if source in self._growing and self._growing[source].sequence == sequence:
                del self._growing[source]
            if records := self._packer.unpack(packed):
                return Batch(source, epoch, sequence, seed, records)
        log.error("batch %d is unreadable, and is quarantined", sequence)
        self.settle({sequence: Settled(State.REJECTED)}, 0)
        return None

    def settle(self, outcomes: Mapping[int, Settled], sent: int) -> None:
        """Notes receipts, and `sent` more bytes on the wire."""
        with self._file.use(write=True) as db:
            self._refresh()
            for sequence, (state, unproved, unmatched) in outcomes.items():
                for readings, size, members in db.execute(
                    "UPDATE batch SET state = ? WHERE sequence = ? AND state = ?"
                    " RETURNING readings, size, id",
                    (state, sequence, State.PENDING),
                ).fetchall():
                    self._count(State.PENDING, -readings, -size)
                    self._count(state, readings, size)
                    if unmatched and members:
                        self._write_own(Record(Kind.LISTED_CHECKPOINT, "", members))
                if unproved:
                    insert = "INSERT OR IGNORE INTO unproved VALUES (?, ?)"
                    added = db.execute(insert, (sequence, encode(unproved))).rowcount
                    self._unproved = None if self._unproved is None else self._unproved + added
            surplus = self._total("size", State.KEPT) - self.config.outbox.keep_mb * room.MB
            self._count(State.KEPT, 0, -room.drop(self._file, State.KEPT, surplus))
            self._file.add_to_note("bytes_sent", sent)
            self._file.set_note("last_receipt", time.time())

    def unproved(self) -> int:
        with self._file.use() as db:
            self._refresh()
            if self._unproved is None:
                self._unproved = db.execute("SELECT count(*) FROM unproved").fetchone()[0]
            return self._unproved

    def checkpoint_batches(self) -> int:
        """The most that one checkpoint covers. Their ids must not crowd a small outbox."""
        room_for = room.UNPROVED_SHARE * self.config.outbox.max_mb * room.MB / proving.ROW_BYTES
        return max(1, min(int(room_for), MAX_CHECKPOINT_BATCHES))

    def checkpoint(self) -> None:
        """Queues a checkpoint of the oldest unproved batches."""
        with self._file.use(write=True):
            if made := proving.next_checkpoint(self._file, self.checkpoint_batches()):
                self._write_own(*made)
            self._unproved = None

    def release(self) -> None:
        """Gives rejected batches another try, as after an upgrade of the server."""
        with self._file.use(write=True):
            self._move(State.REJECTED, State.PENDING)

    def summary(self) -> Summary:
        with self._file.use() as db:
            figures = summary(db)
        trouble = self._full or self._file.damage
        return figures._replace(
            lost=max(0, figures.lost + self._unnoted_loss),
            loss=redact(self._loss) if self._unnoted_loss > 0 else figures.loss,
            errors=figures.errors | ({"outbox": trouble} if trouble else {}),
        )

    def close(self) -> None:
        with self._file.lock:
            self._file.db.close()

    def _waiting_for_clock(self) -> bool:
        with self._file.use():
            return bool(self._file.note("undated"))

    def _append(self, source: str, records: list[Record], is_urgent: bool) -> None:
        self._refresh()
        batch, most = self._growing.pop(source, None), self.config.batch_size
        written = len(batch.records) if batch else 0
        for record in records:
            body, series = len(record.body), record.series
            if body > MAX_RECORD_BYTES or len(series) > MAX_LABEL or "\0" in series:
                log.error("%s: a record of %d bytes is past the limits; quarantined", source, body)
                self._write(source, _Growing(0, records=[record]), State.OVERSIZE)
                continue
            size = body + 4 * len(series) + 16
            if batch and (len(batch.records) >= most or batch.size + size > BATCH_BYTES):
                self._write(source, batch, written=written)
                batch, written = None, 0
            batch = batch or _Growing(time.monotonic())
            batch.records.append(record)
            batch.size += size
        if batch:
            self._write(source, batch, written=written)
            if len(batch.records) < most and not is_urgent:
                self._growing[source] = batch

    def _write(
        self, source: str, batch: _Growing, state: State = State.PENDING, written: int = 0
    ) -> None:
        """`written` of the batch's records are on disk already."""
        if written == len(batch.records):
            return
        packed, size = self._packer.pack(source, batch.records)
        readings = [record.kind for record in batch.records[written:]].count(Kind.READING)
        db = self._file.db
        if written:
            db.execute(
                "UPDATE batch SET readings = readings + ?, size = ?, records = ?"
                " WHERE sequence = ?",
                (readings, size, packed, batch.sequence),
            )
        else:
            batch.sequence = self._file.next_sequence()
            seed = derive_seed(self.seed_key, batch.sequence)
            row = batch.sequence, state, source, self._epoch, seed, time.time(), readings, size
            db.execute("INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)", (*row, packed))
            if not self._synced:
                self._before_sync = self._before_sync or batch.sequence
                old_image.note_unsynced(db, batch.sequence)
        self._count(state, readings, 0)

    def _write_own(self, record: Record, members: bytes | None = None) -> None:
        self._write(NODE_SOURCE, batch := _Growing(0, records=[record]))
        update = "UPDATE batch SET id = ?, size = size + ? WHERE sequence = ?"
        self._file.db.execute(update, (members, len(members or b""), batch.sequence))

    def _move(self, state: State, to: State) -> None:
        self._file.db.execute("UPDATE batch SET state = ? WHERE state = ?", (to, state))
        self._totals.clear()
        self._unproved = None

    def _total(self, column: str, state: State) -> int:
        """Summed once and then kept up, so that the cost does not grow with the backlog."""
        with self._file.use() as db:
            self._refresh()
            if (column, state) not in self._totals:
                self._totals[column, state] = total(db, column, state)
            return self._totals[column, state]

    def _count(self, state: State, readings: int, size: int) -> None:
        for column, amount in (("readings", readings), ("size", size)):
            if (column, state) in self._totals:
                self._totals[column, state] += amount

    def _refresh(self) -> None:
        if self._generation != self._file.generation:
            self._generation = self._file.generation
            self._growing.clear()
            self._totals.clear()
            self._unproved = None
