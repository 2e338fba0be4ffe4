"""A record on its way into the outbox."""

from collections.abc import Mapping

from msgspec import Struct, json

from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from .clock import Moment


class Item(Struct, frozen=True, gc=False):
    record: Record
    # With a key, the record is skipped while its body is what the source last captured under the
    # same kind, series and key. Without one it is always taken. An outbox that runs short of room
    # forgets keys, and then takes such a record again.
    key: str | None = None
    time: float | None = None  # what `forget` goes by; it leaves None alone


class Stamped(Item, frozen=True, kw_only=True, gc=False):
    """A reading whose phenomenonTime is from the node's own clock."""

    moment: Moment


class Delivered(Item, frozen=True, gc=False):
    """A record that was captured before with no key. Only the key is taken."""


def series_items(described: Mapping[str, SeriesInfo]) -> list[Item]:
    return [
        Item(Record(Kind.SERIES, series, json.encode(info)), key="series")
        for series, info in described.items()
    ]
