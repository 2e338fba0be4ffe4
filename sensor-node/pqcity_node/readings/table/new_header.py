"""Tells a header that a logger has written in mid-file, as after a restart, from a bad row."""

from collections.abc import Iterator
from typing import NamedTuple

from ..unusable import Ambiguous
from . import time_columns
from .header import Found, Header, find_data_below, has_time
from .header_search import DATA, HEADER_LINES, checked, head, is_words, titled
from .lines import Line, Position, is_text, split_rows
from .rule import TableRule


class Block(NamedTuple):
    lines: list[Line]
    has_data: bool  # in its last line

    @property
    def is_ended(self) -> bool:
        return self.lines[-1].text.endswith(("\r", "\n"))

    @property
    def may_grow(self) -> bool:
        """Whether it ends with the file, and not at a limit."""
        return len(self.lines) < HEADER_LINES and sum(len(one.text) for one in self.lines) < 100_000


def up_to_data(source: Iterator[Line], former: Header, start: Position) -> Block:
    """The lines up to the first that looks like data, under this header or another."""
    lines = []
    for line in head(source, start):
        lines.append(line)
        cells = line.text.replace('"', "").split(former.delimiter)
        is_timed = any(cell.strip()[:1].isdigit() for cell in former.time_cells(cells))
        if (is_timed or DATA.search(line.text[:1000])) and not line.text.startswith("#"):
            return Block(lines, has_data=True)
    return Block(lines, has_data=False)


def in_mid_file(lines: list[Line], rule: TableRule, former: Header) -> Found | None:
    """`lines` run from one that is no row of data to the first few that are. None for no header."""
    found = titled(lines, rule, former)
    if not found or not is_text("".join(found.header.titles + found.header.units)):
        return _untitled(lines, former)
    header, row = found.header, found.first_row
    if found.data and (any(row[len(header.titles) :]) or not has_time(header, row)):
        return None
    if header.titles == former.titles:
        header.zone_note = header.zone_note or former.zone_note
        header.units, header.time_columns = header.units or former.units, former.time_columns
    return checked(found, rule)


def _untitled(lines: list[Line], former: Header) -> Found | None:
    """For a row of words that has nothing in common with the header."""
    rows = list(split_rows(lines, former.delimiter))
    for number, row in enumerate(rows):
        if len(row.cells) < 2 or row.is_comment or not is_words(row) or not all(row.cells):
            continue
        below = next((one.cells for one in rows[number:] if time_columns.by_content(one.cells)), [])
        if len(below) != len(row.cells):
            continue
        columns = time_columns.by_content(below)
        if columns[0] not in former.time_columns or len(below) != len(former.titles):
            return find_data_below(Header(former.delimiter, row.cells, columns), rows, number)
        if len(below) > 2:
            raise Ambiguous(
                f"{row.text.strip()[:80]!r} may be a new header. If it is, list the time's old and "
                "new titles in `time`; if not, set `columns`"
            )
    return None
