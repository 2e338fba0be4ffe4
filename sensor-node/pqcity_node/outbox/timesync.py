"""Whether the node's clock can be believed.

A Pi boots in 1970, or at the time of its last shutdown, which looks right and is not.
"""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..readings.clock import CLOCK_IS_SET, Moment

ROOT = Path("/")
TIMESYNC = "run/systemd/timesync"
# Each shows a program that sets the clock some time after boot, or back to the last shutdown.
OTHER_KEEPERS = ("run/chrony", "run/ntpd.pid", "run/ntpsec", "etc/fake-hwclock.data")
ASK_SECONDS = 20  # between questions to timedatectl
NTP_SECONDS = 600  # with the server in reach for this long and no NTP, none is coming
RTC_SECONDS = 60  # an RTC that is this near agrees


class ClockTrust:
    """Once it has believed the clock, it goes on doing so while that shows a possible time."""

    def __init__(self) -> None:
        self.server_answers: Callable[[], bool] = lambda: False  # whether one ever has
        self.online_since: float | None = None  # the uptime at the server's first answer
        self.believed = False

    def is_right(self, present: Moment) -> bool:
        if self.online_since is None and self.server_answers():
            self.online_since = present.uptime
        if present.clock < CLOCK_IS_SET:
            return False
        self.believed = (
            self.believed
            or clock_synced(present.clock) is not False
            or (self.online_since is not None and present.uptime > self.online_since + NTP_SECONDS)
            or _rtc_agrees(present.clock)
        )
        return self.believed


def boot_id() -> str:
    return (ROOT / "proc/sys/kernel/random/boot_id").read_text()


def trusted_time() -> int | None:
    """The time, unless this machine knows that it has not found it."""
    now = time.time()
    return None if clock_synced(now) is False else round(now)


def clock_synced(now: float) -> bool | None:
    """None where nothing on the machine can tell, as in a container."""
    if now < CLOCK_IS_SET:
        return False
    if (ROOT / TIMESYNC / "synchronized").exists():
        return True
    if any((ROOT / path).exists() for path in OTHER_KEEPERS):
        return _kernel_is_synced(time.monotonic() // ASK_SECONDS)
    return False if (ROOT / TIMESYNC).exists() else None


@lru_cache(maxsize=1)
def _kernel_is_synced(period: float) -> bool:
    """Asked once in each `period`. The service's sandbox forbids asking the kernel itself."""
    question = ["timedatectl", "show", "--property=NTPSynchronized", "--value"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(question, capture_output=True, timeout=5).stdout.strip() == b"yes"
    return False


def _rtc_agrees(clock: float) -> bool:
    with suppress(OSError, ValueError):
        rtc = int((ROOT / "sys/class/rtc/rtc0/since_epoch").read_text())
        return abs(rtc - clock) < RTC_SECONDS
    return False
