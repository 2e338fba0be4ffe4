"""Times in the city's zone, and the range of time that an address asks for."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from werkzeug.exceptions import BadRequest

from pqcity_core.tabular import EPOCH, timestamp

from ....query.times import BadTime, read_duration, read_range

HOUR, DAY = 3600, 86_400
FIRST, LAST = -62_135_400_000, 253_402_100_000  # days inside the years 1 to 9999, in any zone
PRESETS = {"1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month", "365d": "Year", "all": "All"}
RANGE_KEYS = ("last", "from", "to", "since", "until", "before")  # the last pages through a range
MONTH, YEAR = 2_629_800, 31_557_600  # their mean lengths
STEPS = (  # round lengths of time, in seconds
    *(1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR),
    *(DAY // 2, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY, MONTH, 2 * MONTH, 3 * MONTH, 6 * MONTH),
    *(YEAR * m * 10**power for power in range(4) for m in (1, 2, 5)),
)


class Range(NamedTuple):
    since: float
    until: float  # left out
    last: str | None = None  # as the address gave it, for a range that moves with the clock

    @property
    def seconds(self) -> float:
        return self.until - self.since

    def moved(self, shift: float, widen: float = 0) -> "Range":
        """Both are in multiples of its own length."""
        since = self.since + (shift - widen / 2) * self.seconds
        return Range(_clamp(since), _clamp(since + (1 + widen) * self.seconds))

    def query(self) -> dict[str, str]:
        """For an address that always shows these same moments."""
        since, until = timestamp(math.floor(self.since)), timestamp(math.ceil(self.until))
        return {"from": since, "to": until}


def asked_range(query: Mapping[str, str], zone: tzinfo, whole: Range, now: float) -> Range | None:
    """`last=7d`, `last=all`, or `from` and `to`, either of which may be left out. They are also
    called `since` and `until`, as in commands."""
    query = {"from": query.get("since", ""), "to": query.get("until", ""), **query}
    since, until, last = (query.get(name, "").strip() for name in ("from", "to", "last"))
    if since or until:
        try:
            start, end = read_range(since or None, until or None, zone, now)
        except BadTime as error:
            raise BadRequest(str(error)) from None
        start = whole.since if start is None else _clamp(start)
        end = max(whole.until, now) if end is None else _clamp(end)
        if end - start < 0.001:
            raise BadRequest("The range must start before it ends.")
        return Range(start, end)
    return whole if last == "all" else latest(last, now) if last else None


def range_to_show(
    query: Mapping[str, str], zone: tzinfo, whole: Range, usual: Range, now: float
) -> tuple[Range, str | None]:
    """For a page with a form: a range with a mistake gives the usual one, and the message."""
    try:
        return asked_range(query, zone, whole, now) or usual, None
    except BadRequest as error:
        return usual, error.description


def step_for(seconds: float, most: int) -> int:
    """The shortest round length that cuts `seconds` into no more than `most` parts."""
    return next(step for step in STEPS if step * most >= seconds)


def latest(last: str, now: float) -> Range:
    """Here alone, `m` also stands for minutes."""
    if not 1 <= (seconds := read_duration(re.sub(r"m\Z", "min", last)) or 0) <= -FIRST:
        raise BadRequest(f"“{last}” is not a length of time such as 90min, 24h or 7d.")
    end = math.floor(now) + 1
    return Range(end - seconds, end, last)


def local(time: float, zone: tzinfo) -> datetime:
    return (EPOCH + timedelta(seconds=_clamp(time))).astimezone(zone)


def written(time: float, zone: tzinfo, seconds: bool = False) -> str:
    moment = local(time, zone)
    text = f"{moment.day} {moment:%b %Y, %H:%M}{f':{moment:%S}' * seconds}"
    repeats = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    return f"{text} {moment:%Z}" if repeats else text  # as in the night when clocks go back


def _clamp(time: float) -> float:
    return min(max(time, FIRST), LAST)
