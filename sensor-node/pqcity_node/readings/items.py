"""A record on its way into the outbox."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from msgspec import Struct, json

from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from .clock import Moment
from .processing.rule import Processing

PART = 200  # readings or items in memory at once, of a large message


class GivenId(NamedTuple):
    """An id that a device gave, and may give again for another reading."""

    id: str
    time: float
    content: str = ""  # a hash of the message, where it has no time to tell it by


class Item(Struct, frozen=True, gc=False):
    record: Record
    # With a key, the record is skipped while its body is what the source last captured under the
    # same kind, series and key. Without one it is always taken. An outbox that runs short of room
    # forgets keys, and then takes such a record again.
    key: str | None = None
    time: float | None = None  # what `forget` goes by; it leaves None alone
    given_id: GivenId | None = None
    given_unit: str | None = None  # that its source named, where the next may name another
    processing: Processing | None = None
    sent_as: str = ""  # as in `Entry`
    is_correction: bool = False  # its key or its given id came before; set only with `processing`
    header_unit: str | None = None  # its column's, which a series takes if it has none yet


class Stamped(Item, frozen=True, kw_only=True, gc=False):
    """A reading whose phenomenonTime is from the node's own clock."""

    moment: Moment


class Withheld(Item, frozen=True, gc=False):
    """Its key is remembered, but it is not sent."""


class Retaken(Item, frozen=True, gc=False):
    """It is taken as a correction, even if it is unchanged."""


class Described(Item, frozen=True, kw_only=True, gc=False):
    """A series' description, ahead of some of its readings."""

    is_text: bool  # none of them is a number, and the user has not said that this is meant


def in_parts(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Only an iterator is divided, and not from the position that its readings are to get."""
    if not isinstance(items, Iterator):
        yield list(items)
        return
    while part := list(islice(items, PART)):
        if any(item.processing and item.processing.position for item in part):
            part += items
        yield part


def series_items(described: Mapping[str, SeriesInfo]) -> list[Item]:
    return [
        Item(Record(Kind.SERIES, series, json.encode(info)), key="series")
        for series, info in described.items()
    ]
