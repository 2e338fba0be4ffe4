"""A time or a count with its interval, and the one rule by which two of them are ordered."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..studies.rows import Count, Primitive
from ..units import count, duration

UNKNOWN_DRIFT = 2
"""Times with no interval across rounds are a tie unless one is this many times the other."""
COUNT_MARGIN = 1.1
"""Counts that are closer than this say nothing of which is faster."""


class Figure(NamedTuple):
    row: Primitive | Count
    value: float
    low: float
    high: float

    def below(self, other: "Figure") -> bool:
        """If neither is below the other, they tie."""
        return self.high < other.low

    @property
    def amount(self) -> str:
        counted = isinstance(self.row, Count)
        return f"{count(self.value)} instructions" if counted else duration(self.value)

    @property
    def basis(self) -> str:
        return f"{self.row.backend}, {self.row.runs:,} run{'s' * (self.row.runs != 1)}"

    def __str__(self) -> str:
        return f"{self.row.algorithm} {self.amount} ({self.basis})"


def figure(row: Primitive | Count) -> Figure:
    """A time is the mean: a signer's retries make its median jump, and the mean is what is paid."""
    if isinstance(row, Count):
        value, margin = row.instructions or 0, math.sqrt(COUNT_MARGIN)
        low, high = row.ci_low or value, row.ci_high or value
        return Figure(row, value, min(low, value / margin), max(high, value * margin))
    mean = row.mean_us or 0
    if row.rounds > 1 and row.ci_low_us and row.ci_high_us:
        return Figure(row, mean, row.ci_low_us, row.ci_high_us)
    return Figure(row, mean, mean / math.sqrt(UNKNOWN_DRIFT), mean * math.sqrt(UNKNOWN_DRIFT))


def cheapest(rows: Iterable[Primitive | Count], operation: str) -> list[Figure]:
    """Each algorithm on its cheapest back end, cheapest first."""
    best: dict[str, Figure] = {}
    figures = (figure(row) for row in rows if row.operation == operation)
    for one in sorted(figures, key=lambda one: one.value):
        best.setdefault(one.row.algorithm, one)
    return list(best.values())
