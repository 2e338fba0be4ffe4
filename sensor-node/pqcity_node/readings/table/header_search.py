"""Finds the header among the lines at the top of a file."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from ..unusable import Ambiguous
from . import time_columns, titles
from .header import Found, Header, find_data_below, has_time, is_data, is_surely_data, with_data
from .lines import Line, Position, Row, is_text, split_rows
from .rule import TableRule

DELIMITERS = ",;\t|"
MAX_COLUMNS = 2_000
HEADER_LINES, HEADER_BYTES = 200, 500_000  # the header and the first row of data are within these
DATA = re.compile(r'(?:^|[,;\t|])[ "]*(?:\d{1,4}[-/. ]\w{1,9}[-/. ]\d|\d{9})|\d[ T,;]\d\d?:\d\d')


def at_start(
    source: Iterator[Line], rule: TableRule, former: Header | None, is_closed: bool
) -> Found | None:
    """None while the file has no row. `former` is the header of the file before it."""
    lines = list(head(source, Position()))
    if former and not rule.columns:  # few loggers write their header again after a rotation
        top = next(split_rows(lines, former.delimiter), None)
        if top and is_data(former, top.cells) and DATA.search(top.text[:1000]):
            return Found(former, Position(), top.cells)
    found = _named(lines, rule) if rule.columns else titled(lines, rule, former)
    if found and (found.data or len(lines) < HEADER_LINES):
        return checked(found, rule) if found.data else None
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


def titled(lines: list[Line], rule: TableRule, former: Header | None) -> Found | None:
    each = (_widest(list(split_rows(lines, one)), one, rule, former) for one in DELIMITERS)
    found = list(filter(None, each))
    if sure := [one for one in found if is_data(one.header, one.first_row)]:
        return min(sure, key=lambda one: one.data or Position())
    if best := max(found, key=lambda one: (one.data is not None, _rank(one)[1]), default=None):
        return best
    # Spaces divide titles too, so they count only if the first row has a cell for each.
    best = _widest(list(split_rows(lines, " ")), " ", rule, None)
    return best if best and best.data and len(best.first_row) == len(best.header.titles) else None


def head(source: Iterator[Line], start: Position) -> Iterator[Line]:
    end = start.offset + HEADER_BYTES
    return takewhile(lambda line: line.end.offset <= end, islice(source, HEADER_LINES))


def checked(found: Found, rule: TableRule) -> Found:
    _check_encoding("".join(found.header.titles + found.header.units), rule)
    if len(found.header.titles) > MAX_COLUMNS:
        raise Ambiguous(f"it has over {MAX_COLUMNS:,} columns. Have the logger write fewer")
    return found


def is_words(row: Row) -> bool:
    has_number = any(re.match(r"[-+.]?\d", cell) for cell in row.cells)
    return is_text(row.text) and any(row.cells) and not has_number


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
                if has_time(header, row.cells):
                    return with_data(header, rows[number:], above)
                waits = Found(header, None)
            above = row.end
    return waits


def _widest(
    rows: list[Row], delimiter: str, rule: TableRule, former: Header | None
) -> Found | None:
    """A line above the header may name the time too. So may an earlier header with no rows. Of
    those above the first row with a time of day, the last wins that fits the data and is widest."""
    best: Found | None = None
    for number, row in enumerate(rows):
        if best and is_surely_data(best.header, row.cells):
            break
        if len(row.cells) < 2 or not row.ended or (best and _is_units(best.header, row.cells)):
            continue
        columns = time_columns.by_title(row.cells, rule.time_paths, not rule.time or bool(former))
        is_first = not (best or rule.time) and len(columns) != 1
        if is_first and _is_index(row, rows[number + 1 : number + 2]):
            columns = [0]
        if not columns and former and shares_a_title(row, former):
            below = (time_columns.by_content(other.cells) for other in rows[number + 1 :])
            columns = next(filter(None, below), former.time_columns)
        if columns and len(row.cells) > len(columns) and max(columns) < len(row.cells):
            found = find_data_below(Header(delimiter, row.cells, columns), rows, number)
            if not best or _rank(found) >= _rank(best):
                best = found
    return best


def _is_units(header: Header, cells: list[str]) -> bool:
    """A row of units may seem to name a time: `UTC`, or `yr mo dy`."""
    if titles.plain(" ".join(header.time_cells(cells))) in ("utc", "gmt"):
        return True
    return cells == header.units and all(map(titles.looks_like_unit, cells[1:]))


def _is_index(row: Row, below: list[Row]) -> bool:
    """Whether the times stand first and have no title, as a data frame's index does."""
    is_timed = any(one.cells and time_columns.looks_like_time(one.cells[0]) for one in below)
    return is_timed and not row.cells[0] and all(row.cells[1:]) and is_words(row)


def shares_a_title(row: Row, former: Header) -> bool:
    is_shared = not set(filter(None, row.cells)).isdisjoint(former.titles)
    return is_shared and all(row.cells[:-1]) and is_words(row)


def _rank(found: Found) -> tuple[bool, int]:
    names, row = found.header.titles, found.first_row
    width = sum(bool(title) and not title[0].isdigit() for title in names)
    return len(names) == len(row) and 2 * width > len(names), width
