"""Finds a file's header, and how it writes numbers and dates, from its first rows."""

import re
from collections import Counter
from itertools import islice, pairwise, takewhile
from pathlib import Path

from msgspec import Struct

from pqcity_core.errors import PqcityError

from ...readings import numbers, times
from .rows import Position, Row, read_lines, split_rows
from .settings import CsvSettings

DELIMITERS = ",;\t|"
MAX_COLUMNS = 2_000
HEADER_ROWS, HEADER_BYTES = 200, 500_000  # the header and the first data row are within these
SAMPLE_ROWS = 20_000  # these settle the decimal mark and the order of day and month
TIME_NAMES = ("timestamp", "datetime", "date time", "date/time", "date_time", "time", "date")
_UNIT = re.compile(r"(.+?) ?(?:\(([^()]+)\)|\[([^][]+)\])")


class Column(Struct, array_like=True):
    series: str
    property: str
    unit: str | None


class Layout(Struct):
    delimiter: str
    time_columns: list[int]
    header: list[str]
    units: list[str] = []  # from a row under the header, as Campbell's loggers write
    decimal: str | None = None
    date_order: str | None = None

    def time_cell(self, row: Row) -> str:
        return " ".join(row.cells[n] for n in self.time_columns if n < len(row.cells)).strip()

    def columns(self) -> dict[int, Column]:
        found, uses = {}, Counter[str]()
        for index, title in enumerate(self.header):
            title = " ".join(title.split())[:200] or f"column {index + 1}"
            uses[title] += 1
            parts, unit = _UNIT.fullmatch(title), "".join(self.units[index : index + 1])[:200]
            series = title if uses[title] == 1 else f"{title} #{uses[title]}"
            if parts:
                title, unit = parts[1], parts[2] or parts[3]
            if index not in self.time_columns:
                found[index] = Column(series, title, unit or None)
        return found

    def is_header(self, row: Row) -> bool:
        """As a logger writes again when it restarts, perhaps with other columns."""
        return all(row.cells[n : n + 1] == [self.header[n]] for n in self.time_columns)


def find_layout(path: Path, table: CsvSettings) -> tuple[Layout, Position] | None:
    """With the position of the first data row. None while the file has none."""
    head = islice(read_lines(path, table.encoding, Position()), HEADER_ROWS)
    lines = list(takewhile(lambda line: line.end.offset < HEADER_BYTES, head))
    found = [_find_header(list(split_rows(iter(lines), one)), one, table) for one in DELIMITERS]
    if not any(found):
        text = "".join(line.text for line in lines)
        if not text.strip("\0\ufeff \r\n") or (len(lines) == 1 and not text.endswith(("\r", "\n"))):
            return None
        _check_encoding(text.strip("\0"), path, table)
        wanted = repr(table.time) if table.time else "Time, Date or Timestamp"
        raise PqcityError(
            f"{path} has no header with a column {wanted} and another. Set `time` to the "
            f"column's title. The file starts with {text[:80]!r}."
        )
    layout, start = max(filter(None, found), key=lambda pair: len(pair[0].header))
    _check_encoding("".join(layout.header + layout.units), path, table)
    if len(layout.header) > MAX_COLUMNS:
        raise PqcityError(f"{path} has over {MAX_COLUMNS:,} columns. Have the logger write fewer.")
    if start is None and len(lines) == HEADER_ROWS:
        raise PqcityError(f"{path} has no times under its header. Check `time`.")
    if start is None:
        return None
    _study(layout, path, start, table)
    return layout, start


def is_text(text: str) -> bool:
    return not re.search("[\0\ud800-\udfff]", text)


def _check_encoding(text: str, path: Path, table: CsvSettings) -> None:
    if not is_text(text):
        raise PqcityError(
            f'{path} is not {table.encoding} text. Set encoding = "cp1252" for most Windows '
            'programs, or "utf-16" for Excel\'s Unicode text.'
        )


def _find_header(
    rows: list[Row], delimiter: str, table: CsvSettings
) -> tuple[Layout, Position | None] | None:
    """A title may name the time column too. The header is the widest row that does, of those
    above the first row with a time of day."""
    best: tuple[Layout, Position | None] | None = None
    for number, row in enumerate(rows):
        columns = _time_columns(row.cells, table)
        if columns and len(row.cells) > len(columns):
            if not best or _width(row.cells) >= _width(best[0].header):
                layout = Layout(delimiter, columns, row.cells)
                best = layout, _find_data(layout, rows[number:])
        elif best and re.search(r"\d.*\d:\d\d|\d{9}", best[0].time_cell(row)[:100]):
            break
    return best


def _find_data(layout: Layout, rows: list[Row]) -> Position | None:
    """Where it starts, below the header in `rows[0]`. Notes a row of units on the way."""
    for above, row in pairwise(rows):
        if row.text.startswith("#"):
            continue
        if re.search(r"\d", layout.time_cell(row)) or any(map(_is_number, row.cells)):
            _join_date_and_time(layout, row)
            return above.end
        if any(row.cells) and not layout.units:
            layout.units = row.cells
    return None


def _is_number(cell: str) -> bool:
    return not cell.strip("-+.,0123456789") and cell[-1:].isdigit()


def _width(titles: list[str]) -> int:
    return sum(bool(title) and not title[0].isdigit() for title in titles)


def _time_columns(titles: list[str], table: CsvSettings) -> list[int]:
    given = [table.time] if isinstance(table.time, str) else table.time
    for wanted in [given] if given else ([name] for name in TIME_NAMES):
        found = [_index(titles, name) for name in wanted]
        if None not in found:
            return [index for index in found if index is not None]
    return []


def _index(titles: list[str], name: str) -> int | None:
    name = " ".join(name.casefold().split())
    for index, title in enumerate(titles):
        title = " ".join(title[:500].casefold().split())
        if name in (title, title.lstrip("# "), re.split(r" ?[(\[,]", title)[0]):
            return index
    return None


def _join_date_and_time(layout: Layout, first: Row) -> None:
    """Where they have a column each, naming one of them is enough."""
    date, time = _index(layout.header, "date"), _index(layout.header, "time")
    if date is None or time is None or layout.time_columns not in ([date], [time]):
        return
    if (
        max(date, time) < len(first.cells)
        and ":" in first.cells[time]
        and ":" not in first.cells[date]
    ):
        layout.time_columns = [date, time]


def _study(layout: Layout, path: Path, start: Position, table: CsvSettings) -> None:
    marks, columns = Counter[str | None](), layout.columns()
    dates: set[tuple[int, ...]] = set()
    lines = read_lines(path, table.encoding, start)
    for row in islice(split_rows(lines, layout.delimiter), SAMPLE_ROWS):
        if row.end.line < start.line + HEADER_ROWS or marks.keys() == {None}:
            marks.update(
                numbers.decimal_mark(cell) for n, cell in enumerate(row.cells) if n in columns
            )
        if date := re.match(r"(\d\d?)[-/. ](\d\d?)[-/. ](\d{1,4})", layout.time_cell(row)):
            dates.add(tuple(map(int, date.groups())))
    del marks[None]
    layout.decimal = marks.most_common(1)[0][0] if marks else None
    if dates and not table.time_format:
        layout.date_order = _date_order(dates, path)


def _date_order(dates: set[tuple[int, ...]], path: Path) -> str | None:
    """For dates whose first number has at most two digits. None if nothing tells."""
    first, second, third = (set(numbers) for numbers in zip(*dates, strict=True))
    if min(first) >= 20 and max(second) <= 12 and max(third) <= 31:  # such as 26/03/01
        if len(first) == len(third):
            raise PqcityError(
                f"The dates in {path} may have the day or the year first. Set time_format, "
                'such as "%d/%m/%y %H:%M".'
            )
        return times.DAY_FIRST if len(first) > len(third) else times.SHORT_YEAR_FIRST
    if max(first) > 12 or max(second) > 12:
        return times.DAY_FIRST if max(first) > 12 else times.MONTH_FIRST
    return None
