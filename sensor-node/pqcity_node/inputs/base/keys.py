"""The kinds of value that the keys of several types of source take."""

import re
from typing import Annotated

from msgspec import Meta

Text = Annotated[str, Meta(min_length=1, pattern=r"\A[^\x00-\x1f]*\Z")]
Name = Annotated[Text, Meta(max_length=200)]
_UNITS = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 604800),
}


def seconds(duration: float | str) -> float:
    """Zero for text that is no duration."""
    if not isinstance(duration, str):
        return duration
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", duration.strip().lower())
    return float(match[1]) * _UNITS.get(match[2], 0) if match else 0


def check_duration(duration: float | str, key: str) -> None:
    if not 0 < seconds(duration) <= 1e9:
        raise ValueError(f'{key} must be a duration above zero, such as 30, "5m" or "12h"')


def check_interval(interval: float | str) -> None:
    check_duration(interval, "interval")
