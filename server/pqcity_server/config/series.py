"""`[[series]]` in `server.toml`."""

import fnmatch
import math
import re
from datetime import date, datetime, time, tzinfo
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct

from pqcity_core.means import KindOfMean
from pqcity_core.overlay import FAR

from .selection import Candidate, Selection, Term, Terms, before_resets, terms_of

Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Number = Annotated[float, Meta(ge=-1e308, le=1e308)]  # neither nan nor inf
KEYS = "node", "source", "series"  # by which a section chooses


class Earlier(Struct, frozen=True):
    """The series that another continues. What is left out is the same for both."""

    node: str | None = None
    source: str | None = None
    series: str | int | None = None


class Calibration(Struct, frozen=True):
    """From `since` until the next one's, a value is the raw one times `gain`, plus `offset`."""

    since: Any = None  # a date or a time, with or without quotes; None for all time
    gain: Annotated[float, Meta(ge=-1e15, le=1e15)] = 1
    offset: Annotated[float, Meta(ge=-1e15, le=1e15)] = 0

    def __post_init__(self) -> None:
        if abs(self.gain) < 1e-15:
            raise ValueError("`gain` cannot be 0. To leave readings out, use `pqcity server mark`")
        self.moment()

    def moment(self) -> datetime | None:
        if self.since is None or isinstance(self.since, datetime):
            return self.since
        if isinstance(self.since, date):
            return datetime.combine(self.since, time())
        try:
            return datetime.fromisoformat(self.since)
        except (TypeError, ValueError):
            raise ValueError("`since` must be like 2026-03-01 or 2026-03-01T08:00:00") from None

    def start(self, zone: tzinfo) -> float:
        """In `zone`, unless it has an offset."""
        moment = self.moment()
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp() if moment else -FAR


class SeriesRule(Struct, frozen=True):
    """Applies to each series that matches those of `node`, `source` and `series` given."""

    node: str | tuple[str, ...] | None = None
    source: str | tuple[str, ...] | None = None
    series: Term | None = None
    name: Text | None = None
    district: Text | None = None
    unit: Text | None = None
    property: Text | None = None
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    no_data: Number | None = None
    high: Number | None = None
    low: Number | None = None
    calibration: list[Calibration] | None = None
    valid: list[float] | None = None  # the lowest and highest value; [] takes a range off
    mean: KindOfMean | None = None
    retired: bool | None = None
    public: bool | None = None
    # A bare name stands for the last of `node`, `source` and `series` that the section gives.
    continues: str | int | Earlier | None = None

    def __post_init__(self) -> None:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both `latitude` and `longitude`")
        if self.high is not None and self.low is not None and self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.valid and not (len(self.valid) == 2 and self.valid[0] < self.valid[1]):
            raise ValueError(
                "`valid` takes the lowest and the highest value, as [0, 500] or [0, inf]"
            )
        if len({each.moment() for each in self.calibration or ()}) < len(self.calibration or ()):
            raise ValueError("each `calibration` needs a `since` of its own")
        for key in KEYS:
            if getattr(self, key) == ():
                raise ValueError(f"`{key}` is an empty list. Name some, or leave the key out")
        if self.continues is not None:
            self._check_continues()

    def _check_continues(self) -> None:
        if not (any(map(any, self.terms())) and any(self._earlier())):
            raise ValueError(
                "`continues` needs the later `node`, `source` or `series`, and the earlier one"
            )
        for key, terms, earlier in zip(KEYS, self.terms(), self._earlier(), strict=True):
            if len(terms) > 1 and earlier is not None:
                raise ValueError(
                    f"`{key}` cannot be a list where `continues` names the earlier {key}. "
                    "Write a section for each"
                )

    def terms(self) -> list[Terms]:
        """For each of the `KEYS`; none where it is not given."""
        given = self.node, self.source, self.series
        return [() if each is None else terms_of(each) for each in given]

    def valid_range(self) -> tuple[float | None, float | None]:
        """None for an open end."""
        low, high = (end if math.isfinite(end) else None for end in self.valid or [math.inf] * 2)
        return low, high

    def selection(self) -> Selection:
        return _selection(*self.terms())

    def continued_by(self, later: Candidate) -> Selection:
        """What that series continues."""
        place = later.node, before_resets(later.source)[0], later.series
        own = (terms[0] if terms else None for terms in self.terms())
        return _selection(*((term,) for term in map(_fill_in, self._earlier(), own, place)))

    def continues_same_id(self) -> bool:
        return self._earlier()[2] is None

    def _earlier(self) -> tuple[str | None, ...]:
        if isinstance(self.continues, Earlier):
            given = (getattr(self.continues, key) for key in KEYS)
            return tuple(None if each is None else str(each) for each in given)
        last = max((at for at, terms in enumerate(self.terms()) if any(terms)), default=0)
        return tuple(str(self.continues) if at == last else None for at in range(3))


def _selection(node: Terms, source: Terms, series: Terms) -> Selection:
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
