"""The node's own clock, which dates a reading that brings no time."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

CLOCK_IS_SET = 1_767_225_600  # 2026; a clock that shows less was never set


class Moment(NamedTuple):
    clock: float  # what the wall clock said
    uptime: float

    def shifted(self, seconds: float) -> "Moment":
        return Moment(self.clock + seconds, self.uptime + seconds)


def now() -> Moment:
    return Moment(time.time(), time.clock_gettime(time.CLOCK_BOOTTIME))


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
