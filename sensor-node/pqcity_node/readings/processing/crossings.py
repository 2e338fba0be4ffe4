"""Picks the readings that cross a series' `high` or `low`, and so must not wait.

A value that goes beyond is always picked. Its return is picked once it has lasted a minute, so a
value that flaps costs two readings a minute at most.
"""

from collections.abc import Iterable

from pqcity_core.protocol.thresholds import Threshold, side_passed

CALM_SECONDS = 60


class Crossings:
    def __init__(self, thresholds: Iterable[Threshold] = ()) -> None:
        self._thresholds = {(one.source, one.series): one for one in thresholds}
        self.sources = {source for source, _ in self._thresholds}
        # For a series that is beyond: when it last was, on each side.
        self._beyond: dict[tuple[str, str], dict[str, float]] = {}

    def watches(self, source: str, series: str) -> bool:
        return (source, series) in self._thresholds

    def crosses(self, source: str, series: str, time: float, value: float) -> bool:
        if not (threshold := self._thresholds.get((source, series))):
            return False
        sides = self._beyond.setdefault((source, series), {})
        if side := side_passed(value, threshold.high, threshold.low):
            is_new = side not in sides
            sides[side] = time
            return is_new
        if sides and all(abs(time - last) >= CALM_SECONDS for last in sides.values()):
            sides.clear()
            return True
        return False
