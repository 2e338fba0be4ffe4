"""What a column's title says: its property and unit, its zone, and the order of its dates."""

import re
from collections import Counter
from contextlib import suppress

from pqcity_core.zones import zone_named

from ..rows import Column
from ..times import DAY_FIRST, MONTH_FIRST, SHORT_YEAR_FIRST
from ..unusable import Ambiguous
from .lines import cell_at

MAX_TITLE = 200
_WEIGHTED_LEVEL = re.compile(r"(.*?)[ ,_]*(?:\((dB ?\(\w+\))\)|(dB ?\(\w+\)))")  # as in dB(A)
_BRACKETS = re.compile(r"(.+?) ?(?:\(([^()]+)\)|\[([^][]+)\])")
_ENCLOSED = re.compile(r"\A[(\[]([^()\[\]]*|dB ?\(\w+\))[)\]]\Z")
# Campbell's Name(1) and Name(2,3), an axis, or a statistic
_NO_UNIT = re.compile(r"\d+(?:, ?\d+)*|[inxyz]|(?i:avg|average|mean|max|std|raw)")
_SERIAL_NUMBERS = re.compile(r" ?\((?:LGR|SEN) S/N:.*")  # HOBO's; the unit follows a comma
_UNIT = re.compile(
    r".*[/%°ºµμ^²³].*|[(\[].*|.{1,2}|deg.*|pp[mbt]|[hk]pa|mbar|bar|psi|mph|kwh|lux|ntu|in ?hg"
    r"|(?:milli)?(?:volt|met(?:er|re)|watt|amp|knot|second)s?|celsius|percent|feet|inch(?:es)?"
    r"|db ?(?:[acz]|\(\w+\))",
    re.IGNORECASE,
)
_HOURS_EAST = {
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "MEZ": 1,
    "CEST": 2,
    "MESZ": 2,
    "EET": 2,
    "EEST": 3,
    "SAST": 2,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "AWST": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "AKDT": -8,
    "AKST": -9,
    "HST": -10,
}
_SEVERAL_ZONES = {"CST", "IST", "BST", "AST", "ACST", "LST", "LDT", "LT", "LOCAL"}
_OFFSET = re.compile(r"(?:UTC|GMT|^|\(|\[) ?([-+\u2212]) ?(\d\d?)(?::?(\d\d))?(?![\d.])", re.I)


def columns_of(titles: list[str], units: list[str]) -> dict[int, Column]:
    """A row of `units` wins over brackets in the titles."""
    found, uses = {}, Counter[str]()
    for index, written in enumerate(titles):
        title = " ".join(written.split())[:MAX_TITLE] or f"column {index + 1}"
        uses[title] += 1
        series = title if uses[title] == 1 else f"{title} #{uses[title]}"
        name, unit = _name_and_unit(title)
        below = re.sub(_ENCLOSED, r"\1", cell_at(units, index)[:MAX_TITLE])
        if below and unit != below:
            name, unit = name if unit and looks_like_unit(unit) else title, below
        found[index] = Column(series, name, unit)
    return found


def looks_like_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text[:MAX_TITLE]))


def plain(title: str) -> str:
    """In small letters and single spaces, up to any bracket or comma."""
    name = re.split(r"[(\[,]", title[:MAX_TITLE].lstrip("# "))[0]
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def zone_in(text: str) -> str | None:
    """A name for `zone_named`. Raises `Ambiguous` for local time, and for CST and its like."""
    text = text[:MAX_TITLE]
    if parts := _OFFSET.search(text):
        sign, hours, minutes = parts.groups("00")
        if int(hours) <= 14 and int(minutes) < 60:
            return _offset((1 if sign == "+" else -1) * (60 * int(hours) + int(minutes)))
    for name in re.findall(r"[A-Z][a-z]+(?:/[A-Z][\w-]+)+", text):
        with suppress(ValueError):
            zone_named(name)
            return str(name)
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)
    if {"UTC", "GMT"} & set(map(str.upper, words)):
        return "UTC"
    for word in words:
        if word.upper() in _HOURS_EAST and (word.isupper() or word.lower() not in ("wet", "west")):
            return _offset(60 * _HOURS_EAST[word.upper()])
    if _SEVERAL_ZONES & set(map(str.upper, words)):
        raise _which_zone(text)
    return None


def zone_noted(note: str) -> str | None:
    """For what follows "Time zone:" above a header. A region's name may stand for summer time."""
    zone = zone_in(note)
    if note and not (zone and ("/" in zone or len(re.findall(r"[^\W\d]+", note)) <= 1)):
        raise _which_zone(note)
    return zone


def date_order_in(text: str) -> str | None:
    """From a pattern such as MM/DD/YYYY."""
    parts = re.search(r"\b(d+|t+|m+|yy)[-/.](m+|d+)[-/.][djya]+", text[:MAX_TITLE].lower())
    if not parts:
        return None
    return {"m": MONTH_FIRST, "y": SHORT_YEAR_FIRST}.get(parts[1][0], DAY_FIRST)


def _which_zone(text: str) -> Ambiguous:
    return Ambiguous(
        f'{text.strip()!r} does not say which zone it is. Set `zone`, such as "-06:00" or '
        '"America/Chicago"'
    )


def _offset(minutes: int) -> str:
    hours, rest = divmod(abs(minutes), 60)
    return f"{'-' if minutes < 0 else '+'}{hours:02}:{rest:02}" if minutes else "UTC"


def _name_and_unit(title: str) -> tuple[str, str | None]:
    bare = _SERIAL_NUMBERS.sub("", title)
    if level := _WEIGHTED_LEVEL.fullmatch(bare):
        return level[1] or bare, level[2] or level[3]
    name, comma, unit = bare.rpartition(", ")
    if comma and (bare != title or (looks_like_unit(unit) and not re.search(r"[(\[]", bare))):
        return name, unit
    parts = _BRACKETS.fullmatch(bare)
    if parts and not _NO_UNIT.fullmatch(parts[2] or ""):
        return parts[1].removesuffix(","), parts[2] or parts[3]
    return bare or title, None
