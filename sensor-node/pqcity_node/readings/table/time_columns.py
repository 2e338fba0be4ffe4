"""Which columns hold a row's time, and how their cells make one."""

import re
from datetime import datetime, timedelta

from ..times import time_of
from ..unusable import Ambiguous
from .lines import cell_at
from .titles import plain

# The first that a header has is its time.
TIME_TITLES = ("timestamp", "datetime", "date time", "date/time", "date_time", "time", "date")
_DATE = "date|day|datum|fecha|data|jour"
_CLOCK = "time|clock|zeit|uhrzeit|heure|hora|ora|tijd|hhmm|hrmn"
_HOUR = "hour|hr|hh|stunde|uur|hour ending"
_OTHER_TITLES = re.compile(
    rf"(?:(?:utc|gmt|local) )?(?:(?:{_DATE}) ?(?:{_CLOCK})?|time ?stamp|zeitstempel|{_CLOCK})"
    r"(?: (?:utc|gmt|local|[a-z]{1,3}t))?|utc|created at"
)
_PARTS = ("year|yr|yy|yyyy|jahr", "month|mo|mon|mm|monat", "day|dy|dd|tag", _HOUR)
_MINUTE, _SECOND = "minute|min|mn|mm", "second|sec|ss"
_NOT_THE_ROWS_CLOCK = re.compile(r"rise|set\b|max|min\b|peak|gust|high|low|durat|length|elaps|upt")
_DATE_CELL = re.compile(r"(?:\d{1,4}|[^\W\d]{3,9})[-/. ]+(?:\d\d?|[^\W\d]{3,9})[-/., ]+\d{1,4}")
_CLOCK_CELL = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]?)?(?: ?[Z+-].*| UTC)?")
_HAS_CLOCK = re.compile(r"%[HIXTcR]")


def by_title(titles: list[str], given: list[str], or_usual: bool) -> list[int]:
    """Those of the `given` titles that the header has, or else those with a usual one."""
    found = [index for name in given if (index := _index(titles, name)) is not None]
    if found or not or_usual:
        return found
    for name in TIME_TITLES:
        if (index := _index(titles, name)) is not None:
            return [index]
    names = list(map(plain, titles))
    if len(parts := _date_parts(names)) >= 3:
        return parts
    return [index for index, name in enumerate(names) if _OTHER_TITLES.fullmatch(name)][:1]


def by_content(cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if looks_like_time(cell)][:1]


def looks_like_time(cell: str) -> bool:
    return bool(_DATE_CELL.match(cell) or re.fullmatch(r"\d{10}(?:\d{3})*(?:\.\d+)?", cell))


def is_date(cell: str) -> bool:
    return bool(_DATE_CELL.fullmatch(cell))


def is_milliseconds(title: str) -> bool:
    return bool(re.fullmatch("ms|msecs?|millis(?:econds?)?", plain(title)))


def complete(columns: list[int], titles: list[str], rows: list[list[str]]) -> list[int]:
    """Adds the clock to a date, or the date to a clock, going by the first `rows` of data."""
    if len(columns) > 1 or not rows:
        return columns
    (own,), first, names = columns, rows[0], list(map(plain, titles))
    cell = cell_at(first, own)
    dates = [n for n, other in enumerate(first[: len(titles)]) if _DATE_CELL.fullmatch(other)]
    if re.fullmatch(r"\d\d?:\d\d[^/]{0,16}|\d{1,4}|\d{6}", cell) and not _DATE_CELL.search(cell):
        titled = [n for n, name in enumerate(names) if re.fullmatch(_DATE, name)]
        if len(parts := _date_parts(names)) >= 3:
            return [*parts[:3], own]
        return [*([n for n in titled if n in dates] or dates or titled)[:1], own]
    is_date = own in dates or re.fullmatch(_DATE, names[own]) or re.fullmatch(r"\d{5}|\d{8}", cell)
    if ":" in cell or not is_date or re.match(r"\d{9}", cell):
        return columns
    repeats = len({cell_at(row, own) for row in rows}) < len(rows) or len(rows) == 1
    clocks = [n for n, other in enumerate(first[: len(titles)]) if _CLOCK_CELL.fullmatch(other)]
    for index, name in enumerate(names):
        is_titled = index != own and re.fullmatch(rf"(?:{_CLOCK}|{_HOUR})(?: \w{{2,5}})?", name)
        if is_titled and index in clocks and not _NOT_THE_ROWS_CLOCK.search(name):
            return [own, index]
        if is_titled and all(re.fullmatch(r"\d{0,4}", cell_at(row, index)) for row in rows[:-1]):
            has_minutes = re.fullmatch(_MINUTE, cell_at(names, index + 1))
            if cell_at(first, index).isdigit() and (repeats or index == own + 1):
                return [own, index, index + 1] if has_minutes else [own, index]
    for index in clocks:
        if (repeats or index == own + 1) and not _NOT_THE_ROWS_CLOCK.search(names[index]):
            return [own, index]
    return columns


def moment_of(
    parts: list[str], titles: list[str], time_format: str | None, order: str | None, now: float
) -> datetime | None:
    """`parts` are the time's cells, under these `titles`. Raises `Ambiguous`."""
    if len(parts) > 1 and is_milliseconds(titles[-1]) and re.fullmatch("[0-9]{1,3}", parts[-1]):
        second = moment_of(parts[:-1], titles[:-1], time_format, order, now)
        if second:
            return second + timedelta(milliseconds=int(parts[-1]))
    if len(parts) == 1 or _HAS_CLOCK.search(time_format or ""):
        return time_of(" ".join(parts).strip(), time_format, order, now)
    if not all(parts):
        return None
    size = 1
    if time_format and (day := time_of(" ".join(parts), time_format, order, now)):
        return day
    if time_format:
        size = len(parts) - 1
        if not (day := time_of(" ".join(parts[:size]), time_format, order, now)):
            return None
        date, order = day.date().isoformat(), None
    elif len(parts) >= 3 and re.fullmatch(_PARTS[1], plain(titles[1])):
        date, size, order = "-".join(parts[:3]), 3, None
    else:
        date = re.sub(r"\A(\d{4})(\d\d)(\d\d)\Z", r"\1-\2-\3", parts[0])
    clock = _clock(parts[size:], titles[size:])
    return time_of(f"{date} {clock}".strip(), None, order, now)


def _clock(parts: list[str], titles: list[str]) -> str:
    if not parts or not all(map(str.isdecimal, parts)):
        return " ".join(parts)
    if len(parts) > 1:
        return ":".join(part.zfill(2) for part in parts)
    if len(parts[0]) <= 2 and not re.search("time|clock|hhmm|hrmn", titles[0].casefold()):
        return f"{parts[0]}:00"
    if len(parts[0]) <= 2 and int(parts[0]) and not re.search("hhmm|hrmn", titles[0].casefold()):
        raise Ambiguous(
            f"{parts[0]} under {titles[0]!r} may be an hour or a minute. Set time_format, such as "
            '"%Y-%m-%d %H" or "%Y-%m-%d %H%M"'
        )
    digits = parts[0].zfill(4 if len(parts[0]) <= 4 else 6)
    return ":".join(digits[at : at + 2] for at in range(0, len(digits), 2))


def _date_parts(names: list[str]) -> list[int]:
    """The columns of the year, month, day, hour, minute and second, as far as there are any."""
    found: list[int] = []
    for part in (*_PARTS, _MINUTE, _SECOND):
        free = (n for n, name in enumerate(names) if n not in found and re.fullmatch(part, name))
        if (index := next(free, None)) is None or (len(found) > 3 and index != found[-1] + 1):
            break
        found.append(index)
    return found


def _index(titles: list[str], name: str) -> int | None:
    name = " ".join(name.casefold().split())
    for index, title in enumerate(titles):
        title = " ".join(title[:500].casefold().split())
        if name in (title, title.lstrip("# "), re.split(r" ?[(\[,]", title)[0]):
            return index
    return None
