"""The heartbeat's figures, which tell a dead Pi from a dead source from a dead sensor."""

import shutil
import time
from itertools import islice
from pathlib import Path

from pqcity_core import machine
from pqcity_core.protocol.records import Status

from .outbox import Summary

PLAUSIBLE_TIME = 1_767_225_600  # 2026; a clock before this was never set
TEMPERATURE = Path("/sys/class/thermal/thermal_zone0/temp")  # thousandths of a °C
THROTTLED = Path("/sys/devices/platform/soc/soc:firmware/get_throttled")  # hexadecimal
TIMESYNC = Path("/run/systemd/timesync")


def status(folder: Path, outbox: Summary, interval: float) -> Status:
    now, heat = time.time(), _number(TEMPERATURE, 10)
    dated = outbox.oldest is not None and (outbox.oldest > PLAUSIBLE_TIME) == (now > PLAUSIBLE_TIME)
    return Status(
        version=machine.version(),
        interval=interval,
        backlog=outbox.backlog,
        backlog_age=round(max(0, now - (outbox.oldest or 0))) if dated else None,
        quarantined=outbox.quarantined,
        lost=outbox.lost,
        bytes_sent=outbox.bytes_sent,
        source_errors=dict(islice(outbox.errors.items(), 100)),
        disk_free=shutil.disk_usage(folder).free,
        temperature=None if heat is None else heat / 1000,
        throttled=_number(THROTTLED, 16),
        clock=round(now),
        clock_synced=_clock_synced(now),
    )


def _clock_synced(now: float) -> bool | None:
    if now < PLAUSIBLE_TIME:
        return False
    return (TIMESYNC / "synchronized").exists() if TIMESYNC.exists() else None


def _number(path: Path, base: int) -> int | None:
    try:
        return int(path.read_text(), base)
    except (OSError, ValueError):
        return None
