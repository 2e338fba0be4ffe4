"""Leaves out the repeats that the server could not tell from new readings.

It tells a repeat by its id. But a value that a device sends live and also in a history has two ids,
and a value that goes into a window reaches the server with none.
"""

import sqlite3
from collections.abc import Container, Sequence

from msgspec import structs

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind, Record

from ..readings.items import Item, Stamped, Withheld
from ..readings.mapping import digest
from ..readings.processing.bodies import member
from . import seen


def noted_as(source: str) -> str:
    """The notes have a source of their own, so that they crowd out none of this one's keys."""
    return f"\tvalues of {source}"


def drop_history_repeats(
    db: sqlite3.Connection, noted: int, items: Sequence[Item]
) -> tuple[list[Item], seen.Fresh]:
    """The items, less each value that first came the other way, and the notes to remember."""
    notes = {at: _history_note(item) for at, item in enumerate(items) if item.sent_as}
    first: dict[tuple[str, str | None], Withheld] = {}
    repeats = set[int]()
    stored = seen.earlier(db, noted, list(notes.values()))
    for (at, note), earlier in zip(notes.items(), stored, strict=True):
        place = note.record.series, note.key
        if not (earlier.same if earlier else first.setdefault(place, note) == note):
            repeats.add(at)
    kept = [item for at, item in enumerate(items) if at not in repeats]
    return kept, seen.fresh(db, noted, list(first.values()))


def drop_window_repeats(
    db: sqlite3.Connection, noted: int, items: Sequence[Item]
) -> tuple[list[Item], seen.Fresh]:
    """The items, less each that a window has taken before, and the notes to remember.

    A window knows its own values only until it is forgotten. The notes last far longer.
    """
    keyed = [structs.replace(item, key=_window_key(item)) for item in items if may_repeat(item)]
    new = seen.fresh(db, noted, keyed)
    others = [item for item in items if not may_repeat(item)]
    return others + [structs.replace(item, key=None) for item in new.items], new


def left_out(read: Sequence[Item], new: Sequence[Item], refused: Container[str]) -> list[Item]:
    """The readings that were read and are not new, less those that were never to be sent."""
    kept = {id(item.record) for item in new}
    return [
        item
        for item in read
        if id(item.record) not in kept and item.record.kind == Kind.READING
        if not isinstance(item, Withheld) and item.record.series not in refused
    ]


def may_repeat(item: Item) -> bool:
    """Whether it is bound for a window, and neither its key nor the node's clock sets it apart."""
    if not (item.processing and item.processing.window) or item.record.kind != Kind.READING:
        return False
    return not item.key and not isinstance(item, Stamped)


def _window_key(item: Item) -> str:
    """As long as a history's, and with the time first too."""
    facts = interpret(item.record.body)
    return f"{facts.time or 0:014.3f}#{digest(facts.key)[:8]}"


def _history_note(item: Item) -> Withheld:
    """Its key starts with the time, so that the oldest are forgotten first."""
    facts = interpret(item.record.body)
    value = member(item.record.body, "result") if facts.value is None else facts.value
    key = f"{facts.time:014.3f} {digest(repr(value))[:8]}"
    return Withheld(Record(Kind.READING, item.record.series, item.sent_as.encode()), key)
