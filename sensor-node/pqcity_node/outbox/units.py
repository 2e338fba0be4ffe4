"""Keeps each series to one unit, where a device names it in its messages.

A meter may say "900 W" and then "1.2 kW". Nothing is converted: the first unit keeps the series,
and any other gets the series `NAME (UNIT)`.
"""

import sqlite3
from collections.abc import Sequence

from msgspec import json, structs

from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from ..readings.items import Item, Withheld
from . import seen


def keep_apart(db: sqlite3.Connection, source: int, items: Sequence[Item]) -> list[Item]:
    """The items, some under another series, and a note of each series' first unit."""
    pairs = dict.fromkeys(
        (item.record.series, item.given_unit) for item in items if item.given_unit
    )
    if not pairs:
        return list(items)
    notes = [Withheld(Record(Kind.SERIES, name, unit.encode()), "unit") for name, unit in pairs]
    first: dict[str, Withheld] = {}
    others: set[tuple[str, str | None]] = set()
    for (name, unit), note, earlier in zip(
        pairs, notes, seen.earlier(db, source, notes), strict=True
    ):
        if not (earlier.same if earlier else first.setdefault(name, note) is note):
            others.add((name, unit))
    kept = (
        _renamed(one) if (one.record.series, one.given_unit) in others else one for one in items
    )
    return [*kept, *first.values()]


def _renamed(item: Item) -> Item:
    record, suffix = item.record, f" ({item.given_unit})"
    body = record.body
    if record.kind == Kind.SERIES:
        info = json.decode(body, type=SeriesInfo)
        body = json.encode(structs.replace(info, name=f"{info.name}{suffix}", unit=item.given_unit))
    return structs.replace(item, record=Record(record.kind, record.series + suffix, body))
