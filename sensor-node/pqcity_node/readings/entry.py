"""What each format's parser hands to the mapping."""

from typing import Any, NamedTuple

MAX_VALUES = 10_000  # in one message


class Entry(NamedTuple):
    """Values that share a time: a JSON message, an item of a list, a record or a line."""

    values: list[tuple[str, Any]]  # each with its field
    identity: str  # a repeat of the same entry has the same text here
    time: str = ""  # as written
    seconds_from_now: float = 0  # where the time is relative
    id: str = ""
    unit: str | None = None
    scopes: tuple[Any, ...] = ()  # where `device` looks its placeholders up, innermost first
