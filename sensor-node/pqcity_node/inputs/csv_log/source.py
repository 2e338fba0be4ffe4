"""Follows the file. The cursor holds a checksum of all that was read, which tells a file that has
grown from one that was replaced, and finds a rotated file under its new name."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path
from threading import Event
from typing import NamedTuple

from msgspec import Struct, json

from pqcity_core.errors import PqcityError
from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind

from ...outbox.sink import Sink
from ...readings.items import Item
from ...readings.reading import Reading, to_items
from ...readings.unusable import Ambiguous, Unusable
from ..base.handover import CHUNK_BYTES, CHUNK_READINGS, Stopped, hand_over
from ..base.keys import seconds
from ..base.tally import count_unusable
from .layout import Layout, find_layout
from .parser import Previous, RowParser
from .rows import MAX_LINE_CHARACTERS, Position, Row, holds, read_lines, split_rows
from .settings import CsvSettings

log = logging.getLogger(__name__)
SETTLE_SECONDS = 60  # a last line with no line break is whole once the file is still for this long
RECENT_POSITIONS = 3  # a growing file is compared from the oldest of these, not from its start
FAILURES_AT_START = 20  # rows that may fail before the first reading; more means a wrong setting
# Some loggers rewrite a short file of their latest rows, so its readings are remembered.
REMEMBERED_BYTES = 200_000
_FORMATS = 'such as "%d/%m/%Y %H:%M", or "excel" for a count of days'
Version = tuple[int, int, int, bool]  # inode, size, time of change, and whether it is still


class Cursor(Struct):
    layout: Layout
    position: Position
    previous: Previous = Previous()


class Chunk(NamedTuple):
    readings: list[Reading]
    unusable: list[Unusable]
    cursor: Cursor | None  # None for a last line that will be read again


class CsvSource:
    def __init__(self, name: str, table: CsvSettings, folder: Path) -> None:
        self.name, self._table, self._path = name, table, folder / table.path
        self._once = False
        self._inode = 0
        self._compare_from_start()

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        version_read, problem, self._once = None, None, once
        with suppress(Stopped):
            while not stop.is_set():
                try:
                    if version_read != (version_read := self._version()):
                        self._capture(sink, stop, version_read)
                        problem = None
                except (PqcityError, OSError) as error:
                    if isinstance(error, OSError):
                        version_read = None
                    if problem != (problem := self._explain(error)) and not once:
                        log.warning("%s", problem)
                sink.report(self.name, problem)
                if once and problem:
                    raise PqcityError(problem)
                if once:
                    return
                stop.wait(seconds(self._table.interval))

    def check(self) -> str:
        try:
            self._version()
            first = next(self._chunks(self._path, None, whole=False), None)
        except OSError as error:
            raise PqcityError(self._explain(error)) from None
        if not first or not first.readings:
            return f"{self._path} has no rows yet"
        count, start = (
            len({reading.series for reading in first.readings}),
            str(first.readings[0].time),
        )
        has_zone = start.endswith("Z") or start[-6] in "+-"
        note = "" if has_zone else ", read as UTC unless you set `zone`"
        return f"{self._path} has {count} series, from {start}{note}"

    def _explain(self, error: Exception) -> str:
        if not isinstance(error, OSError):
            return str(error)
        cause = error.strerror or error
        return f"Cannot read {self._path}: {cause}. Check `path`, and who may read it."

    def _version(self) -> Version:
        status = self._path.stat()
        if not self._path.is_file():
            raise OSError("it is not a file")
        return status.st_ino, status.st_size, status.st_mtime_ns, _is_still(status)

    def _capture(self, sink: Sink, stop: Event, version: Version) -> None:
        saved = sink.cursor(self.name)
        cursor = json.decode(saved, type=Cursor) if saved else None
        if cursor and not self._continues(cursor.position):
            if rotated := self._find_rotated(cursor.position):
                self._hand_over(sink, stop, self._chunks(rotated, cursor, whole=True))
            hand_over(sink, stop, self.name, [], b"")
            cursor = None
        if not cursor:
            self._compare_from_start()
        self._hand_over(sink, stop, self._until_replaced(cursor, version), restarted=not cursor)

    def _hand_over(
        self, sink: Sink, stop: Event, chunks: Iterator[Chunk], restarted: bool = False
    ) -> None:
        for readings, cases, cursor in chunks:
            items = to_items(readings, self._table)
            if not cursor or cursor.position.offset < REMEMBERED_BYTES:
                items = list(map(_remembered, items))
            if restarted and (times := [item.time for item in items if item.time]):
                sink.forget(self.name, min(times))  # rows that the file has lost
                restarted = False
            hand_over(sink, stop, self.name, items, json.encode(cursor) if cursor else None)
            count_unusable(sink, self.name, cases)

    def _chunks(self, path: Path, cursor: Cursor | None, whole: bool) -> Iterator[Chunk]:
        """From the cursor on. `whole` says that nothing more will be written to the file."""
        if not cursor:
            if not (found := find_layout(path, self._table)):
                return
            cursor = Cursor(*found)
        parser, position = RowParser(self._table, cursor.layout, cursor.previous), cursor.position
        readings: list[Reading] = []
        cases: list[Unusable] = []
        start, last_row, problem = position.offset, None, None
        for row in split_rows(
            read_lines(path, self._table.encoding, position), cursor.layout.delimiter
        ):
            if not (row.ended or whole or len(row.text) >= MAX_LINE_CHARACTERS):
                last_row = row
                continue
            try:
                if not row.ended and len(row.cells) < len(parser.layout.header):
                    raise Unusable("it is cut short, or too long", row.text)
                readings += parser.readings(row)
            except Unusable as case:
                cases.append(case.at(f"line {row.end.line}"))
            except Ambiguous as error:
                problem = f"{path}, line {row.end.line}: {error}."
                break
            position, last_row = row.end, None
            if not parser.previous.time:
                if len(cases) > FAILURES_AT_START:
                    break
            elif (
                len(readings) + len(cases) >= CHUNK_READINGS
                or position.offset > start + CHUNK_BYTES
            ):
                yield Chunk(readings, cases, Cursor(parser.layout, position, parser.previous))
                readings, cases, start = [], [], position.offset
        if parser.previous.time:
            yield Chunk(readings, cases, Cursor(parser.layout, position, parser.previous))
        elif cases:
            problem = (
                problem or f"{path}, {cases[0]}. Check `time`, or set `time_format` ({_FORMATS})."
            )
        if problem:
            raise PqcityError(problem)
        if last_row and last_row.text.strip():
            yield Chunk(self._unfinished(parser, last_row), [], None)

    def _unfinished(self, parser: RowParser, row: Row) -> list[Reading]:
        """Spreadsheets end no last line. If a logger does go on with it, that corrects it."""
        wide = len(row.cells) >= len(parser.layout.header)
        if parser.looks_whole(row) or (wide and _is_still(self._path.stat())):
            with suppress(Unusable, Ambiguous):
                return parser.readings(row)
        if self._once:
            log.warning("%s: the last line seems half written, so it waits.", self._path)
        return []

    def _continues(self, position: Position) -> bool:
        """Whether the file starts with all that was read. One that has grown gets a quick look."""
        status = self._path.stat()
        known = (status.st_ino, position) == (self._inode, self._recent[-1])
        if not known or status.st_size <= position.offset:
            self._compare_from_start()
        self._inode = status.st_ino
        return self._holds(position)

    def _until_replaced(self, cursor: Cursor | None, version: Version) -> Iterator[Chunk]:
        """Stops if the file is replaced while it is read. The next poll then finds the old one."""
        for chunk in self._chunks(self._path, cursor, whole=False):
            held = not chunk.cursor or self._holds(chunk.cursor.position)
            # An unchanged file fails too if its encoding has two spellings of a letter.
            if not held and self._version() != version:
                return
            yield chunk

    def _holds(self, position: Position) -> bool:
        if not holds(self._path, self._recent[0], position):
            return False
        if position != self._recent[-1]:
            self._recent.append(position)
        return True

    def _compare_from_start(self) -> None:
        self._recent = deque([Position()], RECENT_POSITIONS)

    def _find_rotated(self, position: Position) -> Path | None:
        """Such as log.csv.1, log-0301.csv or log.bak."""
        for path in self._path.parent.glob(f"*{escape(self._path.stem)}*"):
            with suppress(OSError):
                longer = path.is_file() and path.stat().st_size > position.offset
                if longer and holds(path, Position(), position):
                    return path
        return None


def _is_still(status: os.stat_result) -> bool:
    return abs(time.time() - status.st_mtime) > SETTLE_SECONDS


def _remembered(item: Item) -> Item:
    if item.record.kind != Kind.READING:
        return item
    facts = interpret(item.record.body)
    return Item(item.record, facts.key, facts.time)
