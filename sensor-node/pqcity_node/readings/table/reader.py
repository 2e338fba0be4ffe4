"""Reads a table from any row on. Its state is small enough to be saved with each few rows."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import chain, islice, takewhile
from typing import IO, NamedTuple

from msgspec import Struct, field

from ..reading import Reading
from ..rows import RowMapping
from ..unusable import Ambiguous, Unusable
from . import header_search, new_header
from .header import Header
from .lines import MAX_LINE_CHARACTERS, Line, Position, Row, read_lines, split_rows
from .long_table import FirstRow, LongTableCheck
from .no_data import Extremes, check_marks
from .repeated_hour import Order, Relation, Time, Undatable
from .row_time import RowTimes
from .rule import TableRule
from .style import Style, study

SAMPLE_BYTES = 200_000  # of rows, which show the order and whether the table is a long one
STYLE_ROWS = 20_000  # these settle the decimal mark and the order of day and month


class TableState(Struct, array_like=True):
    header: Header | None = None
    style: Style = field(default_factory=Style)
    order: Order = field(default_factory=Order)
    first_row: FirstRow | None = None
    line: int = 0
    last_cell: tuple[bool, int] = (False, 0)  # whether it had decimals, and its last digits' count
    may_be_one_station: bool = False  # it was read before its station column could stop it
    suspect: str = ""  # see `LongTableCheck.check_sample`
    extremes: Extremes = {}

    def for_new_file(self) -> "TableState":
        state = TableState(self.header, self.style, self.order.for_new_file())
        state.may_be_one_station, state.extremes = self.may_be_one_station, self.extremes
        return state


class TimedRow(NamedTuple):
    readings: list[Reading]
    time: Time
    seconds: float
    written: str  # each reading's time
    zone: str | None  # that it was read in, unless its cell has one
    end: Position
    follows_header: bool


class BadRow(NamedTuple):
    case: Unusable
    end: Position
    is_well_written: bool


class Text(NamedTuple):
    """A file, as far as a table needs to know it."""

    open: Callable[[], IO[bytes]]
    written: float  # when it last was, by the node's clock
    is_still: bool = False  # it has not changed for a while
    is_final: bool = False
    relation: Relation = Relation.NEXT


class TableReader:
    """`state` and `position` are always those after the last row that was given out."""

    def __init__(self, rule: TableRule, text: Text, state: TableState, now: float) -> None:
        self.state, self.position = state, Position()
        self.unfinished: Row | None = None  # a last line with no line break
        self.waits = False  # the file ends in what may become a header
        self._rule, self._text, self._now = rule, text, now
        self._is_closed = text.is_final or text.is_still
        self._no_header_until, self._follows_header = 0, False

    def rows(self, offset: int, tolerant_until: int = 0) -> Iterator[TimedRow | BadRow]:
        """Raises `Ambiguous`, but passes over such a row before `tolerant_until`."""
        self.position = Position(offset, self.state.line if offset else 0)
        self._is_from_top, self._rows_from_top = not offset, False
        if offset and self.state.header:
            self._prepare(self.state.header, self.position, is_new=False)
        elif found := header_search.at_start(
            self._lines(Position()), self._rule, self.state.header, self._is_closed
        ):
            self._prepare(found.header, found.data or Position(), is_new=True)
        else:
            self.waits = not self._is_closed
            return
        while (yield from self._under_header(tolerant_until)):
            pass

    def unfinished_row(self, by_its_looks: bool) -> TimedRow | None:
        """Spreadsheets end no last line, so one that looks whole is read. The state stays
        that before it, but for the newest time."""
        row, saved = self.unfinished, deepcopy(self.state)
        if not row or len(row.cells) < len(self._header.titles):
            return None
        looks_whole = row.cells[-1][:1].isalpha() or _digits(row.cells[-1]) >= saved.last_cell
        if self._text.is_still or (by_its_looks and looks_whole):
            try:
                with suppress(Unusable, Ambiguous):
                    return self._read(row)
            finally:
                saved.order.newest = self.state.order.newest
                saved.order.newest_checksum = self.state.order.newest_checksum
                self.state = saved
        return None

    def _under_header(self, tolerant_until: int) -> Generator[TimedRow | BadRow, None, bool]:
        """Says whether a new header has ended the rows."""
        for row in split_rows(self._lines(self.position), self._header.delimiter):
            if not (row.ended or self._text.is_final or len(row.text) >= MAX_LINE_CHARACTERS):
                self.unfinished = None if row.is_blank else row
                return False
            outcome: TimedRow | BadRow | None = None
            try:
                try:
                    outcome = None if row.is_blank else self._read(row)
                except Unusable as case:
                    if self._starts_header(row):
                        return not self.waits
                    if not (row.is_comment or (row.cells and row.cells == self._header.units)):
                        outcome = BadRow(
                            case.at(f"line {row.end.line}"), row.end, isinstance(case, Undatable)
                        )
            except Ambiguous as error:
                if row.end.offset > tolerant_until:
                    raise type(error)(f"line {row.end.line}: {error}") from None
            self.position, self.state.line = row.end, row.end.line
            if outcome:
                yield outcome
        return False

    def _read(self, row: Row) -> TimedRow:
        """Raises `Unusable` or `Ambiguous`, and then changes nothing."""
        cells, width = row.cells, len(self._header.titles)
        if not cells or any(cells[width:]) or row.is_comment:
            raise Unusable("it has more cells than the header, or a quote is not closed", row.text)
        if len(cells) < width and (self._rule.columns or not row.ended):
            raise Unusable("it is cut short, or too long", row.text)
        subject, state = self._mapping.subject(cells), self.state
        time, moment, zone = self._times.of(row, subject)
        self._times.written(moment, zone, time.first)
        first = state.first_row or self._long.first_row(cells, state.may_be_one_station)
        self._long.check_row(first, subject, cells)
        readings = self._mapping.readings(cells, "", decimal=self._decimal)
        extremes = check_marks(self._rule, readings, state.extremes)
        seconds, state.extremes = state.order.place(time), extremes
        digits = _digits(cells[-1])  # a spreadsheet drops zeros, so its shortest number counts
        state.last_cell = min(digits, state.last_cell) if self._rows_from_top else digits
        state.first_row, self._rows_from_top = first, self._is_from_top
        written = self._times.written(moment, zone, seconds)
        follows_header, self._follows_header = self._follows_header, False
        return TimedRow(readings, time, seconds, written, zone, row.end, follows_header)

    def _starts_header(self, row: Row) -> bool:
        """If so, goes on under it, or `waits` for the rest of it."""
        if row.end.offset <= self._no_header_until or self._rule.columns:
            return False
        lines = self._lines(self.position)
        block = new_header.up_to_data(lines, self._header, self.position)
        if len(block.lines) <= block.has_data:
            return False
        is_open = not block.has_data or not (block.is_ended or self._is_closed)
        if is_open and block.may_grow and not self._text.is_final:
            self.waits = any(
                map(header_search.is_words, split_rows(block.lines, self._header.delimiter))
            )
            if self.waits:
                return True
        end = block.lines[-1].end
        found = new_header.in_mid_file([*block.lines, *islice(lines, 3)], self._rule, self._header)
        if found and found.data and found.data.offset <= end.offset:
            self._prepare(found.header, found.data, is_new=True)
        elif found and not found.data and not block.has_data:
            self.position = end
        else:
            self._no_header_until = end.offset
            return False
        return True

    def _prepare(self, header: Header, start: Position, is_new: bool) -> None:
        """Studies the rows from `start` on. Raises `Ambiguous`, and then changes nothing."""
        rule, state, at_start = self._rule, self.state, not self.position.offset
        is_same = bool(state.header and state.header.titles == header.titles)
        try:
            mapping = RowMapping(rule, header.columns(rule))
        except Unusable as case:
            raise Ambiguous(str(case)) from None
        below = takewhile(
            lambda row: not header_search.shares_a_title(row, header),
            split_rows(self._lines(start), header.delimiter),
        )
        rows = (row for row in below if row.cells and not row.is_comment)
        sample = []
        for row in rows:
            sample.append(row)
            if row.end.offset > start.offset + SAMPLE_BYTES:
                break
        style = state.style if is_same else Style()
        if is_new or not (style.decimal and style.date_order):
            studied = study(chain(sample, islice(rows, STYLE_ROWS)), header, rule, style)
            kept = Style() if is_new else style
            style = Style(kept.decimal or studied.decimal, kept.date_order or studied.date_order)
        row_times = RowTimes(rule, header, style.date_order, self._now)
        times, timed = [], []
        for row in sample:
            with suppress(Unusable, Ambiguous):
                if len(row.cells) >= len(header.titles) or row.ended:
                    times.append(row_times.of(row, mapping.subject(row.cells))[0])
                    timed.append(row.cells)
        long_table = LongTableCheck(rule, header, mapping)
        suspect = long_table.check_sample(timed, None if is_new else state.suspect)
        if is_new and not state.may_be_one_station:
            long_table.check_clock(timed)
            long_table.check_milliseconds(timed)
        order = deepcopy(state.order)
        order.study(times, self._text.relation if at_start else None)
        if at_start:
            order.open(times, self._text.written, self._text.relation, self._text.is_final)
        self._header, self._mapping = header, mapping
        self._times, self._long = row_times, long_table
        state.header, state.style, state.order, state.line = header, style, order, start.line
        state.first_row, state.suspect = state.first_row if is_same else None, suspect
        self.position, self._follows_header = start, is_new

    def _decimal(self, text: str) -> str | None:
        """Failing other evidence: semicolons go with a decimal comma, and all else with a point."""
        usual = "," if self._header.delimiter == ";" else "."
        return self._rule.decimal or self.state.style.decimal or (usual if usual in text else None)

    def _lines(self, start: Position) -> Iterator[Line]:
        return read_lines(self._text.open(), self._rule.encoding, start)


def _digits(cell: str) -> tuple[bool, int]:
    parts = re.split("[.,]", cell)
    return len(parts) > 1, len(parts[-1])
