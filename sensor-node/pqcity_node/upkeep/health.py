"""The heartbeat's figures, which tell a dead Pi from a dead source from a dead sensor."""

import shutil
import time
from itertools import islice
from pathlib import Path

from pqcity_core import machine
from pqcity_core.protocol.records import Status

from ..outbox import Summary, timesync
from ..readings.clock import CLOCK_IS_SET

HEARTBEAT_SECONDS = 900.0
MAX_LOSS_CHARACTERS = 300
ROOT = Path("/")
TEMPERATURE = "sys/class/thermal/thermal_zone0/temp"  # thousandths of a °C
THROTTLED = "sys/devices/platform/soc*/*firmware/get_throttled"  # hexadecimal
UNDER_VOLTAGE = 0x10001  # in the firmware's mask: at present, or lately


def status(folder: Path, outbox: Summary, interval: float | None) -> Status:
    now, heat = time.time(), _number(ROOT / TEMPERATURE, 10)
    dated = outbox.oldest is not None and (outbox.oldest > CLOCK_IS_SET) == (now > CLOCK_IS_SET)
    return Status(
        version=machine.version(),
        interval=interval or HEARTBEAT_SECONDS,
        backlog=outbox.backlog,
        backlog_age=round(max(0, now - (outbox.oldest or 0))) if dated else None,
        quarantined=outbox.quarantined,
        lost=outbox.lost,
        bytes_sent=outbox.bytes_sent,
        source_errors=dict(islice(outbox.errors.items(), 100)),
        disk_free=shutil.disk_usage(folder).free,
        temperature=None if heat is None else heat / 1000,
        throttled=_throttled(),
        loss=outbox.loss[:MAX_LOSS_CHARACTERS] if outbox.lost else "",
        clock=round(now),
        clock_synced=timesync.clock_synced(now),
    )


def _throttled() -> int | None:
    """Only Raspberry Pi's own kernels have the mask. All have its bit 0, as a voltage alarm."""
    for path in ROOT.glob(THROTTLED):
        return _number(path, 16)
    for path in ROOT.glob("sys/class/hwmon/*/in0_lcrit_alarm"):
        if path.with_name("name").read_text().strip() == "rpi_volt":
            return _number(path, 10)
    return None


def _number(path: Path, base: int) -> int | None:
    try:
        return int(path.read_text(), base)
    except (OSError, ValueError):
        return None
