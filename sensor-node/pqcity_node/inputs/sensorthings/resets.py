"""Tells a service that has reset its ids from one that has corrected a row.

Both show a known id with other content. But after a correction the service still has the other
rows that the node saw last, and after a reset it has none of them. The readings that follow a
reset go under the source's next name, `NAME#2`, so that they hide none of the earlier ones.

A replacement card knows no ids, and of those rows only the newest one's time. A service that has no
row of that time may have reset its ids, so it goes under the next name too.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from heapq import nlargest
from itertools import count
from typing import NamedTuple

from msgspec import Raw, Struct

from ...outbox.sink import Earlier, Sink
from ...readings.items import Item
from ...readings.jsontext import Malformed, members

LANDMARKS = 5
SAME_TIME_SECONDS = 0.001


class IdsWereReset(Exception):
    """The source goes on under its next name."""


class Landmark(Struct, array_like=True, frozen=True):
    time: float
    series: str
    id: str
    result: int  # a checksum


class Landmarks(Struct, omit_defaults=True, frozen=True):
    first: Landmark | None = None
    latest: tuple[Landmark, ...] = ()
    highest_id: int | None = None
    # Some services keep only one row in each series and overwrite it, which is no reset.
    keeps_history: bool = False


class Names(NamedTuple):
    former: str | None  # before the last reset, if there was one
    present: str
    following: str


def names(name: str, sink: Sink) -> Names:
    former, present = None, name
    for number in count(2):
        following = f"{name}#{number}"
        if following not in sink.delivered() and not sink.cursor(following):
            break
        former, present = present, following
    return Names(former, present, following)


def note(marks: Landmarks, rows: Sequence[Item], now: float) -> Landmarks:
    """Adds rows that have been captured."""
    dated = [row for row in rows if row.time is not None and row.time <= now]
    if not dated:
        return marks
    ids = {row.key: row for row in dated}
    kept = [mark for mark in marks.latest if mark.id not in ids]
    seen = {(row.record.series, row.key) for row in dated} | {(m.series, m.id) for m in kept}
    newest = map(_landmark, nlargest(LANDMARKS, ids.values(), key=lambda r: (r.time, r.key)))
    numbers = [number for number in (marks.highest_id, *map(_number, ids)) if number is not None]
    return Landmarks(
        first=marks.first or _landmark(min(dated, key=lambda row: row.time or 0)),
        latest=tuple(nlargest(LANDMARKS, [*kept, *newest], key=lambda m: (m.time, m.id))),
        highest_id=max(numbers, default=None),
        keeps_history=marks.keeps_history or len(seen) > len(dict(seen)),
    )


def may_reuse_id(marks: Landmarks, row: Item, earlier: Earlier | None) -> bool:
    if earlier:
        return not earlier.same and earlier.time != row.time
    number = _number(row.key)  # its key may have been forgotten
    return number is not None and marks.highest_id is not None and number <= marks.highest_id


def were_reset(
    marks: Landmarks, read_from: Callable[[float], Iterable[Item]], look_back: float
) -> bool:
    """`read_from` gives the rows that the service has from a time on."""
    latest = {(mark.series, mark.id): mark for mark in marks.latest}
    times = [mark.time for mark in marks.latest]
    first = marks.first and (marks.first.series, marks.first.id)
    found: dict[tuple[str, str], Landmark] = {}
    for start in (min(times), min(times) - look_back):
        for row in read_from(start):
            identity = row.record.series, row.key or ""
            if identity in latest and latest[identity].time == row.time:
                return False
            if identity in latest or identity == first:
                found[identity] = _landmark(row)
    if latest.keys() - found.keys():
        return True
    if not marks.keeps_history:
        return False
    if any(found[identity].result != mark.result for identity, mark in latest.items()):
        return True
    # Only the times differ. That is a correction, unless even the first row is now after them all.
    return first in found and found[first].time > max(times)


def has_time(rows: Iterable[Item], time: float) -> bool:
    return any(row.time is not None and abs(row.time - time) < SAME_TIME_SECONDS for row in rows)


def _landmark(row: Item) -> Landmark:
    result = b""
    with suppress(Malformed):
        result = bytes(members(Raw(row.record.body)).get("result", b""))
    return Landmark(row.time or 0, row.record.series, row.key or "", zlib.crc32(result))


def _number(id: str | None) -> int | None:
    return int(id) if id and id.isdecimal() and len(id) < 19 else None
