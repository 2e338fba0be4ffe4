"""Summarising times that were taken in rounds. Outliers are counted, never dropped."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev, variance
from typing import TypedDict

_OUTLYING = 3.5  # Iglewicz and Hoaglin's limit for the modified z-score
# Student's t for a two-sided 95% interval, by degrees of freedom from 1.
_T_95 = (
    12.71,
    4.30,
    3.18,
    2.78,
    2.57,
    2.45,
    2.36,
    2.31,
    2.26,
    2.23,
    2.20,
    2.18,
    2.16,
    2.14,
    2.13,
    2.12,
    2.11,
    2.10,
    2.09,
)


class Summary(TypedDict, total=False):
    runs: int
    rounds: int
    mean_us: float
    median_us: float
    deviation_us: float
    p95_us: float
    ci_low_us: float | None
    ci_high_us: float | None
    outliers: int


def summarise(rounds: Sequence[Sequence[float]]) -> Summary:
    """Takes each round's nanoseconds. One run gives no spread, and one round no interval."""
    times = [value / 1000 for values in rounds for value in values]
    means, middle = [fmean(values) / 1000 for values in rounds], median(times)
    summary = Summary(runs=len(times), rounds=len(rounds), mean_us=fmean(means), median_us=middle)
    if len(times) == 1:
        return summary
    spread = median(abs(time - middle) for time in times) / 0.6745
    # A coarse clock can make most times equal; the mean deviation then stands in.
    spread = spread or 1.253314 * fmean(abs(time - middle) for time in times)
    low, high = interval(means)
    return summary | Summary(
        deviation_us=stdev(times),
        p95_us=percentile(times, 95),
        ci_low_us=low,
        ci_high_us=high,
        outliers=sum(abs(time - middle) > _OUTLYING * spread for time in times),
    )


def interval(means: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    """The 95% interval of the mean of rounds, on a log scale, so that it stays above zero.

    The runs of one round share the machine's state, so only rounds count as independent.
    """
    if len(means) < 2:
        return None, None
    mean, t = fmean(means), _T_95[: len(means) - 1][-1]
    factor = math.exp(t * stdev(means) / math.sqrt(len(means)) / mean)
    return mean / factor, mean * factor


def welch(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """The difference of two samples' means, and its standard error. Their ratio is Welch's t."""
    error = math.sqrt(variance(first) / len(first) + variance(second) / len(second))
    return fmean(first) - fmean(second), error


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so that it is always a value that occurred."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
