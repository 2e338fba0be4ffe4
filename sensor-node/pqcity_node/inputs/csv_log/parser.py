"""Turns rows into readings. Its state is small enough to be saved with each chunk of them."""

import re
import time
from datetime import datetime

from msgspec import Raw, Struct

from pqcity_core.zones import zone_named

from ...readings import clock, numbers, times
from ...readings.reading import Reading
from ...readings.unusable import Unusable
from .layout import MAX_COLUMNS, Layout, is_text
from .rows import Row
from .settings import CsvSettings


class Previous(Struct, frozen=True):
    """The last row that had a time."""

    time: str = ""
    seconds: float = 0
    step: float = 0  # from the row before it
    ties: int = 0  # rows before it with the same time
    last_cell_digits: tuple[bool, int] = (False, 0)


class RowParser:
    def __init__(self, table: CsvSettings, layout: Layout, previous: Previous) -> None:
        self.layout, self.previous = layout, previous
        self._table, self._columns = table, layout.columns()
        self._zone = zone_named(table.zone) if table.zone else None
        self._no_data = table.no_data if isinstance(table.no_data, list) else [table.no_data]
        self._now = max(time.time(), clock.CLOCK_IS_SET)

    def looks_whole(self, row: Row) -> bool:
        """For a last line with no line break, which a logger may still be writing."""
        if len(row.cells) < len(self.layout.header):
            return False
        last = row.cells[-1]
        return last[:1].isalpha() or _digits(last) >= self.previous.last_cell_digits

    def readings(self, row: Row) -> list[Reading]:
        """Raises `Unusable`, or `Ambiguous`, and then changes nothing."""
        layout, cell = self.layout, self.layout.time_cell(row)
        if layout.is_header(row) and is_text(row.text) and len(row.cells) <= MAX_COLUMNS:
            layout.units = layout.units if row.cells == layout.header else []
            layout.header = row.cells
            self._columns = layout.columns()
            return []
        blank = not any(row.cells) if row.cells else not row.text.strip()
        if blank or row.text.startswith("#") or (layout.units and row.cells == layout.units):
            return []
        if not row.cells or any(row.cells[len(layout.header) :]):
            raise Unusable("it has more cells than the header, or a quote is not closed", row.text)
        moment = times.time_of(cell, self._table.time_format, layout.date_order, self._now)
        if not moment or not 1000 < moment.year < 9000:
            raise Unusable(f"{cell[:80]!r} is not a date and time", row.text)
        this = self._follow(moment, row)
        id = f"{this.time}#{this.ties}" if this.ties else ""
        readings = []
        for index, text in enumerate(row.cells):
            if column := self._columns.get(index):
                value, unit = numbers.value_of(text, self._decimal(text))
                if value is not None and not (
                    isinstance(value, Raw) and float(bytes(value)) in self._no_data
                ):
                    readings.append(
                        Reading(
                            column.series,
                            value,
                            this.time,
                            column.property,
                            column.unit or unit,
                            id,
                        )
                    )
        self.previous = this
        return readings

    def _decimal(self, text: str) -> str | None:
        """Failing other evidence: semicolons go with a decimal comma, and all else with a point."""
        usual = "," if self.layout.delimiter == ";" else "."
        return self._table.decimal or self.layout.decimal or (usual if usual in text else None)

    def _follow(self, moment: datetime, row: Row) -> Previous:
        before, seconds = self.previous, 0.0
        if moment.tzinfo or not self._zone:
            written = moment.isoformat().replace("+00:00", "Z")
        else:
            # In the hour that the end of summer time repeats, a step back starts the second pass.
            first, second = times.instants(moment, self._zone)
            stepped_back = first < before.seconds or (
                first == before.seconds and before.step >= 3600
            )
            seconds = second if stepped_back and before.seconds <= second else first
            written = clock.iso(seconds)
        ties = before.ties + 1 if written == before.time else 0
        step = seconds - before.seconds if before.time else 0
        return Previous(written, seconds, step, ties, _digits(row.cells[-1]))


def _digits(cell: str) -> tuple[bool, int]:
    """Whether it has decimals, and how many; or else its length."""
    parts = re.split("[.,]", cell)
    return len(parts) > 1, len(parts[-1])
