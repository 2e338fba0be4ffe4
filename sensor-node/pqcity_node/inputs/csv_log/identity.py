"""Gives each row the id under which it replaces no other row.

A row is known by its time. Other rows of that time and the same series are TIME#1, TIME#2 and so
on. The outbox's keys say which numbers are taken, and by what values: a row that comes again finds
its own number, and is not sent twice.
"""

import sqlite3
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count, islice
from typing import NamedTuple

from msgspec import structs

from pqcity_core.zones import zone_named

from ...readings import clock, times
from ...readings.items import Item
from ...readings.reading import Reading, to_items
from ...readings.table.reader import TimedRow
from ...readings.table.repeated_hour import HOUR, hour_comes_twice
from ...readings.table.rule import TableRule
from .progress import Progress, Span, Tie

MAX_TRIED = 50  # numbers for one row; after that many others, its content tells it apart
Earlier = Callable[[list[Item]], list[bool | None]]  # whether each has its key's last body


class Edits:
    """For one pass over a rewritten file: which rows of the version before it are still to come."""

    def __init__(self, span: Span, is_certain: bool) -> None:
        self.span = span
        self.is_certain = is_certain  # that it is a version of that file, and not a new log
        self._db = sqlite3.connect("")  # spills to a temporary file
        self._db.execute("CREATE TABLE taken (row TEXT PRIMARY KEY) WITHOUT ROWID")

    def take(self, row: TimedRow, id: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO taken VALUES (?)", (f"{id} {row.time.subject}",))

    def may_replace(self, row: TimedRow, id: str) -> bool:
        if not (self.is_certain and self.span.earliest <= row.time.local <= self.span.latest):
            return False
        query = "SELECT 1 FROM taken WHERE row = ?"
        return not self._db.execute(query, (f"{id} {row.time.subject}",)).fetchone()

    def close(self) -> None:
        self._db.close()


class Numbered(NamedTuple):
    items: list[Item]
    number: int
    was: list[bool | None]  # for each item: whether its key had its body, or None if it is new

    @property
    def is_other_row(self) -> bool:
        return False in self.was


class Identities:
    def __init__(
        self, rule: TableRule, progress: Progress, earlier: Earlier, edits: Edits | None
    ) -> None:
        self.clashes = 0  # rows whose time another row had, that was not their neighbour
        self.last_number = 0
        self._rule, self._progress, self._earlier, self._edits = rule, progress, earlier, edits
        self._bodies: dict[tuple[str, str | None], bytes] = {}  # given out in this call

    def assign(self, rows: list[TimedRow]) -> tuple[list[Item], list[Numbered]]:
        """The series' descriptions, and each row's items. Raises `Misread`."""
        self._bodies = {}
        each = [self._readings(row, 0) for row in rows]
        described, items = self._items(each, rows)
        unnumbered, was = iter(items), iter(self._earlier(items))
        firsts = [
            self._compared(row, 0, list(islice(unnumbered, len(one))), list(islice(was, len(one))))
            for row, one in zip(rows, each, strict=True)
        ]
        if self._edits and any(one.was and all(one.was) for one in firsts):
            self._edits.is_certain = True
        return described, [self._assign(row, one) for row, one in zip(rows, firsts, strict=True)]

    def has_new_time(self, row: TimedRow) -> bool:
        """Whether another zone has moved the row since it was first read."""
        return self._id_and_time(row)[0] != self._id_and_time(row)[1]

    def _assign(self, row: TimedRow, first: Numbered) -> Numbered:
        progress, own = self._progress, (row.written, row.time.subject)
        if row.follows_header or own != (progress.tie.time, progress.tie.subject):
            progress.tie = Tie(*own)
        tie = progress.tie
        if progress.unfinished and progress.unfinished[:2] == own:
            chosen = self._numbered(row, progress.unfinished[2], first)
        else:
            chosen = self._choose(row, tie, first)
        progress.unfinished, self.last_number = None, chosen.number
        tie.others.add(chosen.number)
        while tie.below in tie.others:
            tie.others.remove(tie.below)
            tie.below += 1
        if self._edits:
            self._edits.take(row, self._id(row, chosen.number))
        self._bodies |= {(item.record.series, item.key): item.record.body for item in chosen.items}
        return chosen

    def _choose(self, row: TimedRow, tie: Tie, first: Numbered) -> Numbered:
        """The number that the row had; else that of the row which it edits; else a free one."""
        edited: list[Numbered] = []
        free = (number for number in count(tie.below) if number not in tie.others)
        for number in islice(free, MAX_TRIED):
            tried = self._numbered(row, number, first)
            if True in tried.was and not tried.is_other_row:
                return tried
            if not tried.is_other_row:
                break
            if self._edits and self._edits.may_replace(row, self._id(row, number)):
                edited.append(tried)
        else:
            edited = edited[:1]
            tried = self._numbered(row, MAX_TRIED + row.time.checksum, first)
        if tried.number > tie.below + len(tie.others):
            if row.time.is_assumed and row.time.is_twice:
                raise hour_comes_twice(row.written)
            self.clashes += not edited
        return edited[-1] if edited else tried

    def _numbered(self, row: TimedRow, number: int, first: Numbered) -> Numbered:
        items, was = first.items, first.was
        if number:
            items = self._items([self._readings(row, number)], [row])[1]
            was = self._compared(row, number, items, self._earlier(items)).was
        bodies = [self._bodies.get((item.record.series, item.key)) for item in items]
        return Numbered(
            items,
            number,
            [
                stored if body is None else body == item.record.body
                for item, body, stored in zip(items, bodies, was, strict=True)
            ],
        )

    def _compared(
        self, row: TimedRow, number: int, items: list[Item], was: list[bool | None]
    ) -> Numbered:
        """A row that another zone has moved is still the row that was sent at its first time."""
        if False in was and self.has_new_time(row):
            time, id = self._id(row, 0), self._id(row, number) if number else ""
            first = [one._replace(time=time, id=id) for one in self._readings(row, number)]
            as_first = self._earlier(self._items([first], [row])[1])
            was = [now or then for now, then in zip(was, as_first, strict=True)]
        return Numbered(items, number, was)

    def _readings(self, row: TimedRow, number: int) -> list[Reading]:
        id, time = self._id(row, number), self._id_and_time(row)[1]
        id = "" if id == time else id
        return [
            one._replace(time=time, id=id) for one in row.readings if not self._rule.is_no_data(one)
        ]

    def _items(
        self, each: list[list[Reading]], rows: list[TimedRow]
    ) -> tuple[list[Item], list[Item]]:
        timed = [(one, row.seconds) for some, row in zip(each, rows, strict=True) for one in some]
        items = to_items((reading for reading, _ in timed), self._rule)
        described = len(items) - len(timed)
        return items[:described], [
            structs.replace(item, key=reading.id or str(reading.time), time=seconds)
            for item, (reading, seconds) in zip(items[described:], timed, strict=True)
        ]

    def _id(self, row: TimedRow, number: int) -> str:
        id = self._id_and_time(row)[0]
        return f"{id}#{number}" if number else id

    def _id_and_time(self, row: TimedRow) -> tuple[str, str]:
        """A row that was first read in another zone keeps its id, so its new time corrects it."""
        for former in self._progress.former_zones:
            # A stop within the repeated hour came before its second pass.
            end = row.time.local if row.seconds == row.time.first else row.time.local + HOUR
            if min(end, (row.time.local // HOUR + 1) * HOUR) <= former.until and (
                row.zone or row.time.zoneless
            ):
                face = datetime.fromtimestamp(row.time.local, UTC).replace(tzinfo=None)
                seconds, id = row.time.local, face.isoformat()
                if former.zone:
                    seconds = times.instants(face, zone_named(former.zone))[0]
                    id = clock.iso(seconds)
                return id, id if seconds == row.seconds else row.written
        return row.written, row.written
