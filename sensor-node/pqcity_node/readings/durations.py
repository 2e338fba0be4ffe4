"""Durations as settings give them, such as 30, "5m" or "12h"."""

import re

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
