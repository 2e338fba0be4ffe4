"""What each format hands to the mapping."""

from typing import Any, NamedTuple

MAX_VALUES = 10_000  # in one message
LIVE, PAST = "live", "past"


class Value(NamedTuple):
    field: str
    result: Any
    unit: str | None = None
    property: str = ""  # where it is not the field


class Entry(NamedTuple):
    """Values that share a time: a message, an object within one, a record, a line or a row."""

    values: list[Value]
    identity: str = ""  # a repeat of the same entry has the same text here
    time: str = ""  # as written
    seconds_from_now: float = 0  # where the time is relative
    id: str = ""
    scopes: tuple[Any, ...] = ()  # where `device` looks its placeholders up, innermost first
    all_text: bool = False  # its format has no other way to write a number
    sent_as: str = ""  # LIVE or PAST, where a device may send a value both ways
