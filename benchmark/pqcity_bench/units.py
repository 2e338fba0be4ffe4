"""Figures as people write them. Sizes are decimal, as in the studies."""

import re

from pqcity_core.errors import PqcityError

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return _scaled(microseconds, ("µs", "ms", "s"))


def size(length: float | None) -> str:
    return "" if length is None else _scaled(length, ("B", "KB", "MB", "GB", "TB"))


def count(number: float) -> str:
    return _scaled(number, ("", "thousand", "million", "billion")).strip()


def ratio(times: float) -> str:
    """To two or three significant figures."""
    return f"{float(f'{times:.3g}'):,.0f} times" if times >= 10 else f"{times:.1f} times"


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)b?", text.strip().lower())
    length = round(float(found[1]) * _PREFIXES[found[2]]) if found else 0
    if not 1 <= length <= 10**12:
        raise PqcityError(f"{text!r} is not a size from 1B to 1TB: write it like 500MB or 16GB")
    return length


def _scaled(value: float, units: tuple[str, ...]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:,.0f} {units[0]}" if value >= 100 else f"{value:.3g} {units[0]}"
