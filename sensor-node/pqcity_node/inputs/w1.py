"""1-Wire temperature probes, as the kernel's w1_therm driver shows them."""

import re
from decimal import Decimal
from functools import partial
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.remote_sources import KERNEL_PATHS

from ..readings import clock
from ..readings.reading import Reading, number
from ..readings.unusable import Unusable
from .base.keys import Text
from .base.sampling import Read
from .base.sysfs import BusSettings, BusSource

PROBE = re.compile(r"(10|22|28|3b|42)-[0-9a-f]+")  # the families that w1_therm drives
POWER_ON, LOWEST, HIGHEST = 85_000, -55_000, 125_000  # m°C
MEASURED_BYTE_6 = (0x10, 0xFF)  # of the scratchpad at 85 °C; at power-on it is 0c
THERMOCOUPLE_FAMILY = "3b"  # the MAX31850 shares it with the DS1825, and sets bit 7 of byte 4
# By the bit of byte 2. Bit 0 of byte 0 says that there is one, and the kernel's `t=` hides that.
THERMOCOUPLE_FAULTS = {1: "is open", 2: "is shorted to ground", 4: "is shorted to the supply"}
TRIES = 2


class W1Input(BusSettings, kw_only=True, frozen=True, tag="w1"):
    path: Text = KERNEL_PATHS["w1"]

    def open(self, folder: Path) -> BusSource:
        return W1Source(self, folder)


class W1Source(BusSource):
    def __init__(self, settings: W1Input, folder: Path) -> None:
        super().__init__(settings, folder)
        self._expected = set(filter(PROBE.fullmatch, settings.names))

    def sensors(self) -> dict[str, Read]:
        probes = [path for path in self._path.glob("*-*") if PROBE.fullmatch(path.name)]
        if not probes:
            raise PqcityError(
                f"There is no 1-Wire probe in {self._path}. Check the wiring, and that "
                "config.txt has dtoverlay=w1-gpio."
            )
        return {probe.name: partial(_read, probe) for probe in probes}


def _read(probe: Path, tries: int = TRIES) -> list[Reading]:
    try:
        celsius = number(Decimal(_millidegrees(probe)) / 1000)
    except Unusable:
        if tries == 1:
            raise
        return _read(probe, tries - 1)
    return [Reading(probe.name, celsius, clock.now(), "temperature", "°C")]


def _millidegrees(probe: Path) -> int:
    """`w1_slave` has the scratchpad and its checksum, and then a line with the temperature."""
    try:
        text = (probe / "w1_slave").read_text(errors="replace")
    except OSError as error:
        raise Unusable(f"{probe.name} cannot be read ({error.strerror})") from None
    found = re.match(r"((?:[0-9a-f]{2} ){9}).*t=(-?\d+)", text, re.DOTALL)
    # Zeros, from a line that is held low, pass the checksum.
    if not found or not any(scratchpad := bytes.fromhex(found[1])):
        raise Unusable(f"{probe.name} does not answer; check its wiring", text)
    if "YES" not in text:
        raise Unusable(f"{probe.name} gave a bad checksum; check its cable and pull-up", text)
    value = int(found[2])
    if probe.name.startswith(THERMOCOUPLE_FAMILY) and scratchpad[4] & 0x80:
        if scratchpad[0] & 1:
            faults = (fault for bit, fault in THERMOCOUPLE_FAULTS.items() if scratchpad[2] & bit)
            raise Unusable(f"The thermocouple of {probe.name} {next(faults, 'is broken')}", text)
    elif value == POWER_ON and scratchpad[6] not in MEASURED_BYTE_6:
        raise Unusable(f"{probe.name} gave its power-on value, 85 °C; check its supply", text)
    elif not LOWEST <= value <= HIGHEST:
        raise Unusable(f"{probe.name} gave a value outside its range; check its supply", text)
    return value
