"""`[[limit]]` in `server.toml`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .forward import check_destinations
from .selection import Selection, Term, Terms, selection_of, terms_of
from .series import Number, Text

Averaging = Literal["1h", "8h", "day", "year"]
_SPELLINGS: dict[str, Averaging] = {
    **dict.fromkeys(["1h", "hour", "an hour"], "1h"),
    **dict.fromkeys(["8h", "8h running"], "8h"),
    **dict.fromkeys(["day", "a day", "1d", "24h"], "day"),
    **dict.fromkeys(["year", "a year", "1y"], "year"),
}


class LimitRule(Struct, frozen=True):
    """Applies to each series that matches those of its first five keys that are given."""

    mean: str
    property: Term = ()
    node: Term = ()
    source: Term = ()
    series: Term = ()
    district: Term = ()
    high: Number | None = None
    low: Number | None = None
    unit: Text | None = None
    coverage: Annotated[float, Meta(ge=0, le=1)] = 0.75
    allowed: Annotated[int, Meta(ge=0)] | None = None  # exceedances in a calendar year
    notify: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.mean not in _SPELLINGS:
            raise ValueError(f'`mean` cannot be {self.mean!r}; give "1h", "8h", "day" or "year"')
        if not (self.properties() or self.selection().limits_series()):
            raise ValueError("give `property`, or `node`, `source`, `series` or `district`")
        if self.high is None and self.low is None:
            raise ValueError("give `high` or `low`")
        if self.high is not None and self.low is not None and self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.allowed and self.averaging() == "year":
            raise ValueError("a year has only one mean, so leave out `allowed`")
        check_destinations([], self.notify)

    def __repr__(self) -> str:
        return f"LimitRule(mean={self.mean!r}, ...)"  # `notify` may hold passwords

    def averaging(self) -> Averaging:
        return _SPELLINGS[self.mean]

    def properties(self) -> Terms:
        return terms_of(self.property)

    def selection(self) -> Selection:
        return selection_of(self.node, self.source, self.series, self.district)
