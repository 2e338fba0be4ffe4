"""Keeps a value once that a device sends live, and also in a history.

The two messages differ, and so do the readings' ids. So the way that each timed value first came
is noted, and the same value at the same time is left out when it comes the other way.
"""

import sqlite3
from collections.abc import Sequence

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind, Record

from ..readings.items import Item, Withheld
from ..readings.mapping import digest
from ..readings.processing.bodies import member
from . import seen


def noted_as(source: str) -> str:
    """The notes have a source of their own, so that they crowd out none of this one's keys."""
    return f"\tvalues of {source}"


def keep_once(
    db: sqlite3.Connection, noted: int, items: Sequence[Item]
) -> tuple[list[Item], seen.Fresh]:
    """The items less the repeats, and the notes to remember with them."""
    notes = {at: _note(item) for at, item in enumerate(items) if item.sent_as}
    first: dict[tuple[str, str | None], Withheld] = {}
    repeats = set[int]()
    stored = seen.earlier(db, noted, list(notes.values()))
    for (at, note), earlier in zip(notes.items(), stored, strict=True):
        place = note.record.series, note.key
        if not (earlier.same if earlier else first.setdefault(place, note) == note):
            repeats.add(at)
    kept = [item for at, item in enumerate(items) if at not in repeats]
    return kept, seen.fresh(db, noted, list(first.values()))


def _note(item: Item) -> Withheld:
    """Its key starts with the time, so that the oldest are forgotten first."""
    facts = interpret(item.record.body)
    value = member(item.record.body, "result") if facts.value is None else facts.value
    key = f"{facts.time:014.3f} {digest(repr(value))[:8]}"
    return Withheld(Record(Kind.READING, item.record.series, item.sent_as.encode()), key)
