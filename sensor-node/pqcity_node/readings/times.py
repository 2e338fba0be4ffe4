"""Times as loggers and devices write them: dates, epochs of any precision, and local times."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache

from pqcity_core.zones import zone_named

from .unusable import Ambiguous

MAX_CHARACTERS = 64
DAY_FIRST, MONTH_FIRST, SHORT_YEAR_FIRST = "%d %m", "%m %d", "%y %m %d"
UNSET_BEFORE = 1e9  # 2001. Unset clocks start in 1970, 1980 or 2000
UNSET_AHEAD = 366 * 86_400  # a failed RTC reads as 2036, 2106 or 2165
_EPOCH = re.compile(r"[0-9]+(\.[0-9]+)?([eE]\+?[0-9]{1,2})?")
EXCEL_DAY_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001
_CLOCK = re.compile(
    r"(?P<date>.*?)[T ,_]+(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AP]M?)? ?(?P<zone>Z|UTC|GMT)? ?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
_WEEKDAY = re.compile(r"\A(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ")
_C_TIME = re.compile(r"([A-Z]{3} \d\d?) (\d\d:\d\d:\d\d(?: UTC| GMT)?) (\d{4})")
_DIGITS_ONLY = re.compile(r"(20\d\d)(\d\d)(\d\d)[T _-]?(\d\d)(\d\d)(\d\d)?(Z|[-+]\d{4})?")


def time_of(cell: str, time_format: str | None, order: str | None, now: float) -> datetime | None:
    """With no zone unless the cell names one. `order` is that of day and month, if it is known."""
    if len(cell) > MAX_CHARACTERS:
        return None
    with suppress(ValueError, OverflowError, re.error):
        if time_format == "excel":
            return EXCEL_DAY_ZERO + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))
        if time_format:
            return _by_format(cell, time_format)
        if seconds := epoch_seconds(cell.replace(",", ".")):
            # 2026030112 is a date in digits, not the year 2034.
            return datetime.fromtimestamp(seconds, UTC) if seconds < now + UNSET_AHEAD else None
        return _date_and_clock(_usual_form(cell), order)
    return None


def epoch_seconds(text: str) -> float | None:
    """From seconds, milli-, micro- or nanoseconds. A small number is a time since boot."""
    if _EPOCH.fullmatch(text):
        for per_second in (1, 1e3, 1e6, 1e9):
            if UNSET_BEFORE < (seconds := float(text) / per_second) < 1e10:
                return seconds
    return None


def instants(local: datetime, zone: tzinfo) -> tuple[float, float]:
    """The earlier and the later. They differ only in the hour when summer time ends."""
    first, second = (local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return first, max(first, second)


def _by_format(cell: str, time_format: str) -> datetime:
    """Loggers write the end of a day as 2400 or 24:00, and drop the zeros that lead 0005."""
    if re.search(r"[ ,]%H%M\Z", time_format):
        cell = re.sub(r"(?<=[ ,])\d{1,3}\Z", lambda clock: clock[0].zfill(4), cell)
    try:
        return datetime.strptime(cell, time_format)  # noqa: DTZ007
    except ValueError:
        # Of all the parts of a time, only the hour can be 00 and cannot be 24.
        for found in re.finditer("24", cell):
            with suppress(ValueError):
                midnight = f"{cell[: found.start()]}00{cell[found.end() :]}"
                day = datetime.strptime(midnight, time_format)  # noqa: DTZ007
                if day.time() == time.min:
                    return day + timedelta(days=1)
        raise


def _usual_form(cell: str) -> str:
    """In capitals, with the date first and the clock last.

    Exports put apostrophes before or around a time, so that a spreadsheet leaves it as it is.
    """
    text = _WEEKDAY.sub("", " ".join(cell.strip("'").upper().split()))
    if parts := _C_TIME.fullmatch(text):
        return f"{parts[1]} {parts[3]} {parts[2]}"
    if parts := _DIGITS_ONLY.fullmatch(text):
        year, month, day, hour, minute, second, zone = parts.groups("")
        return f"{year}-{month}-{day} {hour}:{minute}:{second or '00'}{zone}"
    return text


def _date_and_clock(text: str, order: str | None) -> datetime | None:
    parts = _CLOCK.fullmatch(text)
    if not (day := _date(parts["date"] if parts else text, order)) or not parts:
        return day
    hour, minute, half = int(parts["h"]), int(parts["m"]), parts["half"]
    second = float((parts["s"] or "0").replace(",", "."))
    if hour > (12 if half else 24) or minute > 59 or second >= 61:
        return None
    hour = hour % 12 + 12 * half.startswith("P") if half else hour
    offset = parts["offset"] or (parts["zone"] and "+00")
    zone = zone_named(offset.ljust(5, "0")) if offset else None
    return day.replace(tzinfo=zone) + timedelta(hours=hour, minutes=minute, seconds=second)


@lru_cache(maxsize=16)
def _date(text: str, order: str | None) -> datetime | None:
    words = " ".join(re.findall(r"[^-/., ]+", text))
    orders = [order] if order else [DAY_FIRST] if "." in text else [DAY_FIRST, MONTH_FIRST]
    named = ["%d %b", "%b %d", "%d %B", "%B %d"]
    formats = [
        "%Y %m %d",
        *(f"{start} {year}" for start in orders + named for year in ("%Y", "%y")),
    ]
    if order == SHORT_YEAR_FIRST:
        formats = [order]
    days = set()
    for format in formats:
        with suppress(ValueError):
            days.add(datetime.strptime(words, format))  # noqa: DTZ007
    if len(days) > 1:
        raise Ambiguous(
            f'{text} may have the day or the month first. Set time_format, such as "%d/%m/%Y %H:%M"'
        )
    return days.pop() if days else None
