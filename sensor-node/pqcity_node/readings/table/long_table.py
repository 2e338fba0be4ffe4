"""Stops a table whose rows are of several stations or parameters, until keys tell them apart.

Without the keys, such rows would all join the same series.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from ..rows import Column, RowMapping
from ..unusable import Ambiguous
from .header import Header
from .lines import cell_at, is_number
from .rule import TableRule
from .time_columns import is_date, is_milliseconds
from .titles import plain

_LABEL = r"(?: ?(?:id|name|code|no|nr|num|number|cd))"
_STATION = re.compile(
    rf"(?:station|site|stn|estaci[oó]n|messstelle|standort){_LABEL}?|stations{_LABEL}"
)
_DEVICE = re.compile(rf"(?:device|sensor|node|logger|location|meter|probe|entity|channel){_LABEL}?")
_PARAMETER = re.compile(
    r"(?:param(?:eter)?|variable|quantity|pollutant|species|metric|measurement|analyte|value type"
    rf"|characteristic){_LABEL}?"
)
_VAGUE = re.compile(r"id|name|mac|address|topic|tag|key|serial")
_VALUE = re.compile(r"(?:result |sample |measure(?:ment|d)? )?(?:value|result|concentration)|wert")
_UNIT = re.compile(r"units?(?: of measure(?:ment)?)?|uom|einheit")


class FirstRow(Struct, array_like=True):
    """Later rows of its subject must agree with it in the columns that name something."""

    subject: str
    names: dict[int, str]  # escaped, as a cell may not be text


class LongTableCheck:
    def __init__(self, rule: TableRule, header: Header, mapping: RowMapping) -> None:
        self._rule, self._header, self._mapping = rule, header, mapping
        self._all = header.columns(rule)
        named = {*rule.device_paths, *rule.fields, rule.key, rule.value, rule.unit}
        spoken_for = {" ".join(title.casefold().split()) for title in named if title}
        self._columns: Mapping[int, Column] = {
            index: column
            for index, column in self._all.items()
            if spoken_for.isdisjoint((column.series.casefold(), column.property.casefold()))
        }

    def first_row(self, cells: list[str], may_be_one: bool) -> FirstRow:
        """Unless the table `may_be_one` station's, the title of such a column is enough to stop."""
        rule, names = self._rule, {}
        for index, column in self._columns.items():
            name, cell = plain(column.series), cell_at(cells, index)
            is_label = bool(re.search(r"[^\W\d]", cell)) and not re.match(r"[-+.\d]+ ?\D*$", cell)
            is_label = is_label and cell.casefold() not in ("nan", "na", "null", "true", "false")
            is_id = is_label or (cell.isdigit() and bool(re.search(_LABEL + "$", name)))
            is_sure = bool(
                (_STATION.fullmatch(name) and (is_id or cell.isdigit()))
                or ((_DEVICE.fullmatch(name) or _PARAMETER.fullmatch(name)) and is_id)
            )
            if is_sure and not (may_be_one or rule.device or rule.key or rule.fields):
                raise self._stop(index)
            if is_sure or (is_label and _VAGUE.fullmatch(name) and name != "id"):
                names[index] = ascii(cell)
        return FirstRow(self._mapping.subject(cells), names)

    def check_row(self, first: FirstRow, subject: str, cells: list[str]) -> None:
        for index, name in first.names.items():
            if subject == first.subject and (cell := cell_at(cells, index)) and ascii(cell) != name:
                raise self._stop(index)

    def check_sample(self, rows: list[list[str]], suspect: str | None) -> str:
        """Stops at a column, whatever its title, whose few values tell each time's rows apart.

        Appended rows of one time show little. So this gives a `suspect`, which stops the next
        appended rows if they show the same. It is None for the rows under a header.
        """
        by_time, found = self._by_time(rows), ""
        groups = [group for group in by_time.values() if len(group) > 1]
        if not groups or 3 * len(groups) < len(by_time):
            return found
        for index, column in self._columns.items():
            values = [{cell_at(list(cells), index) for cells in group} for group in groups]
            every = set[str]().union(*values)
            if list(map(len, values)) != list(map(len, groups)) or len(self._all) < 2:
                continue
            recurs = 2 * len(every) <= sum(map(len, groups))
            if any(map(is_number, every)):
                is_titled = _DEVICE.fullmatch(plain(column.series)) or index == min(self._all)
                recurs = recurs and all(map(str.isdigit, every)) and bool(is_titled)
                recurs = recurs and all(one == every for one in values[1:-1])
            is_likely = len(groups) == len(by_time) and not any(map(is_number, every))
            seen = ascii((index, sorted(every)))[:100] if is_likely else ""
            if recurs or (is_likely and suspect in (None, seen)):
                raise self._stop(index)
            found = found or seen
        return found

    def check_clock(self, rows: list[list[str]]) -> None:
        """Stops rows that have a date alone and share it, as they would all be at midnight."""
        times = (" ".join(self._header.time_cells(cells)) for cells in rows)
        if self._rule.time or not all(map(is_date, times)):
            return
        if max(map(len, self._by_time(rows).values()), default=0) > 2:
            raise Ambiguous(
                "several rows share a date, and no column was found for their clock. Set `time` "
                "to the titles of both, or of the date alone if there is no clock"
            )

    def check_milliseconds(self, rows: list[list[str]]) -> None:
        """Stops rows that share a second beside a column `ms`, which may also hold durations."""
        titles, columns = self._header.titles, self._header.time_columns
        title = cell_at(titles, max(columns) + 1)
        if self._rule.time or not is_milliseconds(title):
            return
        if any(len(group) > 1 for group in self._by_time(rows).values()):
            paths = ", ".join(f'"{titles[index]}"' for index in columns)
            raise Ambiguous(
                f'several rows share a second. Set time = [{paths}, "{title}"], or [{paths}] if '
                f"{title!r} holds readings"
            )

    def _by_time(self, rows: list[list[str]]) -> dict[tuple[str, ...], set[tuple[str, ...]]]:
        found = defaultdict[tuple[str, ...], set[tuple[str, ...]]](set)
        for cells in rows:
            found[self._mapping.subject(cells), *self._header.time_cells(cells)].add(tuple(cells))
        return found

    def _stop(self, index: int) -> Ambiguous:
        title, rule = self._all[index].series, self._rule
        parameter, value, unit = map(self._titled, (_PARAMETER, _VALUE, _UNIT))
        station = self._titled(_STATION) or self._titled(_DEVICE)
        if title not in (parameter, station):
            is_key = (station or rule.device) and not (parameter or rule.key) and value
            station, parameter = (station, title) if is_key else (title, parameter)
        keys = []
        if station and (station == title or not rule.device):
            keys.append(f'device = "{"/".join(filter(None, [rule.device, f"{{{station}}}"]))}"')
        if parameter and (parameter == title or not rule.key):
            keys += [f'key = "{parameter}"', f'value = "{value or "TITLE"}"']
            keys += [f'unit = "{unit}"'] if unit else []
        return Ambiguous(
            f"its rows are told apart by {title!r}, and would share their series. Set "
            f"{', '.join(keys)}. If that column holds readings, name it in `fields`"
        )

    def _titled(self, pattern: re.Pattern[str]) -> str | None:
        """A name makes a better series than a number."""
        found = [c.series for c in self._columns.values() if pattern.fullmatch(plain(c.series))]
        return min(found, key=lambda title: "name" not in title.casefold(), default=None)
