"""Times and CSV as exports and `verify` write them."""

import csv
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import IO

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)  # added to, since a 32-bit `gmtime` ends in 2038
_CALENDAR_MICROSECONDS = 146_097 * 86_400 * 10**6  # the calendar repeats every 400 years
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def timestamp(seconds: float) -> str:
    """ISO 8601 in UTC, even where an offset has carried the year out of `datetime`'s range."""
    cycles, rest = divmod(round(seconds * 1e6), _CALENDAR_MICROSECONDS)
    moment = EPOCH + timedelta(microseconds=rest)
    fraction = f".{moment.microsecond:06}".removesuffix("000") if moment.microsecond else ""
    return f"{moment.year + 400 * cycles:04}{moment.isoformat()[4:19]}{fraction}Z"


def write_csv(out: IO[str], header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    out.write(",".join(header) + "\r\n")
    write_rows(out, rows)


def write_rows(out: IO[str], rows: Iterable[Iterable[object]], decimal_comma: bool = False) -> None:
    """Where the comma is the decimal mark, spreadsheets expect semicolons between the cells."""
    cell, delimiter = (_with_comma, ";") if decimal_comma else (_escape_formula, ",")
    # All text is quoted, for the spreadsheets that also split at semicolons and tabs.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, delimiter=delimiter)
    writer.writerows(map(cell, row) for row in rows)


def _with_comma(cell: object) -> object:
    return repr(cell).replace(".", ",") if isinstance(cell, float) else _escape_formula(cell)


def _escape_formula(cell: object) -> object:
    """A spreadsheet runs what starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell):
        return "'" + cell
    return cell
