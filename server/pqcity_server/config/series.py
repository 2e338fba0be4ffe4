"""`[[series]]` in `server.toml`."""

import fnmatch
import re
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from .selection import Candidate, Selection, before_resets

Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Number = Annotated[float, Meta(ge=-1e308, le=1e308)]  # neither nan nor inf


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

    def selection(self) -> Selection:
        return _selection(*patterns(self))

    def continued_by(self, later: Candidate) -> Selection:
        """What that series continues."""
        place = later.node, before_resets(later.source)[0], later.series
        return _selection(*map(_fill_in, self._earlier(), patterns(self), place))

    def continues_same_id(self) -> bool:
        return self._earlier()[2] is None

    def _earlier(self) -> tuple[str | None, ...]:
        if isinstance(self.continues, Earlier):
            return patterns(self.continues)
        last = max((at for at, given in enumerate(patterns(self)) if given), default=0)
        return tuple(str(self.continues) if at == last else None for at in range(3))


def patterns(of: SeriesRule | Earlier) -> tuple[str | None, str | None, str | None]:
    return of.node, of.source, None if of.series is None else str(of.series)


def _selection(*given: str | None) -> Selection:
    node, source, series = (() if term is None else (term,) for term in given)
    return Selection(node=node, source=source, series=series)


@lru_cache(1024)
def _fill_in(earlier: str | None, pattern: str | None, name: str) -> str:
    """Each `*` of `earlier` becomes what the same `*` of `pattern` matched in `name`."""
    if earlier is None:
        return name
    pieces = (fnmatch.translate(piece)[:-2] for piece in (pattern or "").split("*"))  # less its \Z
    found = re.fullmatch("(.*)".join(pieces), name) if "*" in earlier else None
    matched = iter(found.groups() if found else ())
    return re.sub(r"\*", lambda _: next(matched, "*"), earlier)
