"""Finds a table's header: at the start of a file, and where a logger has written a new one."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec import Struct

from ..rows import Column
from ..unusable import Ambiguous
from . import time_columns, titles
from .lines import Line, Position, Row, cell_at, is_number, is_text, split_rows
from .rule import TableRule

DELIMITERS = ",;\t|"
MAX_COLUMNS = 2_000
HEADER_LINES, HEADER_BYTES = 200, 500_000  # the header and the first row of data are within these
_ZONE_TITLE = re.compile(r"tz(?: cd)?|time ?zone|utc offset")
_DATA = re.compile(r'(?:^|[,;\t|])[ "]*(?:\d{1,4}[-/. ]\w{1,9}[-/. ]\d|\d{9})|\d[ T,;]\d\d?:\d\d')
_ZONE_NOTE = re.compile(r'\W{0,4}time ?zone"? ?[:=,;\t][\s",;]*([^",;\t\r\n]{0,80})', re.IGNORECASE)
_OFFSET = re.compile(r"(?:UTC|GMT|^\W?) ?[-+] ?\d\d?(?::?\d\d)?(?!\d)")
_FIELD_WIDTH = re.compile(r"\d+[sdn]")  # the USGS puts a row of these under its header


class Header(Struct, array_like=True):
    delimiter: str
    titles: list[str]
    time_columns: list[int]
    units: list[str] = []  # from a row under the titles
    zone_note: str = ""  # from a line above them

    def time_cells(self, cells: list[str]) -> list[str]:
        return [cell_at(cells, index) for index in self.time_columns]

    def time_text(self) -> str:
        """All that the header says of the time."""
        return " ".join(self.time_cells(self.titles) + self.time_cells(self.units)).strip()

    def zone_column(self) -> int | None:
        names = map(titles.plain, self.titles)
        return next((n for n, name in enumerate(names) if _ZONE_TITLE.fullmatch(name)), None)

    def columns(self, rule: TableRule) -> dict[int, Column]:
        return {
            index: column
            for index, column in titles.columns_of(self.titles, self.units).items()
            if index not in self.time_columns and (self.titles[index] or not rule.columns)
        }


class Found(NamedTuple):
    header: Header
    data: Position | None  # where its rows start; None while it has none
    first_row: list[str] = []  # noqa: RUF012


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


def at_start(
    source: Iterator[Line], rule: TableRule, former: Header | None, is_closed: bool
) -> Found | None:
    """None while the file has no row. `former` is the header of the file before it."""
    lines = list(_head(source, Position()))
    if former and not rule.columns:  # few loggers write their header again after a rotation
        top = next(split_rows(lines, former.delimiter), None)
        if top and _is_data(former, top.cells) and _DATA.search(top.text[:1000]):
            return Found(former, Position(), top.cells)
    found = _named(lines, rule) if rule.columns else _titled(lines, rule, former)
    if found and (found.data or len(lines) < HEADER_LINES):
        return _checked(found, rule) if found.data else None
    if found:
        raise Ambiguous("it has no times under its header. Check `time`")
    text = "".join(line.text for line in lines)
    is_begun = len(lines) == 1 and not text.endswith(("\r", "\n"))
    if not text.strip("\0\ufeff \r\n") or (is_begun and not is_closed):
        return None
    _check_encoding(text.strip("\0"), rule)
    if rule.columns and not is_closed and not re.search(r"(?m)\d[,;\t| ].*\d.*\n", text[:5000]):
        return None
    if rule.columns:
        raise Ambiguous(f"no row has {len(rule.columns)} cells and a time. Check `columns`")
    wanted = repr(rule.time) if rule.time else "Time, Date or Timestamp"
    raise Ambiguous(
        f"it has no header with a column {wanted} and another. Set `time` to the column's title, "
        f"or `columns` if it has no header. It starts with {text[:80]!r}"
    )


def in_mid_file(lines: list[Line], rule: TableRule, former: Header) -> Found | None:
    """`lines` run from one that is no row of data to the first few that are. None for no header."""
    found = _titled(lines, rule, former)
    if not found or not is_text("".join(found.header.titles + found.header.units)):
        return _untitled(lines, former)
    header, row = found.header, found.first_row
    if found.data and (any(row[len(header.titles) :]) or not _has_time(header, row)):
        return None
    if header.titles == former.titles:
        header.zone_note = header.zone_note or former.zone_note
        header.units, header.time_columns = header.units or former.units, former.time_columns
    return _checked(found, rule)


def up_to_data(source: Iterator[Line], former: Header, start: Position) -> Block:
    """The lines up to the first that looks like data, under this header or another."""
    lines = []
    for line in _head(source, start):
        lines.append(line)
        cells = line.text.replace('"', "").split(former.delimiter)
        has_time = any(cell.strip()[:1].isdigit() for cell in former.time_cells(cells))
        if (has_time or _DATA.search(line.text[:1000])) and not line.text.startswith("#"):
            return Block(lines, has_data=True)
    return Block(lines, has_data=False)


def is_words(row: Row) -> bool:
    has_number = any(re.match(r"[-+.]?\d", cell) for cell in row.cells)
    return is_text(row.text) and any(row.cells) and not has_number


def _head(source: Iterator[Line], start: Position) -> Iterator[Line]:
    end = start.offset + HEADER_BYTES
    return takewhile(lambda line: line.end.offset <= end, islice(source, HEADER_LINES))


def _checked(found: Found, rule: TableRule) -> Found:
    _check_encoding("".join(found.header.titles + found.header.units), rule)
    if len(found.header.titles) > MAX_COLUMNS:
        raise Ambiguous(f"it has over {MAX_COLUMNS:,} columns. Have the logger write fewer")
    return found


def _check_encoding(text: str, rule: TableRule) -> None:
    if not is_text(text):
        raise Ambiguous(
            f'it is not {rule.encoding} text. Set encoding = "cp1252" for most Windows '
            'programs, or "utf-16" for Excel\'s Unicode text'
        )


def _named(lines: list[Line], rule: TableRule) -> Found | None:
    """For a file whose titles are in `columns`. Lines above its first row are passed over."""
    names = list(rule.columns)
    if not (columns := time_columns.by_title(names, rule.time_paths, or_usual=not rule.time)):
        raise Ambiguous("no title in `columns` is that of the time. Set `time`")
    waits = None
    for delimiter in DELIMITERS[::-1] + " ":  # commas may be decimal marks
        header, above = Header(delimiter, names, columns), Position()
        rows = list(split_rows(lines, delimiter))
        for number, row in enumerate(rows):
            if len(row.cells) >= len(names) and not any(row.cells[len(names) :]):
                if _has_time(header, row.cells):
                    return _with_data(header, rows[number:], above)
                waits = Found(header, None)
            above = row.end
    return waits


def _titled(lines: list[Line], rule: TableRule, former: Header | None) -> Found | None:
    each = (_widest(list(split_rows(lines, one)), one, rule, former) for one in DELIMITERS)
    found = list(filter(None, each))
    if sure := [one for one in found if _is_data(one.header, one.first_row)]:
        return min(sure, key=lambda one: one.data or Position())
    if best := max(found, key=lambda one: (one.data is not None, _rank(one)[1]), default=None):
        return best
    # Spaces divide titles too, so they count only if the first row has a cell for each.
    best = _widest(list(split_rows(lines, " ")), " ", rule, None)
    return best if best and best.data and len(best.first_row) == len(best.header.titles) else None


def _widest(
    rows: list[Row], delimiter: str, rule: TableRule, former: Header | None
) -> Found | None:
    """A line above the header may name the time too. So may an earlier header with no rows. Of
    those above the first row with a time of day, the last wins that fits the data and is widest."""
    best: Found | None = None
    for number, row in enumerate(rows):
        time = " ".join(best.header.time_cells(row.cells))[:100] if best else ""
        has_clock = re.search(r"\d.*\d:\d\d|\d{9}", _OFFSET.sub("", time))
        if best and (has_clock or _is_data(best.header, row.cells)):
            break
        if (
            best
            and row.cells == best.header.units
            and all(map(titles.looks_like_unit, row.cells[1:]))
        ):
            continue
        if len(row.cells) < 2 or not row.ended or titles.plain(time) in ("utc", "gmt"):
            continue
        columns = time_columns.by_title(row.cells, rule.time_paths, not rule.time or bool(former))
        is_first = not (best or rule.time) and len(columns) != 1
        if is_first and _is_index(row, rows[number + 1 : number + 2]):
            columns = [0]
        if not columns and former and _shares_a_title(row, former):
            below = (time_columns.by_content(other.cells) for other in rows[number + 1 :])
            columns = next(filter(None, below), former.time_columns)
        if columns and len(row.cells) > len(columns) and max(columns) < len(row.cells):
            found = _under(Header(delimiter, row.cells, columns), rows, number)
            if not best or _rank(found) >= _rank(best):
                best = found
    return best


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
            return _under(Header(former.delimiter, row.cells, columns), rows, number)
        if len(below) > 2:
            raise Ambiguous(
                f"{row.text.strip()[:80]!r} may be a new header. If it is, list the time's old and "
                "new titles in `time`; if not, set `columns`"
            )
    return None


def _under(header: Header, rows: list[Row], number: int) -> Found:
    """Takes in the rows of titles and units around `rows[number]`, and finds the data below."""
    above, start = rows[number - 1].cells if number else [], rows[number].end
    notes = filter(None, (_ZONE_NOTE.match(row.text) for row in rows[:number]))
    header.zone_note = next((note[1].strip() for note in notes), "")
    if _is_upper_row(above, header):
        header.titles = _joined(above, header.titles, header.time_columns)
    for index, row in enumerate(rows[number + 1 :], number + 1):
        filled = list(filter(None, row.cells))
        is_widths = all(map(_FIELD_WIDTH.fullmatch, filled))
        if row.is_comment:  # NOAA's buoys put their units in one
            is_widths = len(row.cells) != len(header.titles) or not rows[number].is_comment
        elif not is_widths and (
            _has_time(header, row.cells) or 2 * sum(map(is_number, filled)) >= len(filled)
        ):
            return _with_data(header, rows[index:], start)
        if not is_widths and not header.units:
            header.units = row.cells
        start = row.end
    return Found(header, None)


def _with_data(header: Header, rows: list[Row], start: Position) -> Found:
    data = [row.cells for row in rows[:50] if _has_time(header, row.cells)]
    header.time_columns = time_columns.complete(header.time_columns, header.titles, data)
    below = [cell for n, cell in enumerate(header.units) if cell and n not in header.time_columns]
    named = list(filter(None, header.titles))
    if below and len(set(named)) < len(named) and not any(map(titles.looks_like_unit, below)):
        header.titles, header.units = _joined(header.titles, header.units, []), []
    return Found(header, start, rows[0].cells)


def _has_time(header: Header, cells: list[str]) -> bool:
    """Whether the time's cells hold a digit that is not a zone's."""
    return any(re.search(r"\d", _OFFSET.sub("", cell)) for cell in header.time_cells(cells))


def _is_data(header: Header, cells: list[str]) -> bool:
    """Whether the row has a cell for each title, and a time that starts with a digit."""
    is_whole = len(cells) == len(header.titles)
    return is_whole and all(cell[:1].isdigit() for cell in header.time_cells(cells))


def _is_upper_row(cells: list[str], header: Header) -> bool:
    filled = list(filter(None, cells))
    has_letters = all(re.search(r"[^\W\d]", cell) for cell in filled)
    fits = len(filled) > 1 and not any(cells[len(header.titles) :])
    return fits and has_letters and not cells[0] and not any(header.time_cells(cells))


def _joined(upper: list[str], lower: list[str], skipped: list[int]) -> list[str]:
    """A title above several columns of repeated titles stands only over the first."""
    found, group = [], ""
    for index in range(max(len(upper), len(lower))):
        top, bottom = cell_at(upper, index), cell_at(lower, index)
        group = top or group
        spans = bottom and lower.count(bottom) > 1 and index not in skipped
        found.append(f"{group if spans else top} {bottom}".strip())
    return found


def _is_index(row: Row, below: list[Row]) -> bool:
    """Whether the times stand first and have no title, as a data frame's index does."""
    has_time = any(one.cells and time_columns.looks_like_time(one.cells[0]) for one in below)
    return has_time and not row.cells[0] and all(row.cells[1:]) and is_words(row)


def _shares_a_title(row: Row, former: Header) -> bool:
    is_shared = not set(filter(None, row.cells)).isdisjoint(former.titles)
    return is_shared and all(row.cells[:-1]) and is_words(row)


def _rank(found: Found) -> tuple[bool, int]:
    names, row = found.header.titles, found.first_row
    width = sum(bool(title) and not title[0].isdigit() for title in names)
    return len(names) == len(row) and 2 * width > len(names), width
