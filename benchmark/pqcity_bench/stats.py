"""Summarising a sample of times as Abbasi et al. do. Outliers are counted, never dropped."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import TypedDict

_RESAMPLES = 500
_OUTLYING = 3.5  # Iglewicz and Hoaglin's limit for the modified z-score


class Summary(TypedDict, total=False):
    runs: int
    mean_us: float
    median_us: float
    deviation_us: float
    p95_us: float
    ci_low_us: float
    ci_high_us: float
    outliers: int


def summarise(nanoseconds: Sequence[float]) -> Summary:
    """One run gives no measure of spread, so it is given none."""
    times, runs = [value / 1000 for value in nanoseconds], len(nanoseconds)
    median = statistics.median(times)
    summary = Summary(runs=runs, mean_us=statistics.fmean(times), median_us=median)
    if runs == 1:
        return summary
    draw = random.Random(0).choices
    means = [sum(draw(times, k=runs)) / runs for _ in range(_RESAMPLES)]
    spread = statistics.median(abs(time - median) for time in times) / 0.6745
    # A coarse clock can make most times equal; the mean deviation then stands in.
    spread = spread or 1.253314 * statistics.fmean(abs(time - median) for time in times)
    return summary | Summary(
        deviation_us=statistics.stdev(times),
        p95_us=percentile(times, 95),
        ci_low_us=percentile(means, 2.5),
        ci_high_us=percentile(means, 97.5),
        outliers=sum(abs(time - median) > _OUTLYING * spread for time in times),
    )


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so that it is always a value that occurred."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
