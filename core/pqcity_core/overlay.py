"""What lies over a series' readings: calibrations, a valid range and marks.

The readings never change. This is the rule that gives their values, and the server's
`store/values.py` says the same in SQL.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

FAR = 1e18  # beyond every time
LARGEST = 1e100  # a value beyond this is neither calibrated nor summed, so nothing overflows
TURN = 360
# A calibrated value of ordinary size keeps nine decimals, so that 12.3 * 1.02 is 12.546.
ROUNDED_FROM, ROUNDED_TO, STEPS_A_UNIT = 0.01, 1e6, 1e9

# Why a value is not the number that the source wrote. The first that applies counts.
Flag = Literal["marked", "no_data", "out_of_range", "calibrated"]


class Stretch(Struct, array_like=True, frozen=True):
    """All that lies over the readings from `since` on and before `until`."""

    since: float = -FAR
    until: float = FAR
    gain: float | None = None  # None where there is no calibration
    offset: float = 0.0
    wraps: bool = False  # a calibrated direction comes back into 0 to 360
    valid_low: float | None = None
    valid_high: float | None = None
    mark: str | None = None  # the id of the latest mark that makes them invalid
    reason: str | None = None  # that mark's

    def calibrated(self, raw: float) -> float:
        if self.gain is None:
            return raw
        value = (0 if abs(raw) < 1 / LARGEST else raw * self.gain) + self.offset
        size, slack = abs(value) + abs(self.offset), 0.5 / STEPS_A_UNIT
        if self.wraps:
            value += TURN if value < -slack else -TURN if value >= TURN - slack else 0
        if ROUNDED_FROM <= size <= ROUNDED_TO:
            return round(value * STEPS_A_UNIT) / STEPS_A_UNIT
        return value

    def side(self, value: float) -> int:
        """-1 below the valid range, 0 within it, and 1 above it."""
        if self.valid_low is not None and value < self.valid_low:
            return -1
        return int(self.valid_high is not None and value > self.valid_high)

    def judge(self, raw: float | None, no_data: float | None) -> tuple[float | None, Flag | None]:
        """The value, and why it is not the raw one."""
        if self.mark is not None:
            return None, "marked"
        if raw is None or raw == no_data:
            return None, None if raw is None else "no_data"
        if self.gain is None:
            return (None, "out_of_range") if self.side(raw) else (raw, None)
        if abs(raw) >= LARGEST or self.side(value := self.calibrated(raw)):
            return None, "out_of_range"
        return value, "calibrated"


PLAIN = Stretch()


class Overlay:
    """A series' stretches, in order of time. A reading with no time counts as the earliest."""

    def __init__(self, stretches: Sequence[Stretch] = ()) -> None:
        self.stretches = stretches or [PLAIN]
        self._starts = [each.since for each in self.stretches]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Overlay) and self.stretches == other.stretches

    def __hash__(self) -> int:
        return hash(tuple(self.stretches))

    def at(self, time: float | None) -> Stretch:
        time = -FAR if time is None else time
        found = self.stretches[bisect_right(self._starts, time) - 1]
        return found if found.since <= time < found.until else PLAIN

    def between(self, since: float, until: float) -> Sequence[Stretch]:
        """Those that reach into the range, which leaves out `until`."""
        first = max(bisect_right(self._starts, since) - 1, 0)
        return self.stretches[first : bisect_left(self._starts, until)]
