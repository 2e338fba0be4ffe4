"""A data logger's files as a source, and as the follower's `Format`."""

import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Event

from msgspec import structs

from pqcity_core.errors import PqcityError

from ...outbox.sink import Sink
from ...readings.clock import CLOCK_IS_SET
from ...readings.durations import seconds
from ...readings.table.reader import BadRow, TableReader, TableState, Text, TimedRow
from ...readings.unusable import Ambiguous
from ..base.files.follower import Follower
from ..base.files.matching import Recognise
from ..base.files.names import Names
from ..base.files.snapshot import Changed
from ..base.files.visit import CANNOT_READ, RowsWait, Visit
from ..base.handover import CHUNK_READINGS
from .progress import released_place, settings_of
from .reading import FileReading, no_time
from .settings import CsvSettings


class CsvSource:
    def __init__(self, name: str, table: CsvSettings, folder: Path) -> None:
        self.name, self._table, self._names = name, table, Names(folder, table.path)
        self.settings = settings_of(table)

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        follower = Follower(self.name, self.name, self._names, self)
        follower.run(sink, stop, once, seconds(self._table.interval))

    def check_from(self, sink: Sink, stop: Event) -> str:
        if not sink.cursor(self.name):
            return self.check()
        self.run(sink, stop, once=True)
        try:
            return self.check()
        except RowsWait:  # at a row that the source is past
            return f"{self._names.path} goes on from the rows that were read"

    def check(self) -> str:
        path, found = self._names.path, []
        try:
            with suppress(Changed), self._names.open_newest() as file:
                path, text = file.path, Text(file.stream, file.status.st_mtime, is_final=True)
                state = TableState()
                reader = TableReader(self._table, text, state, max(time.time(), CLOCK_IS_SET))
                found = list(islice(reader.rows(0), CHUNK_READINGS))
            rows = [row for row in found if isinstance(row, TimedRow)]
            if found and not rows and isinstance(found[0], BadRow) and not found[0].is_well_written:
                raise no_time(found[0].case)
        except OSError as error:
            raise self.unreadable(error) from None
        except Ambiguous as error:
            raise _stop(path, error) from None
        if not rows:
            return f"{path} has no rows yet"
        count = len({reading.series for row in rows for reading in row.readings})
        note = ", read as UTC unless you set `zone`" if rows[0].time.zoneless else ""
        return f"{path} has {count} series, from {rows[0].written}{note}"

    def read(self, visit: Visit) -> bool:
        try:
            return FileReading(self.name, self._table, visit).run()
        except Ambiguous as error:
            raise _stop(visit.file.path, error) from None

    def released(self, sink: Sink, stop: Event) -> tuple[bytes, Recognise] | None:
        if not (cursor := sink.cursor(self.name)):
            return None
        place = released_place(cursor, self._table)
        return place.state, lambda file: structs.replace(place) if place.is_in(file) else None

    def unreadable(self, error: OSError) -> PqcityError:
        return PqcityError(
            f"{CANNOT_READ} {error.filename or self._names.path}: {error.strerror or error}. "
            "Check `path`, and who may read it."
        )


def _stop(path: Path, error: Ambiguous) -> RowsWait:
    text = str(error).rstrip(".")
    return RowsWait(f"{path}{',' if text.startswith('line ') else ':'} {text}.")
