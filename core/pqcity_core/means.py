"""Which mean is right for a series. A node's windows and the server's hours go by the same rule."""

import re
from functools import lru_cache
from typing import Literal

KindOfMean = Literal["arithmetic", "energy", "vector"]
# Neither dbar, which is a pressure, nor dB/km, which is no level.
_DECIBELS = re.compile(r"(db|d[eé][cz]ibel)(?!ar)[^/]*", re.I)
_DEGREES = re.compile(r"(°|º|degs?\.?|degrees?|degrés?|grad(en|i|os)?)( ?\(?(n|true)\)?)?", re.I)
_DIRECTION = re.compile(
    r"direc[ct]i[oó]n|direzione|richtung|richting|bearing|heading|azimut|wind.?dir"
    r"|(?<![a-z])(w?dir|wd)(?![a-z])",
    re.I,
)
_OF_WIND = re.compile(r"wind.*(dir|richt)|direction.*\b(wind|vent)", re.I)
_LEVEL = re.compile(r"l_?[acz]?,?eq(?![a-z])", re.I)


@lru_cache(4096)
def kind_of_mean(unit: str | None, property: str | None) -> KindOfMean:
    """Levels in decibels are averaged by energy, and directions in degrees as vectors. Where there
    is no unit, the property must leave no doubt."""
    unit, property = (unit or "").strip(), (property or "").strip()
    if not unit:
        if _DIRECTION.fullmatch(property) or _OF_WIND.search(property):
            return "vector"
        return "energy" if _LEVEL.match(property) else "arithmetic"
    if _DEGREES.fullmatch(unit) and _DIRECTION.search(property):
        return "vector"
    return "energy" if _DECIBELS.fullmatch(unit) else "arithmetic"
