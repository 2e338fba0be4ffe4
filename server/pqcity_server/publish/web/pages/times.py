"""Times in the city's zone, and the range of time that an address asks for."""

import math
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from werkzeug.exceptions import BadRequest

from pqcity_core.tabular import EPOCH, timestamp

HOUR, DAY = 3600, 86_400
FIRST, LAST = -62_135_400_000, 253_402_100_000  # days inside the years 1 to 9999, in any zone
PRESETS = {"1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month", "365d": "Year", "all": "All"}
_UNITS = {"m": 60, "h": HOUR, "d": DAY}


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
    """`last=7d`, `last=all`, or `from` and `to`, either of which may be left out."""
    since, until, last = (query.get(name, "").strip() for name in ("from", "to", "last"))
    if since or until:
        start = _parse(since, zone) if since else whole.since
        end = _parse(until, zone) if until else max(whole.until, now)
        if end - start < 0.001:
            raise BadRequest("The range must start before it ends.")
        return Range(start, end)
    return whole if last == "all" else latest(last, now) if last else None


def latest(last: str, now: float) -> Range:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,4})([mhd])", last)):
        raise BadRequest(f"“{last}” is not a length of time such as 90m, 24h or 7d.")
    end = math.floor(now) + 1
    return Range(end - int(match[1]) * _UNITS[match[2]], end, last)


def local(time: float, zone: tzinfo) -> datetime:
    return (EPOCH + timedelta(seconds=_clamp(time))).astimezone(zone)


def written(time: float, zone: tzinfo, seconds: bool = False) -> str:
    moment = local(time, zone)
    text = f"{moment.day} {moment:%b %Y, %H:%M}{f':{moment:%S}' * seconds}"
    repeats = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    return f"{text} {moment:%Z}" if repeats else text  # as in the night when clocks go back


def _parse(text: str, zone: tzinfo) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise BadRequest(
            f"“{text}” is not a time such as 2026-03-01 or 2026-03-01T08:00."
        ) from None
    return _clamp(moment.replace(tzinfo=moment.tzinfo or zone).timestamp())


def _clamp(time: float) -> float:
    return min(max(time, FIRST), LAST)
