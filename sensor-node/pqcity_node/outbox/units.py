"""Keeps each series to one unit, where a message, a row or a header names it.

A meter may say "900 W" and then "1.2 kW". Nothing is converted: the first unit keeps the series,
and any other gets the series `NAME (UNIT)`. A value that names no unit leaves the label as it is.
"""

import sqlite3
from collections.abc import Callable, Sequence

from msgspec import json, structs

from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from ..readings.items import Described, Item
from .series import hash_of


def keep_apart(
    db: sqlite3.Connection, source: int, items: Sequence[Item]
) -> tuple[list[Item], dict[str, str]]:
    """The items, some under another series, and the first unit of each series that had none."""
    query = "SELECT unit FROM series WHERE source = ? AND hash = ? AND unit IS NOT NULL"

    def stored(name: str) -> str | None:
        row = db.execute(query, (source, hash_of(name))).fetchone()
        return row[0] if row else None

    return split(items, stored)


def split(
    items: Sequence[Item], unit_of: Callable[[str], str | None]
) -> tuple[list[Item], dict[str, str]]:
    """As `keep_apart`, where `unit_of` gives the unit that a series already has."""
    first: dict[str, str] = {}
    others: set[tuple[str, str | None]] = set()
    named = ((i.record.series, i.given_unit, i.header_unit) for i in items if i.given_unit)
    for name, unit, header_unit in dict.fromkeys(named):
        if unit != (unit_of(name) or first.setdefault(name, header_unit or unit)):
            others.add((name, unit))
    items = [
        _labelled(i, first.get(i.record.series) or unit_of(i.record.series))
        if isinstance(i, Described) and not i.given_unit
        else i
        for i in items
    ]
    if not others:
        return list(items), first
    return [_renamed(i) if (i.record.series, i.given_unit) in others else i for i in items], first


def remember(db: sqlite3.Connection, source: int, first: dict[str, str]) -> None:
    """After `series.note` has made the rows. A unit lasts as long as its series has a row."""
    rows = [(unit, source, hash_of(name)) for name, unit in first.items()]
    if rows:
        db.executemany("UPDATE series SET unit = ? WHERE source = ? AND hash = ?", rows)


def _labelled(item: Item, unit: str | None) -> Item:
    record = item.record
    if not unit or (info := json.decode(record.body, type=SeriesInfo)).unit:
        return item
    body = json.encode(structs.replace(info, unit=unit))
    return structs.replace(item, record=Record(record.kind, record.series, body))


def _renamed(item: Item) -> Item:
    record, suffix = item.record, f" ({item.given_unit})"
    body = record.body
    if record.kind == Kind.SERIES:
        info = json.decode(body, type=SeriesInfo)
        body = json.encode(structs.replace(info, name=f"{info.name}{suffix}", unit=item.given_unit))
    return structs.replace(item, record=Record(record.kind, record.series + suffix, body))
