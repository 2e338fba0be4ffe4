"""What the machine says of its own clock."""

import time
from pathlib import Path

from ..readings.clock import CLOCK_IS_SET

ROOT = Path("/")
TIMESYNC = "run/systemd/timesync"


def trusted_time() -> int | None:
    """The time, unless this machine knows that it has not found it."""
    now = time.time()
    return None if clock_synced(now) is False else round(now)


def clock_synced(now: float) -> bool | None:
    if now < CLOCK_IS_SET:
        return False
    return (ROOT / TIMESYNC / "synchronized").exists() if (ROOT / TIMESYNC).exists() else None
