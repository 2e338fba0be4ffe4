"""`[[series]]` in `server.toml`."""

import fnmatch
import re
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

Place = tuple[str, str, str]  # a node, one of its sources, and a series' id there
Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Number = Annotated[float, Meta(ge=-1e308, le=1e308)]  # neither nan nor inf
_RESET = re.compile(r"(.+)#([2-9]|[1-9]\d{1,8})", re.ASCII | re.DOTALL)


class Earlier(Struct, frozen=True):
    """The series that another continues. What is left out is the same for both."""

    node: str | None = None
    source: str | None = None
    series: str | int | None = None


class SeriesRule(Struct, frozen=True):
    """Applies to each series that matches those of `node`, `source` and `series` given."""

    node: str | None = None
    source: str | None = None
    series: str | int | None = None
    name: Text | None = None
    district: Text | None = None
    unit: Text | None = None
    property: Text | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    no_data: Number | None = None
    high: Number | None = None
    low: Number | None = None
    retired: bool | None = None
    # A bare name stands for the last of `node`, `source` and `series` that the section gives.
    continues: str | int | Earlier | None = None

    def __post_init__(self) -> None:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both `latitude` and `longitude`")
        if self.high is not None and self.low is not None and self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.continues is not None and not (any(patterns(self)) and any(self._earlier())):
            raise ValueError(
                "`continues` needs the later `node`, `source` or `series`, and the earlier one"
            )

    def covers(self, place: Place) -> bool:
        """A rule for a source also covers it after a reset of its ids."""
        node, source, series = patterns(self)
        return (
            matches(node, place[0])
            and (matches(source, place[1]) or matches(source, before_resets(place[1])[0]))
            and matches(series, place[2])
        )

    def continued_by(self, place: Place) -> Place:
        """Patterns for what the series at `place` continues."""
        later = place[0], before_resets(place[1])[0], place[2]
        node, source, series = map(_fill_in, self._earlier(), patterns(self), later)
        return node, source, series

    def _earlier(self) -> tuple[str | None, ...]:
        if isinstance(self.continues, Earlier):
            return patterns(self.continues)
        last = max((at for at, given in enumerate(patterns(self)) if given), default=0)
        return tuple(str(self.continues) if at == last else None for at in range(3))


def patterns(of: SeriesRule | Earlier) -> tuple[str | None, str | None, str | None]:
    return of.node, of.source, None if of.series is None else str(of.series)


def is_pattern(text: str | None) -> bool:
    return not {"*", "?", "["}.isdisjoint(text or "")


def matches(pattern: str | None, text: str) -> bool:
    """As a shell does. A name such as `Level [m]` also matches itself."""
    if pattern is None or pattern == text:
        return True
    return is_pattern(pattern) and fnmatch.fnmatchcase(text, pattern)


def before_resets(source: str) -> tuple[str, int]:
    """A source whose service resets its ids goes on as `NAME#2`. Gives the name and the number."""
    found = "#" in source and _RESET.fullmatch(source)
    return (found[1], int(found[2])) if found else (source, 1)


@lru_cache(1024)
def _fill_in(earlier: str | None, pattern: str | None, name: str) -> str:
    """Each `*` of `earlier` becomes what the same `*` of `pattern` matched in `name`."""
    if earlier is None:
        return name
    pieces = (fnmatch.translate(piece)[:-2] for piece in (pattern or "").split("*"))  # less its \Z
    found = re.fullmatch("(.*)".join(pieces), name) if "*" in earlier else None
    matched = iter(found.groups() if found else ())
    return re.sub(r"\*", lambda _: next(matched, "*"), earlier)
