"""Brings the outbox up to date with one CSV file, once.

A last line with no line break is read at once if it looks whole, under `--once` or in a file that
is read from its top.
"""

import logging
import re
import time
from contextlib import ExitStack, closing
from copy import deepcopy

from msgspec import msgpack

from ...outbox.timesync import clock_synced
from ...readings.clock import CLOCK_IS_SET
from ...readings.items import Item, Withheld
from ...readings.table.reader import BadRow, TableReader, Text, TimedRow
from ...readings.table.repeated_hour import Misread, Relation
from ...readings.table.rule import TableRule
from ...readings.unusable import Ambiguous, Unusable
from ..base.files.visit import Visit
from ..base.handover import CHUNK_BYTES, CHUNK_READINGS, hand_over
from ..base.tally import count_unusable
from .identity import Edits, Identities, Numbered
from .losses import Losses
from .overlap import Overlap
from .progress import BAD_ROWS_KEPT, RELEASED, Progress, Span, settings_of
from .stations import StationCheck

log = logging.getLogger(__name__)
FAILURES_AT_START = 20  # rows that may fail before the first reading; more means a wrong setting
REMEMBERED_SECONDS = 35 * 86_400  # before a file's first row, in case a later file overlaps


def no_time(first: Unusable) -> Ambiguous:
    """The stop for a file that has rows, and none that can be read."""
    return Ambiguous(
        f'{first}. Check `time`, or set `time_format` (such as "%d/%m/%Y %H:%M", or "excel" for a '
        "count of days)"
    )


class FileReading:
    """One pass, from the file's saved place, or from its top if it has none.

    After a change of settings or of release it starts at the top too, and up to the saved place
    sends only what now reads differently.
    """

    def __init__(self, source: str, rule: TableRule, visit: Visit) -> None:
        self._source, self._rule, self._visit = source, rule, visit
        self._before = before = Progress.decode(visit.state)
        goes_on = bool(visit.offset) and before.settings == settings_of(rule)
        self._progress = deepcopy(before) if goes_on else before.for_new_file(rule)
        self._start = visit.offset if goes_on else 0
        self._read_until = 0 if goes_on else visit.offset  # under other settings
        self._is_again = bool(self._read_until or visit.rewritten)
        written, now = visit.file.status.st_mtime, max(time.time(), CLOCK_IS_SET)
        relation = Relation.REWRITE if visit.rewritten else Relation.NEXT
        relation = Relation.SAME if self._read_until else relation
        text = Text(visit.file.stream, written, visit.is_still, visit.final, relation)
        self._reader = TableReader(rule, text, self._progress.table, now)
        self._rows: list[TimedRow] = []
        self._losses = Losses(self._progress, before if visit.rewritten else None)
        self._has_rows, self._met_known_row = goes_on, False
        self._edits: Edits | None = None
        self._overlap = Overlap()
        self._stations = StationCheck(rule, self._progress, visit.others)

    def run(self) -> bool:
        """Whether the file is read to its end. Raises `Ambiguous`."""
        self._progress.offset.check()
        with ExitStack() as stack:
            if self._is_again:
                self._edits = stack.enter_context(closing(self._former_rows()))
            self._identities = Identities(self._rule, self._progress, self._earlier, self._edits)
            try:
                self._read()
                self._hand_over(is_end=True)
                is_done = self._read_unfinished()
            except Ambiguous as error:
                if not isinstance(error, Misread):  # or else the rows above are misread too
                    self._hand_over(is_end=True, is_stopped=True)
                elif self._visit.rewritten:
                    self._keep_former_version()
                raise
        self._progress.offset.check()
        return is_done and not self._reader.waits

    def _former_rows(self) -> Edits:
        before, anything = self._before, Span(0, float("-inf"), float("inf"))
        if self._read_until or before.settings == RELEASED:
            return Edits(before.span or anything, is_certain=bool(self._read_until))
        return Edits(before.span or Span(0, 0, -1), is_certain=self._has_new_zone())

    def _has_new_zone(self) -> bool:
        return len(self._progress.former_zones) > len(self._before.former_zones)

    def _read(self) -> None:
        size, start = 0, self._start
        for row in self._reader.rows(self._start, self._read_until):
            if isinstance(row, BadRow):
                self._has_rows |= row.is_well_written
                self._losses.note_bad(row.case, was_read=row.end.offset <= self._read_until)
            else:
                self._rows.append(row)
                self._has_rows, size = True, size + len(row.readings)
            size += isinstance(row, BadRow) or not row.readings
            if not (self._has_rows or self._read_until) and size > FAILURES_AT_START:
                break
            is_last_read = row.end.offset == self._read_until
            if size >= CHUNK_READINGS or row.end.offset > start + CHUNK_BYTES or is_last_read:
                self._hand_over()
                size, start = 0, row.end.offset
        if not self._has_rows and self._losses.first_bad:
            raise no_time(self._losses.first_bad)

    def _hand_over(self, is_end: bool = False, is_stopped: bool = False) -> None:
        """A pass that compares the file with an earlier version saves its place only at its end."""
        if not self._has_rows:
            return
        visit, progress, offset = self._visit, self._progress, self._reader.position.offset
        items = self._items(self._rows, is_end)
        self._rows = []
        if self._is_again and (not is_end or offset < self._read_until):
            hand_over(visit.sink, visit.stop, self._source, items)
            return
        if is_end and not is_stopped:
            self._note_offset()
            self._losses.note_gap(visit.file.path.name)
        progress.table, progress.size = self._reader.state, visit.file.size
        if visit.rewritten and (is_stopped or self._seems_half_written()):
            hand_over(visit.sink, visit.stop, self._source, items)
            self._keep_former_version(with_bad_rows=True)
        else:
            visit.save(items, offset, msgpack.encode(progress))
        count_unusable(visit.sink, self._source, self._losses.take())
        if is_end and not self._start:
            self._forget_old_rows()

    def _items(self, rows: list[TimedRow], is_end: bool) -> list[Item]:
        progress, edits = self._progress, self._edits
        span = deepcopy(progress.span)
        for local in (row.time.local for row in rows):
            span = span or Span(local, local, local)
            span.earliest, span.latest = min(span.earliest, local), max(span.latest, local)
        if edits and span and span.first == edits.span.first:  # every row of it may be edited
            edits.is_certain |= not is_end or span.latest >= edits.span.latest
        if span and self._before.settings == RELEASED:
            progress.keep_released_ids(span.latest)
        described, numbered = self._identities.assign(rows)
        if self._visit.in_pattern:
            starts_file = bool(self._before.span) and not (progress.span or self._is_again)
            self._stations.check(rows, self._identities.clashes, starts_file)
        progress.span = span
        if span and rows:
            progress.newest = max(span.latest, progress.newest or span.latest)
            last = rows[-1]
            is_as_written = last.time.zoneless or (last.zone == "UTC" and not self._rule.zone)
            progress.zone = "" if is_as_written else last.zone
        items = list[Item]()
        for row, one in zip(rows, numbered, strict=True):
            items += self._unsent(row, one)
        if self._is_again and self._rule.counters:
            items = self._overlap.join(items, [was for one in numbered for was in one.was])
        return described + items

    def _unsent(self, row: TimedRow, numbered: Numbered) -> list[Item]:
        """A row that was read before is sent again only where its value now differs."""
        before, is_released = self._before, self._before.settings == RELEASED
        was_read = row.end.offset <= self._read_until
        if is_released and self._visit.rewritten and before.newest is not None:
            # That release kept keys for the top of a file alone, and the time of its last row.
            self._met_known_row |= True in numbered.was
            last = row.seconds if before.zone is None else row.time.local
            is_newest_first = self._reader.state.order.newest_first
            was_read = self._met_known_row if is_newest_first else last <= before.newest
        may_move_back = before.zone and self._has_new_zone()  # to the time that its id gives
        if not was_read or may_move_back or self._identities.has_new_time(row):
            return numbered.items
        corrects = not (is_released and self._read_until)
        return [
            item
            if was is False and corrects
            else Withheld(
                item.record,
                item.key,
                item.time,
                given_unit=item.given_unit,
                header_unit=item.header_unit,
            )
            for item, was in zip(numbered.items, numbered.was, strict=True)
        ]

    def _read_unfinished(self) -> bool:
        """If a logger does go on with a last line that looked whole, that corrects it."""
        visit, reader = self._visit, self._reader
        if not reader.unfinished:
            return True
        if not (row := reader.unfinished_row(by_its_looks=visit.once or not self._start)):
            if visit.once:
                log.warning("%s: the last line seems half written, so it waits.", visit.file.path)
            return False
        progress, tie = self._progress, deepcopy(self._progress.tie)
        items = self._items([row], is_end=True)
        number = self._identities.last_number
        progress.table, progress.tie = reader.state, tie
        progress.unfinished = row.written, row.time.subject, number
        if self._has_rows and not (visit.rewritten and self._seems_half_written()):
            visit.save(items, reader.position.offset, msgpack.encode(progress))
        else:  # with no whole row, the file is read from its top again
            visit.save(items, 0, msgpack.encode(progress))
        return True

    def _seems_half_written(self) -> bool:
        """The rest of it may hold edits too, so it is compared from its top again."""
        before, span = self._before, self._progress.span
        if not (self._edits and self._edits.is_certain and span and before.span):
            return False
        falls_short = span.latest < before.span.latest or self._reader.state.order.newest_first
        return bool(falls_short) and self._visit.file.size < before.size

    def _keep_former_version(self, with_bad_rows: bool = False) -> None:
        progress, before = deepcopy(self._progress), self._before
        progress.size, progress.settings = before.size, before.settings
        if not with_bad_rows:
            progress.bad_rows, progress.bad_count = before.bad_rows, before.bad_count
            progress.table.order = before.table.order
        else:
            progress.bad_rows = [*before.bad_rows, *progress.bad_rows][-BAD_ROWS_KEPT:]
        span, progress.span = progress.span, before.span
        if span and before.span:
            earliest, latest = before.span.earliest, before.span.latest
            progress.span = Span(span.first, min(span.earliest, earliest), max(span.latest, latest))
        self._visit.save([], 0, msgpack.encode(progress))

    def _note_offset(self) -> None:
        progress, written = self._progress, self._visit.file.status.st_mtime
        has_grown = progress.newest is not None and progress.newest != self._before.newest
        if not has_grown or not progress.span or not self._is_zoneless():
            return
        if written >= CLOCK_IS_SET and clock_synced(time.time()) is not False:
            progress.offset.note(progress.span.latest, written, self._reader.state.order.step)

    def _is_zoneless(self) -> bool:
        header = self._reader.state.header
        says_utc = header and re.search(
            "UTC|GMT", f"{header.time_text()} {header.zone_note}".upper()
        )
        return self._progress.zone == "" and not says_utc

    def _forget_old_rows(self) -> None:
        span, former = self._progress.span, self._before.span
        if span and former and span.earliest // 86_400 > former.earliest // 86_400:
            before = min(span.earliest, time.time()) - REMEMBERED_SECONDS
            self._visit.sink.forget(self._source, before)

    def _earlier(self, items: list[Item]) -> list[bool | None]:
        return [was and was.same for was in self._visit.sink.earlier(self._source, items)]
