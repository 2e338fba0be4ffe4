"""A window's statistics, in one pass over its values."""

import math

from .rule import Statistic

DIGITS = 12  # which hides the rounding of sums
CALM = 1e-9  # a mean vector that is shorter has no direction


class Totals:
    """Takes values in the order of their times."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._last = self._east = self._north = 0.0
        self._min, self._max = math.inf, -math.inf
        self._energy = 0.0  # relative to that of the highest level, so that it cannot overflow

    def add(self, value: float) -> None:
        if value > self._max:
            self._energy, self._max = self._energy * 10 ** ((self._max - value) / 10), value
        self._energy += 10 ** ((value - self._max) / 10)
        self.count, self._sum, self._last = self.count + 1, self._sum + value, value
        self._min = min(self._min, value)
        self._east += math.sin(math.radians(value))
        self._north += math.cos(math.radians(value))

    @property
    def resultant(self) -> float:
        """The length of the directions' mean vector: 1 if they agree, and 0 if they cancel."""
        return math.hypot(self._east, self._north) / (self.count or 1)

    def result(self, statistic: Statistic) -> float | None:
        if not self.count:
            return None
        if statistic == "leq":
            return round(self._max + 10 * math.log10(self._energy / self.count), 3)
        if statistic == "direction":
            if self.resultant < CALM:
                return None
            return round(math.degrees(math.atan2(self._east, self._north)), 3) % 360
        if statistic in ("mean", "sum"):
            total = self._sum / self.count if statistic == "mean" else self._sum
            return float(f"{total:.{DIGITS}g}") if math.isfinite(total) else None
        return {"min": self._min, "max": self._max, "last": self._last}[statistic]
