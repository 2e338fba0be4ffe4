"""A table as a workbook, or as a CSV that spreadsheets read well. Both take flat memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

from pqcity_core.errors import PqcityError
from pqcity_core.tabular import write_rows

from .tables import Cell, Table

SHEET_ROWS = 1_048_576
_FIRST_YEAR = 1901  # Excel has no earlier date, but for a year 1900 with a day too many
_WIDTHS = {
    "Time": 20,
    "Hour": 20,
    "Day": 16,
    "Name": 32,
    "Text": 18,
    "Property": 18,
    "District": 16,
    "Limit": 38,
    "Note": 48,
    "Reason": 48,
}


def write_csv(out: IO[str], table: Table, decimal_comma: bool) -> None:
    out.write("\ufeff")  # without it, Excel reads the file in the local code page
    write_rows(out, csv_rows(table), decimal_comma)


def csv_rows(table: Table) -> Iterator[Iterable[Cell]]:
    yield table.header()
    dated = len(table.before)  # readings and means have no date in a later column
    for row in table.rows:
        yield *map(_with_date_as_text, row[:dated]), *row[dated:]


def write_workbook(path: Path, table: Table, scratch: Path | None) -> None:
    with workbook(path, scratch) as book:
        add_table(book, table)


@contextmanager
def workbook(path: Path, scratch: Path | None, *, flat_memory: bool = True) -> Iterator[Any]:
    """Rows wait in files under `scratch`. Only without `flat_memory` do charts keep a copy of
    their figures, which previews need."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    book = xlsxwriter.Workbook(
        path, {"constant_memory": flat_memory, "tmpdir": scratch, "use_zip64": True}
    )
    yield book
    try:
        book.close()
    except FileCreateError as error:
        raise PqcityError(f"Cannot write the workbook: {error}") from None


def add_table(book: Any, table: Table) -> None:
    """What one sheet cannot hold goes on in the next."""
    formats = {
        datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss", "align": "left"}),
        date: book.add_format({"num_format": "yyyy-mm-dd", "align": "left"}),
    }
    rows = iter(table.rows)
    first = list(islice(rows, 1))
    for number in count(1):
        sheet = _sheet(book, f"{table.title} {number}" if number > 1 else table.title, table)
        at = 0
        for at, row in enumerate(chain(first, islice(rows, SHEET_ROWS - 2)), 1):
            for column, cell in enumerate(row):
                if isinstance(cell, int | float):
                    sheet.write_number(at, column, cell)
                elif isinstance(cell, date) and cell.year >= _FIRST_YEAR:
                    sheet.write_datetime(at, column, cell, formats[type(cell)])
                elif cell:  # `write` would take text for a formula or a link
                    sheet.write_string(at, column, str(cell))
        sheet.autofilter(0, 0, at, len(table.header()) - 1)
        if not (first := list(islice(rows, 1))):
            break


def _sheet(book: Any, title: str, table: Table) -> Any:
    sheet, header = book.add_worksheet(title), table.header()
    style = {"bold": True, "text_wrap": True, "valign": "top"}
    left = book.add_format(style)
    right = book.add_format(style | {"align": "right", "indent": 2})  # clear of the filter's button
    sheet.freeze_panes(1, 1)
    sheet.set_row(0, 15 * min(1 + max(map(len, header)) // 28, 4))
    for column, heading in enumerate(header):
        least = _WIDTHS.get(heading.partition(" ")[0], 12)
        sheet.set_column(column, column, max(least, min(len(heading) + 5, 32)))
        of_numbers = 0 <= column - len(table.before) < len(table.numbers)
        sheet.write_string(0, column, heading, right if of_numbers else left)
    return sheet


def _with_date_as_text(cell: Cell) -> Cell:
    """To the second, since Excel shows a time with a fraction as minutes and seconds alone."""
    if isinstance(cell, datetime):
        return cell.isoformat(" ", "seconds")
    return cell.isoformat() if isinstance(cell, date) else cell
