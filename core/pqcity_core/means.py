"""Which mean is right for a series. A node's windows and the server's hours go by the same rule."""

import re
from typing import Literal

KindOfMean = Literal["arithmetic", "energy", "vector"]
_DECIBELS = re.compile(r"\s*(db(?![a-z]{4})|decibel)", re.I)
_DEGREES = re.compile(r"\s*(|°|º|deg|degs|degrees?|grad)\s*", re.I)
_DIRECTION = re.compile(
    r"direction|bearing|heading|azimuth|richtung|wind.?dir|(?<![a-z])(w?dir|wd)(?![a-z])", re.I
)


def kind_of_mean(unit: str | None, property: str | None) -> KindOfMean:
    """Levels in decibels are averaged by energy, and directions in degrees as vectors."""
    if _DECIBELS.match(unit or ""):
        return "energy"
    if _DEGREES.fullmatch(unit or "") and _DIRECTION.search(property or ""):
        return "vector"
    return "arithmetic"
