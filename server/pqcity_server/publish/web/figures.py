"""Numbers, as the pages write them."""

import math

LEAST_DIGITS, DIGITS, MOST_DIGITS = 3, 12, 15


def number(value: float) -> str:
    """With the digits that a source wrote, but not those that binary fractions add."""
    return f"{value + 0:,.{DIGITS if abs(value) < 1e9 else MOST_DIGITS}g}"


def rounded(mean: float, low: float, high: float) -> float:
    """A mean of values from `low` to `high`. It keeps `LEAST_DIGITS`, and more where they are
    needed to show a hundredth of the spread, or to stay within it."""
    if high <= low:
        return low
    decimals = 1 - math.floor(math.log10(high - low) - 0.5)
    if abs(mean) > max(abs(low), abs(high)) * 10**-DIGITS:  # less is what is left of adding floats
        decimals = max(decimals, LEAST_DIGITS - 1 - math.floor(math.log10(abs(mean))))
    finer = (round(mean, decimals + more) for more in range(DIGITS))
    otherwise = mean if low <= mean <= high else round(mean, decimals)  # a direction around north
    return next((each for each in finer if low <= each <= high), otherwise)


def nanoseconds(ns: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if ns >= 0.9995 * size:
            return f"{ns / size:.3g}\xa0{unit}"
    return f"{ns / 1e3:.3g}\xa0µs"
