"""Keeps a device's id from replacing a reading that is not the same one.

A counter starts over, and some devices give their own name as every message's id. A device cannot
be asked, as a service can, so an id stands for a correction only together with its time. Any other
use of it gets the id `ID@TIME`, which a retry gets again.

With no time, a retry looks just like a device that gives its name as the id and has a steady value.
Such a name would be the first id that its series had, so repeats of that id are always kept.

Once the outbox has forgotten some of a source's notes, an id with no note may have been used. It is
set apart too, and its new note says so, so that a retry or a correction gets the same id.

The second release kept no notes. They are made from the batches that it left, and a counter that is
in none of those is set apart in the same way.
"""

import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice

from msgspec import structs

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Kind, Record

from ..readings.items import GivenId, Item, Stamped, Withheld
from ..readings.processing.bodies import with_members
from . import seen
from .file import State
from .packing import Packer
from .sink import Earlier

RETRY_SECONDS = 600  # within this, a message with no time but the same id and content is a retry
MAX_RECALLED = 20_000  # readings from before an upgrade, newest first, whose ids get notes
_REUSED, _SET_APART = b"reused", b"set apart"


def keep_apart(
    db: sqlite3.Connection, source: int, items: Sequence[Item], delivered: float | None
) -> list[Item]:
    """The items, with reused ids changed, retries left out, and a note of each id's first use.

    `delivered` is the time of an earlier card's newest reading. Its ids are unknown here, so a
    counter on a later reading may be a reused one.
    """
    notes = [_note(item, item.given_id) for item in items if item.given_id]
    if not notes:
        return list(items)
    (is_upgraded,) = db.execute("SELECT is_upgraded FROM source WHERE id = ?", (source,)).fetchone()
    if is_upgraded:
        _recall(db, source)
    untimed = (item for item in items if isinstance(item, Stamped))
    notes += [_first_id(item, item.given_id) for item in untimed if item.given_id]
    uses = _Uses(db, source, notes, bool(is_upgraded))
    kept = [uses.settle(item, delivered) if item.given_id else item for item in items]
    return [*filter(None, kept), *uses.new.values()]


def _recall(db: sqlite3.Connection, source: int) -> None:
    """Once, notes each id in the source's batches with its last time, which the server holds."""
    mark = f"ids_recalled {source}"
    if db.execute("SELECT 1 FROM note WHERE name = ?", (mark,)).fetchall():
        return
    notes: dict[tuple[str, str], Withheld] = {}
    for record in islice(_newest_readings(db, source), MAX_RECALLED):
        facts = interpret(record.body)
        if facts.time is not None:
            note = _note(Item(record), GivenId(facts.key, facts.time, ""))
            notes.setdefault((record.series, facts.key), note)
    seen.remember(db, source, seen.fresh(db, source, list(notes.values())))
    db.execute("INSERT INTO note VALUES (?, 1)", (mark,))


def _newest_readings(db: sqlite3.Connection, source: int) -> Iterator[Record]:
    """They end at a damaged batch, since that may hold a later use of any id."""
    query = (
        "SELECT records FROM batch WHERE source = (SELECT name FROM source WHERE id = ?)"
        " AND state IN (?, ?) ORDER BY sequence DESC"
    )
    packer = Packer()
    with closing(db.execute(query, (source, State.PENDING, State.KEPT))) as batches:
        for (packed,) in batches:
            if (records := packer.unpack(packed)) is None:
                return
            yield from (one for one in reversed(records) if one.kind == Kind.READING)


class _Uses:
    def __init__(
        self, db: sqlite3.Connection, source: int, notes: list[Withheld], is_upgraded: bool
    ) -> None:
        self._is_upgraded = is_upgraded
        self.new: dict[tuple[str, str | None], Withheld] = {}
        self._has_forgotten = seen.has_forgotten(db, source)
        self._stored = {
            (note.record.series, note.key, note.record.body): earlier
            for note, earlier in zip(notes, seen.earlier(db, source, notes), strict=True)
        }

    def settle(self, item: Item, delivered: float | None) -> Item | None:
        assert item.given_id
        id, time, _ = item.given_id
        note = _note(item, item.given_id)
        first = self._first(note)
        may_be_old = delivered is not None and id.isdecimal()
        may_lack_note = self._has_forgotten or (self._is_upgraded and id.isdecimal())
        if isinstance(item, Stamped):
            first_id = self._first(_first_id(item, item.given_id))
            is_repeat = first and first.same and abs(time - (first.time or 0)) < RETRY_SECONDS
            if is_repeat and first_id and not first_id.same:
                return None
            if first:  # so the id tells no retry from a steady value
                self._mark(note, _REUSED)
            may_be_used = first or may_be_old or may_lack_note
            return _with_id(item, f"{id}@{secrets.token_hex(4)}") if may_be_used else item
        if not first and may_lack_note:
            self._mark(note, _SET_APART)
        if first and first.time == time and item.processing:
            item = structs.replace(item, is_correction=True)
        is_apart = (first.time != time or not first.same) if first else may_lack_note
        if is_apart or (may_be_old and time > (delivered or 0)):
            return _with_id(item, f"{id}@{time:.6f}".rstrip("0").rstrip("."))
        return item

    def _mark(self, note: Withheld, body: bytes) -> None:
        record = Record(Kind.READING, note.record.series, body)
        self.new[note.record.series, note.key] = structs.replace(note, record=record)

    def _first(self, note: Withheld) -> Earlier | None:
        """What was noted under its key before. If nothing was, this is."""
        place = note.record.series, note.key
        if recent := self.new.get(place):
            return Earlier(recent.record == note.record, recent.time)
        if not (stored := self._stored[*place, note.record.body]):
            self.new[place] = note
        return stored


def _first_id(item: Item, given: GivenId) -> Withheld:
    return Withheld(Record(Kind.READING, item.record.series, given.id.encode()), "first id")


def _note(item: Item, given: GivenId) -> Withheld:
    content = given.content.encode() if isinstance(item, Stamped) else b""
    return Withheld(Record(Kind.READING, item.record.series, content), f"id {given.id}", given.time)


def _with_id(item: Item, id: str) -> Item:
    body = with_members(item.record.body, **{"@iot.id": id})
    return structs.replace(item, record=Record(Kind.READING, item.record.series, body))
