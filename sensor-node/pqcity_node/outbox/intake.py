"""What happens to readings between a source and a batch, inside the caller's transaction.

In order: units and ids are kept apart, series past the cap and repeats are left out, readings of
doubtful time wait, and the rest are processed and joined to a batch.
"""

from collections.abc import Callable, Iterable, Mapping

from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.thresholds import read_thresholds

from ..readings import clock
from ..readings.items import Item, Stamped, Withheld, in_parts
from ..readings.processing.crossings import Crossings
from . import ids, old_image, processing, repeats, room, seen, series, undated, units
from .file import OutboxFile
from .packing import Packer
from .processing import Processor, overtaken, windows
from .settings import OutboxConfig
from .timesync import ClockTrust


class Intake:
    def __init__(
        self,
        file: OutboxFile,
        packer: Packer,
        limits: Callable[[], OutboxConfig],
        delivered: Mapping[str, float],
        append: Callable[[str, list[Record], bool], None],
    ) -> None:
        """`append` joins a source's records to its batch, and is told whether they are urgent."""
        self._file, self._packer, self._limits = file, packer, limits
        self._delivered, self._append = delivered, append
        self.series_caps: dict[str, int] = {}
        self.clock, self.processor = ClockTrust(), Processor(delivered)
        self.processor.crossings = Crossings(read_thresholds(file.note("thresholds")))
        self.processor.note_delivered(old_image.overtaken(file))
        self.inherited = old_image.Inherited()  # until the first sync

    def take_up_enrolment(self, epoch: int) -> None:
        """Once for each enrolment, which its `epoch` stands for."""
        if self._file.note("enrolment") == epoch:
            return
        self._file.set_note("enrolment", epoch)
        self._give_up_overtaken(self._delivered)

    def take_up_old_image(self, by_source: dict[str, float]) -> None:
        old_image.note_overtaken(self._file, by_source)
        self.processor.note_delivered(by_source)
        self._give_up_overtaken(by_source, self.inherited.total)

    def _give_up_overtaken(
        self, by_source: Mapping[str, float], last_imaged_total: int | None = None
    ) -> None:
        db = self._file.db
        for source, newest in by_source.items():
            corrections, lost = overtaken.give_up_overtaken(db, source, newest, last_imaged_total)
            self._append(source, corrections, False)
            self._count_overtaken(source, lost)

    def _count_overtaken(self, source: str, values: int) -> None:
        if values:
            cause = f"{source} gave values for a time that another card may have reported"
            self._file.count_lost(values, cause)

    def capture(
        self, source: str, items: Iterable[Item], cursor: bytes | None
    ) -> tuple[int, str | None]:
        """How many records were new, or else why nothing was kept."""
        count = 0
        for part in in_parts(items):
            new, full = self._capture_part(source, part, is_begun=bool(count))
            if full:
                return 0, full
            count += new
        if cursor is not None:
            update = "UPDATE source SET cursor = ?1 WHERE id = ?2 AND cursor IS NOT ?1"
            self._file.db.execute(update, (cursor, self._file.source_id(source)))
        return count, None

    def _capture_part(
        self, source: str, items: list[Item], is_begun: bool
    ) -> tuple[int, str | None]:
        """Once a capture `is_begun`, its further parts go in even if the outbox is full."""
        db, limits, source_id = self._file.db, self._limits(), self._file.source_id(source)
        most = max(limits.max_series, self.series_caps.get(source, 0))
        items, first_units = units.keep_apart(db, source_id, items)
        offered = [item for item in items if not isinstance(item, Withheld)]
        admission = series.admit(db, source_id, offered, most, int(clock.now().clock // 86_400))
        if refused := admission.refused:  # a reading's key stays, so that it is counted once
            items = [
                one
                for one in items
                if one.record.kind == Kind.READING or one.record.series not in refused
            ]
        notes: list[seen.Fresh] = []
        if any(item.sent_as for item in items):
            items, note = repeats.drop_history_repeats(db, self._notes_id(source), items)
            notes.append(note)
        items = read = ids.keep_apart(db, source_id, items, self._delivered.get(source))
        if any(item.processing and repeats.may_repeat(item) for item in items):
            items, note = repeats.drop_window_repeats(db, self._notes_id(source), items)
            notes.append(note)
        if is_processed := any(item.processing for item in items):
            items = self.processor.describe(db, source, items)
        new = seen.fresh(db, source_id, items)
        admitted = [one for one in new.items if one.record.series not in refused]
        lost = len(new.items) - len(admitted)
        if is_processed and admitted:
            admitted = self._in_context(
                source, admitted, repeats.left_out(read, new.items, refused)
            )
        dated, doubted = self._split_by_certainty_of_time(admitted)
        full = room.make_room(self._file, limits, self._packer) if new.items else None
        if doubted and undated.is_full(self._file, limits.max_mb * room.MB):
            full = full or self._give_up_waiting()
        if full and not is_begun:
            return 0, full
        seen.remember(db, source_id, new)
        for note in notes:
            seen.remember(db, self._notes_id(source), note)
        self.queue(source, dated)
        if doubted:
            undated.hold(self._file, source, doubted)
        if lost:
            self._file.count_lost(lost, f"{source} has more series than outbox.max_series")
        if offered:
            trouble = series.note(db, source_id, offered, admission, most)
            self._file.set_error(series.reported_as(source), trouble)
        units.remember(db, source_id, first_units)
        return len(admitted), None

    def _notes_id(self, source: str) -> int:
        return self._file.source_id(repeats.noted_as(source))

    def _in_context(self, source: str, items: list[Item], unchanged: list[Item]) -> list[Item]:
        """Positions and counters go by what was read with the items, whether it is new or not."""
        items, unchanged = self.processor.place(self._file.db, source, items, unchanged)
        self.processor.recall_totals(self._file.db, source, items, unchanged)
        if places := self.processor.places.get(source):
            self._file.set_error(processing.reported_as(source), places.trouble)
        return items

    def queue(self, source: str, items: list[Item]) -> None:
        """Puts in batches what processing makes of the items."""
        now = clock.now().clock
        done = self.processor.process(self._file.db, source, items, now)
        self._append(source, done.records, done.is_urgent)
        if done.lost:
            self._file.count_lost(done.lost, f"{source} corrected a value of a forgotten window")
        self._count_overtaken(source, done.spanning)
        if any(item.processing for item in items):
            self.queue_windows(now)

    def queue_windows(self, now: float) -> None:
        db, cap_bytes = self._file.db, self._limits().max_mb * room.MB
        while windows.any_due(db, now, held := self.inherited.window):
            for source, due in self.processor.due_windows(db, now, cap_bytes, held).items():
                self._append(source, due.records, due.is_urgent)
                self._count_overtaken(source, due.lost)

    def _split_by_certainty_of_time(self, items: list[Item]) -> tuple[list[Item], list[Stamped]]:
        """Those whose time is certain, and those that must wait for the clock."""
        if not any(isinstance(item, Stamped) for item in items):
            return items, []
        present, dated, doubted = clock.now(), [], []
        is_wrong = not self.clock.is_right(present)
        for item in items:
            if isinstance(item, Stamped) and (
                is_wrong or undated.clock_was_set(item.moment, present)
            ):
                doubted.append(item)
            else:
                dated.append(item)
        return dated, doubted

    def _give_up_waiting(self) -> str | None:
        """Believing a clock that may be right is better than losing readings. Else says why not."""
        if clock.now().clock < clock.CLOCK_IS_SET:
            return "the clock is not set, and no more readings can wait for it"
        self.clock.believed = True
        return None
