"""Where a chart's axes have their marks, and what those say."""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

from .times import DAY, HOUR, Range, local

MONTH, YEAR = 2_629_800, 31_557_600  # their mean lengths
STEPS = (  # round lengths of time, in seconds
    *(1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR),
    *(DAY // 2, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY, MONTH, 2 * MONTH, 3 * MONTH, 6 * MONTH),
    *(YEAR * m * 10**power for power in range(4) for m in (1, 2, 5)),
)


def step_for(seconds: float, most: int) -> int:
    """The shortest round length that cuts `seconds` into no more than `most` parts."""
    return next(step for step in STEPS if step * most >= seconds)


def levels(low: float, high: float, parts: int, whole: bool = False) -> list[tuple[float, str]]:
    """Evenly spaced round values that enclose both, each with the digits that set it apart."""
    if high - low <= max(abs(high) * 1e-12, 1e-100):
        margin = max(abs(high) / 100, 1)
        low, high = low - margin * (low != 0), high + margin
    least = max((high - low) / parts, whole)
    power = math.floor(math.log10(least))
    step = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= least * 0.999999)
    values = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    power, largest = math.floor(math.log10(step * 1.001)), max(map(abs, values))
    plain = 1e-5 <= largest < 1e12
    form = f",.{max(-power, 0)}f" if plain else f".{math.floor(math.log10(largest)) - power + 1}g"
    return [(value, format(value, form)) for value in values]


def moments(span: Range, zone: tzinfo, most: int) -> list[tuple[float, str]]:
    """Round times by the city's own clocks and calendar."""
    step = step_for(span.seconds, most)
    marks = {}  # by time, since an hour that clocks skip falls on the next
    for moment in _round_moments(local(span.since, zone), local(span.until, zone), step):
        if span.since <= moment.timestamp() <= span.until:
            marks[moment.timestamp()] = _label(moment, step)
    return sorted(marks.items())


def _round_moments(start: datetime, end: datetime, step: int) -> Iterator[datetime]:
    if step >= MONTH:
        months = step // MONTH
        for month in range(start.year * 12, end.year * 12 + end.month):
            if month % months == 0:
                yield datetime(month // 12, month % 12 + 1, 1, tzinfo=start.tzinfo)
        return
    monday = datetime(1, 1, 1, tzinfo=start.tzinfo)  # sums within one zone go by its wall clock
    first, last = ((moment - monday) // timedelta(seconds=step) for moment in (start, end))
    yield from (monday + timedelta(seconds=n * step) for n in range(first, last + 1))


def _label(moment: datetime, step: int) -> str:
    if step >= MONTH:
        return f"{moment:%Y}" if moment.month == 1 else f"{moment:%b}"
    if not (moment.hour or moment.minute or moment.second):
        return f"{moment.day} {moment:%b}"
    return f"{moment:%H:%M:%S}" if step < 60 else f"{moment:%H:%M}"
