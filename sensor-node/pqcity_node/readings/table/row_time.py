"""A row's time under one header, in the zone that its cell, the rule or the header gives."""

import zlib
from datetime import UTC, datetime
from functools import lru_cache

from pqcity_core.zones import zone_named

from .. import clock, times
from ..unusable import Unusable
from .header import Header
from .lines import Row, cell_at
from .repeated_hour import Misread, Time
from .rule import TableRule
from .time_columns import moment_of
from .titles import zone_in, zone_noted

_zone_in = lru_cache(maxsize=32)(zone_in)
_zone_noted = lru_cache(maxsize=8)(zone_noted)
_zone_named = lru_cache(maxsize=32)(zone_named)


class RowTimes:
    def __init__(self, rule: TableRule, header: Header, date_order: str | None, now: float) -> None:
        self._rule, self._header, self._order, self._now = rule, header, date_order, now
        self._titles, self._said = header.time_cells(header.titles), header.time_text()
        self._zone_column = header.zone_column()

    def of(self, row: Row, subject: str) -> tuple[Time, datetime, str | None]:
        """Also as written, and the zone if the cell has none. Raises `Unusable` or `Ambiguous`."""
        parts = self._header.time_cells(row.cells)
        moment = moment_of(parts, self._titles, self._rule.time_format, self._order, self._now)
        if not moment or not 1000 < moment.year < 9000:
            raise Unusable(f"{' '.join(parts).strip()[:80]!r} is not a date and time", row.text)
        zone = None if moment.tzinfo else self._zone(row)
        local = first = second = (
            moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        ).timestamp()
        if zone:
            first, second = times.instants(moment, _zone_named(zone))
        checksum = zlib.crc32("\n".join(sorted(row.cells)).encode(errors="replace"))
        zoneless = not (zone or moment.tzinfo)
        is_fixed = zone is not None and "/" not in zone and self._zone_column is None
        is_assumed = zoneless or (is_fixed and not self._rule.zone)
        return Time(local, first, second, subject, zoneless, is_assumed, checksum), moment, zone

    def written(self, moment: datetime, zone: str | None, seconds: float) -> str:
        """The `phenomenonTime`, which is also the reading's identity."""
        if not zone or (zone == "UTC" and not self._rule.zone):
            return moment.isoformat().replace("+00:00", "Z")
        if _is_skipped(moment, zone):
            raise Misread(
                f"{zone} skips {moment:%Y-%m-%d %H:%M} as summer time begins, so the logger keeps "
                'one offset all year. Set `zone` to that, such as "+01:00"'
            )
        return clock.iso(seconds)

    def _zone(self, row: Row) -> str | None:
        zone = self._rule.zone or _zone_in(self._said) or _zone_noted(self._header.zone_note)
        if zone or self._zone_column is None:
            return zone
        return _zone_in(cell_at(row.cells, self._zone_column))


def _is_skipped(moment: datetime, name: str) -> bool:
    """A logger may write the hour's first minutes before it sets its clock."""
    zone = _zone_named(name)
    before, after = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return after < before and moment.minute >= 5
