"""Numbers and times as spreadsheets and loggers write them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from msgspec import Raw

from pqcity_core.zones import zone_named

from ...readings.reading import AMBIGUOUS_NUMBER, NOT_A_NUMBER
from ...readings.times import UNSET_AHEAD, epoch_seconds

DAY_FIRST, MONTH_FIRST, SHORT_YEAR_FIRST = "%d %m", "%m %d", "%y %m %d"
_MISSING = re.compile(rf"{NOT_A_NUMBER}|(?i:n/?a|null|none)|[-–—]*|#[A-Z/0]+[!?]?")  # noqa: RUF001
_WITH_UNIT = re.compile(r"(.*?[0-9])(?: ?(%|°[CF]?)| ([^\W\d][\w/°%]{0,9}))")
_EXPONENT = r"(?P<exponent>[eE][-+]?[0-9]{1,3})?"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?:[{other} '][0-9]{{3}})+)"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?{_EXPONENT}"
    )
    for mark, other in (".,", ",.")
}
_PLAIN_SIGNS = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '") | {
    code + 0xFEE0: code
    for code in b"+,-.0123456789"  # their full-width forms
}
_NEGATIVE = re.compile(r"\(([0-9][0-9., ]*)\)|([0-9][0-9., ]*)-")  # as spreadsheets may show it
EXCEL_DAY_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001
_CLOCK = re.compile(
    r"(?P<date>.*?)[T ,_]+(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT)? ?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
)
MAX_CHARACTERS = 64  # of a number or a time


class Ambiguous(Exception):
    """The cell has two readings. The message says which key settles it."""


def value_of(cell: str, decimal: str | None) -> tuple[Raw | bool | str | None, str | None]:
    """The value, None if it is missing, and the unit if one follows the number."""
    if _MISSING.fullmatch(cell):
        return None, None
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true", None
    if len(cell) <= MAX_CHARACTERS:
        text, unit = cell.translate(_PLAIN_SIGNS).removeprefix("'"), None
        if parts := _WITH_UNIT.fullmatch(text):
            text, unit = parts[1], parts[2] or parts[3]
        if parts := _NEGATIVE.fullmatch(text):
            text = "-" + (parts[1] or parts[2])
        if not decimal and AMBIGUOUS_NUMBER.fullmatch(text):
            raise Ambiguous(f'{cell} may have decimals or thousands. Set decimal = "," or "."')
        for mark in ",." if decimal == "," else ".,":
            if digits := _digits(text, mark):
                return Raw(digits.encode()), unit
    return cell.encode(errors="surrogateescape").decode(errors="replace"), None


def decimal_mark(cell: str) -> str | None:
    """The mark, if this cell can be read with only one."""
    text = cell[:MAX_CHARACTERS].translate(_PLAIN_SIGNS)
    marks = [mark for mark in ".," if _digits(text, mark)]
    return marks[0] if len(marks) == 1 else None


def time_of(cell: str, time_format: str | None, order: str | None, now: float) -> datetime | None:
    """With no zone unless the cell names one. `order` is that of day and month, if it is known."""
    if len(cell) > MAX_CHARACTERS:
        return None
    with suppress(ValueError, OverflowError, re.error):
        if time_format == "excel":
            return EXCEL_DAY_ZERO + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))
        if time_format:
            return datetime.strptime(cell, time_format)  # noqa: DTZ007
        if seconds := epoch_seconds(cell.replace(",", ".")):
            # 2026030112 is a date in digits, not the year 2034.
            return datetime.fromtimestamp(seconds, UTC) if seconds < now + UNSET_AHEAD else None
        text = " ".join(cell.upper().split())
        parts = _CLOCK.fullmatch(text)
        if not (day := _date(parts["date"] if parts else text, order)) or not parts:
            return day
        hour, minute = int(parts["h"]), int(parts["m"])
        second = float((parts["s"] or "0").replace(",", "."))
        if hour > (12 if parts["half"] else 24) or minute > 59 or second >= 61:
            return None
        hour = hour % 12 + 12 * (parts["half"] == "PM") if parts["half"] else hour
        offset = parts["offset"] or (parts["zone"] and "+00")
        zone = zone_named(offset.ljust(5, "0")) if offset else None
        return day.replace(tzinfo=zone) + timedelta(hours=hour, minutes=minute, seconds=second)
    return None


def _digits(text: str, mark: str) -> str | None:
    parts = _NUMBERS[mark].fullmatch(text)
    if not parts or not (parts["whole"] or parts["fraction"]):
        return None
    whole = re.sub(r"\D", "", parts["whole"]).lstrip("0") or "0"
    fraction = "." + parts["fraction"] if parts["fraction"] else ""
    return parts["sign"].strip("+") + whole + fraction + (parts["exponent"] or "")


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
