"""Each series' `high` and `low`, as the server tells them to the series' node.

The node sends a reading that crosses one at once, and does nothing else with them. They name
series, so they are sealed as settings are, for a sync that came on a channel.
"""

from typing import Annotated

from msgspec import Meta, Struct

from .frames import decode, encode
from .records import Label

MAX_THRESHOLDS = 2_000  # of one node


class Threshold(Struct, array_like=True, frozen=True):
    """In the values that the node reads, before any calibration."""

    source: Label
    series: Label
    high: float | None
    low: float | None


def side_passed(value: float, high: float | None, low: float | None) -> str | None:
    """For the node and the server alike. A value at the limit is within it."""
    if high is not None and value > high:
        return "high"
    return "low" if low is not None and value < low else None


class _Thresholds(Struct, array_like=True):
    each: Annotated[list[Threshold], Meta(max_length=MAX_THRESHOLDS)]
    end: bool = True  # so that padding with spaces takes no byte of the last number


def write_thresholds(thresholds: list[Threshold]) -> bytes:
    """Nothing if there are none."""
    return encode(_Thresholds(thresholds[:MAX_THRESHOLDS])) if thresholds else b""


def read_thresholds(data: bytes) -> list[Threshold]:
    """Raises `Refused`."""
    return decode(data, _Thresholds).each if data else []
