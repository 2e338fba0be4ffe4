"""Numbers, as the pages write them."""

import math

DIGITS, MOST_DIGITS = 12, 15


def number(value: float) -> str:
    """With the digits that a source wrote, but not those that binary fractions add."""
    return f"{value + 0:,.{DIGITS if abs(value) < 1e9 else MOST_DIGITS}g}"


def rounded(mean: float, low: float, high: float) -> float:
    """A mean of values from `low` to `high`, to about a hundredth of their spread."""
    return round(mean, 1 - math.floor(math.log10(high - low) - 0.5)) if high > low else mean


def nanoseconds(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if ns >= 0.9995 * size:
            return f"{ns / size:.3g}\xa0{unit}"
    return f"{ns / 1e3:.3g}\xa0µs"
