"""A table's header: its titles, the rows of titles and units around them, and where it ends."""

import re
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from ..rows import Column
from . import time_columns, titles
from .lines import Position, Row, cell_at, is_number
from .rule import TableRule

_ZONE_TITLE = re.compile(r"tz(?: cd)?|(?:.* )?time ?zone(?: code)?|utc offset")
_ZONE_NOTE = re.compile(r'\W{0,4}time ?zone"? ?[:=,;\t][\s",;]*([^",;\t\r\n]{0,80})', re.IGNORECASE)
# Its number, name and state, and then its zone, latitude, longitude and height.
_TMY3_STATION = re.compile(r'\d{6},(?:"[^"]*"|[^,]*),\w*,(?P<zone>-?[\d.]{1,6})(?:,-?[\d.]+){3}')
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


def find_data_below(header: Header, rows: list[Row], number: int) -> Found:
    """Takes in the rows of titles and units around `rows[number]`, and finds the data below."""
    above, start = rows[number - 1].cells if number else [], rows[number].end
    header.zone_note = _zone_note(rows[:number]).encode(errors="replace").decode()
    if _is_upper_row(above, header):
        header.titles = _joined(above, header.titles, header.time_columns)
    for index, row in enumerate(rows[number + 1 :], number + 1):
        filled = list(filter(None, row.cells))
        is_widths = all(map(_FIELD_WIDTH.fullmatch, filled))
        if row.is_comment:  # NOAA's buoys put their units in one
            is_widths = len(row.cells) != len(header.titles) or not rows[number].is_comment
        elif not is_widths and (
            has_time(header, row.cells) or 2 * sum(map(is_number, filled)) >= len(filled)
        ):
            return with_data(header, rows[index:], start)
        if not is_widths and not header.units:
            header.units = row.cells
        start = row.end
    return Found(header, None)


def with_data(header: Header, rows: list[Row], start: Position) -> Found:
    data = [row.cells for row in rows[:50] if has_time(header, row.cells)]
    header.time_columns = time_columns.complete(header.time_columns, header.titles, data)
    below = [cell for n, cell in enumerate(header.units) if cell and n not in header.time_columns]
    named = list(filter(None, header.titles))
    if below and len(set(named)) < len(named) and not any(map(titles.looks_like_unit, below)):
        header.titles, header.units = _joined(header.titles, header.units, []), []
    return Found(header, start, rows[0].cells)


def has_time(header: Header, cells: list[str]) -> bool:
    """Whether the time's cells hold a digit that is not a zone's."""
    return any(re.search(r"\d", _OFFSET.sub("", cell)) for cell in header.time_cells(cells))


def is_data(header: Header, cells: list[str]) -> bool:
    """Whether the row has a cell for each title, and a time that starts with a digit."""
    is_whole = len(cells) == len(header.titles)
    return is_whole and all(cell[:1].isdigit() for cell in header.time_cells(cells))


def is_surely_data(header: Header, cells: list[str]) -> bool:
    """Whether the row is surely data, so that no header lies further down."""
    time = _OFFSET.sub("", " ".join(header.time_cells(cells))[:100])
    return bool(re.search(r"\d.*\d:\d\d|\d{9}", time)) or is_data(header, cells)


def _zone_note(above: list[Row]) -> str:
    """What the lines above the titles say of the zone. Empty if they say nothing.

    A weather file gives it as a bare number. That is put in words which make the source stop.
    """
    for row in above:
        if note := _ZONE_NOTE.match(row.text):
            return note[1].strip()
    for row in above:
        if station := _TMY3_STATION.match(row.text):
            return f"local standard time ({station['zone']})"
    for row, below in pairwise(above):
        for title, cell in zip(row.cells, below.cells, strict=False):
            if _ZONE_TITLE.fullmatch(titles.plain(title)) and is_number(cell):
                return f"{title[:40]} ({cell[:10]})"
    return ""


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
