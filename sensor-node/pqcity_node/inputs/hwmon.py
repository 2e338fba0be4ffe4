"""The kernel's hardware monitors, such as SHT3x, SHT4x, AHT10, LM75, TMP102 and INA238.

Their units are in Documentation/hwmon/sysfs-interface.rst.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.remote_sources import KERNEL_PATHS

from ..readings import clock
from ..readings.reading import Reading, number
from ..readings.unusable import Unusable
from .base.keys import Text
from .base.sampling import Outcome, Read
from .base.sysfs import BusSettings, BusSource, attribute, numbers, read_channel

# By channel type: the property, the unit that people use, and how many of it make the kernel's.
QUANTITIES = {
    "temp": ("temperature", "°C", "0.001"),
    "humidity": ("humidity", "%", "0.001"),
    "in": ("voltage", "V", "0.001"),
    "curr": ("current", "A", "0.001"),
    "power": ("power", "W", "0.000001"),
    "energy": ("energy", "J", "0.000001"),
    "fan": ("fan speed", "rpm", "1"),
}
# The Pi's own, whose heat the heartbeat has, and 1-Wire probes, whose faults show only to `w1`.
NOT_READ = ("cpu_thermal", "rp1_adc", "w1_slave_temp")
_FILE = re.compile(rf"(?P<channel>(?P<type>{'|'.join(QUANTITIES)})\d+)_input")


class HwmonInput(BusSettings, kw_only=True, frozen=True, tag="hwmon"):
    path: Text = KERNEL_PATHS["hwmon"]

    def open(self, folder: Path) -> BusSource:
        return HwmonSource(self, folder)


class HwmonSource(BusSource):
    def sensors(self) -> dict[str, Read]:
        found: dict[str, Read] = {}
        for device in sorted(self._path.glob("hwmon*")):
            name = _identity(device)
            while name in found:
                name += "+"
            if _channels(device) and attribute(device, "name") not in NOT_READ:
                found[name] = partial(_read_device, name, device)
        if not found:
            raise PqcityError(
                f"There is no hwmon sensor in {self._path}. Check the wiring, and that config.txt "
                "has its overlay, such as dtoverlay=i2c-sensor,sht3x."
            )
        return found


def _identity(device: Path) -> str:
    """Its label, or its chip and its address on the bus. Its number changes between boots."""
    name, parent = attribute(device, "name") or "hwmon", device / "device"
    return attribute(device, "label") or (
        f"{name}@{parent.resolve().name}" if parent.exists() else name
    )


def _channels(device: Path) -> list[tuple[str, str]]:
    """The name and the type of each that is switched on."""
    files = filter(None, (_FILE.fullmatch(file.name) for file in device.glob("*_input")))
    channels = sorted((file["channel"], file["type"]) for file in files)
    return [(name, type) for name, type in channels if attribute(device, f"{name}_enable") != "0"]


def _read_device(name: str, device: Path) -> Iterator[Outcome]:
    for channel, type in _channels(device):
        series = f"{name}/{channel}"
        yield from read_channel(series, partial(_readings, series, device, channel, type))


def _readings(series: str, device: Path, channel: str, type: str) -> list[Outcome]:
    if attribute(device, f"{channel}_fault") == "1":
        return [Unusable(f"{series} reports a fault; check its wiring")]
    property, unit, factor = QUANTITIES[type]
    value = numbers(device / f"{channel}_input")[0] * Decimal(factor)
    return [Reading(series, number(value), clock.now(), property, unit)]
