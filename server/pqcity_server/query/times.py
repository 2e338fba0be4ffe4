"""Times as people type them, in commands and addresses alike, and the city's calendar."""

import math
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from pqcity_core.errors import PqcityError
from pqcity_core.observation import parse_time
from pqcity_core.tabular import EPOCH

# There is no "m", which one user means as minutes and the next as months.
_SECONDS = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1),
    **dict.fromkeys(["min", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 7 * 86400),
}


class BadTime(PqcityError):
    """A typed time or range cannot be read."""


def read_range(
    since: str | None, until: str | None, zone: tzinfo, now: float | None = None
) -> tuple[float | None, float | None]:
    """The start, and the end that is left out. Either may be missing."""
    now = time.time() if now is None else now
    start, end = (None if text is None else read_time(text, zone, now) for text in (since, until))
    if start is not None and end is not None and start >= end:
        raise BadTime("The range must start before it ends.")
    return start, end


def read_time(text: str, zone: tzinfo, now: float) -> float:
    """An age such as `30d`, or the start of a month, day or time. That is in `zone` unless it has
    an offset. Of a time that comes twice as clocks go back, it is the first."""
    text = text.strip()
    if (age := read_duration(text)) is not None:
        return now - age
    is_month = re.fullmatch(r"[0-9]{4}-[0-9]{2}", text)
    moment, zoneless = parse_time(f"{text}-01" if is_month else text)
    if moment is None or "/" in text:
        raise BadTime(
            f"{text!r} is not a time like 2026-03-01, 2026-03-01T08:00 or 2026-03-01T08:00Z,"
            " or an age like 90min, 12h, 30d or 2w."
        )
    if zoneless:
        return datetime.fromtimestamp(moment, UTC).replace(tzinfo=zone).timestamp()
    return moment


def read_month(text: str | None, zone: tzinfo, now: float) -> tuple[float, float]:
    """Its start and its end. None stands for the last whole one."""
    if text is None:
        text = f"{local_time(now, zone).replace(day=1) - timedelta(days=1):%Y-%m}"
    if not (found := re.fullmatch(r"([12][0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
        raise BadTime(f"{text!r} is not a month like 2026-11.")
    first = int(found[1]) * 12 + int(found[2]) - 1
    start, end = (datetime(n // 12, n % 12 + 1, 1, tzinfo=zone) for n in (first, first + 1))
    return start.timestamp(), end.timestamp()


def read_duration(text: str) -> float | None:
    """In seconds, or None if it is no length of time."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+)", text.lower())
    return float(found[1]) * _SECONDS[found[2]] if found and found[2] in _SECONDS else None


def local_time(moment: float, zone: tzinfo) -> datetime:
    return (EPOCH + timedelta(seconds=moment)).astimezone(zone)


def start_of_year(year: int, zone: tzinfo) -> int:
    return int(datetime(year, 1, 1, tzinfo=zone).timestamp())


def day_around(moment: float, zone: tzinfo) -> tuple[int, int]:
    """The start and the end of its day."""
    day = local_time(math.floor(moment), zone).date()
    start, end, next_end = (
        int(datetime.combine(day + timedelta(days), datetime.min.time(), zone).timestamp())
        for days in range(3)
    )
    # Where clocks go back across midnight, a date comes again after the next has begun.
    return (start, end) if moment < end else (end, next_end)


def days_between(since: float, until: float, zone: tzinfo) -> Iterator[tuple[int, int]]:
    """The start and the end of each day, cut to the range's whole seconds."""
    start, last = math.ceil(since), math.ceil(until)
    while start < last:
        yield start, (start := min(day_around(start, zone)[1], last))
