"""The series that a node sends in place of another: its windows' statistics, and its increases."""

from typing import NamedTuple

from .selection import Candidate

_STATISTICS = ("min", "max", "sum", "last", "leq", "direction", "increase")


class Origin(NamedTuple):
    measured: Candidate  # with the id and name of the raw values, which may never have been sent
    statistic: str | None = None  # None if the series is that itself


def origin_of(sent: Candidate) -> Origin:
    """A node calls such a series `no2/max` and names it "NO2 (max)". Both are signed, so the audit
    and proofs can go by them, and the two together are not taken for an ordinary topic."""
    series, _, statistic = sent.series.rpartition("/")
    if statistic in _STATISTICS and sent.name and sent.name.endswith(end := f" ({statistic})"):
        return Origin(sent._replace(series=series, name=sent.name.removesuffix(end)), statistic)
    return Origin(sent)
