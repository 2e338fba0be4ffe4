"""A table's row as a message, whose paths are the columns' titles."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from .entry import Entry, Value
from .naming import device_of, read_value, series_of
from .numbers import Decimals
from .paths import is_wanted
from .reading import Reading
from .rule import FieldRule
from .unusable import Unusable

MISSING_MEASUREMENT = "MM"  # as NOAA's buoys write it; it is text in a column that has no unit


class Column(Struct, array_like=True):
    series: str  # its title
    property: str  # its title less the unit
    unit: str | None


class RowMapping:
    def __init__(self, rule: FieldRule, columns: Mapping[int, Column]) -> None:
        """`columns` leaves out those of the time. Raises `Unusable` if the rule names no column."""
        self._rule, self._columns = rule, columns
        self._device = {path: self._index("device", path) for path in rule.device_paths}
        self._key = self._index("key", rule.key) if rule.key else None
        self._unit = self._index("unit", rule.unit) if rule.unit else None
        self._header_units = {c.series: c.unit for c in columns.values() if not rule.unit}
        if rule.key or rule.value:
            self._values = [self._index("value", rule.value or "value")]
            return
        self._values = [
            index
            for index, column in columns.items()
            if index not in (self._unit, *self._device.values())
            and (is_wanted(rule, column.series) or is_wanted(rule, column.property))
        ]
        if rule.fields and not self._values:
            raise Unusable(f"no column is among `fields`. {self._titles()}")

    def subject(self, cells: Sequence[str]) -> str:
        """The row's device and key. Rows of one subject share their series."""
        parts = (_cell(cells, index) for index in (*self._device.values(), self._key))
        return "/".join(filter(None, parts))

    def readings(
        self, cells: Sequence[str], time: str, id: str = "", decimal: Decimals | None = None
    ) -> list[Reading]:
        """Raises `Unusable` or `Ambiguous`."""
        decimal = decimal or (lambda _: self._rule.decimal)
        found = (read_value(one, True, decimal) for one in self._written_values(cells))
        if not (values := list(filter(None, found))):
            return []
        if self._key is not None and not _cell(cells, self._key):
            raise Unusable(f"it has nothing under {self._rule.key!r}")
        scope = {path: _cell(cells, index) for path, index in self._device.items()}
        device = device_of(self._rule, Entry(values, scopes=(scope,)))
        return [
            Reading(
                series_of(device, one.field),
                one.result,
                time,
                one.property,
                one.unit,
                id,
                given_unit=one.unit,
                header_unit=self._header_units.get(one.field),
            )
            for one in values
        ]

    def _written_values(self, cells: Sequence[str]) -> list[Value]:
        name, unit = _cell(cells, self._key), _cell(cells, self._unit)
        if name and not is_wanted(self._rule, name):
            return []
        columns = ((index, self._columns[index]) for index in self._values if index < len(cells))
        return [
            Value(name or one.series, cells[index], unit or one.unit, name or one.property)
            for index, one in columns
            if cells[index] != MISSING_MEASUREMENT or not (unit or one.unit)
        ]

    def _index(self, key: str, title: str) -> int:
        for fold in (str, str.casefold):
            for index, column in self._columns.items():
                if fold(" ".join(title.split())) in (fold(column.series), fold(column.property)):
                    return index
        raise Unusable(f"`{key}` names {title!r}, which is no column. {self._titles()}")

    def _titles(self) -> str:
        return "It has " + ", ".join(column.series for column in self._columns.values())[:300]


def _cell(cells: Sequence[str], index: int | None) -> str:
    if index is None or index >= len(cells):
        return ""
    return cells[index].strip().encode(errors="surrogateescape").decode(errors="replace")
