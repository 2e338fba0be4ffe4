"""1-Wire temperature probes, as the kernel's w1_therm driver shows them."""

import re
from decimal import Decimal
from functools import partial
from pathlib import Path

from pqcity_core.errors import PqcityError

from ..readings import clock
from ..readings.reading import Reading, number
from ..readings.unusable import Unusable
from .base.keys import Text
from .base.needs import Needs
from .base.sampling import BusSettings, Read, Sampler
from .base.source import CheckedSource

PROBE = re.compile(r"(10|22|28|3b|42)-[0-9a-f]+")  # the families that w1_therm drives
THERMOCOUPLE_FAMILY = "3b"  # also the MAX31850's, whose range is far wider
POWER_ON, LOWEST, HIGHEST = 85_000, -55_000, 125_000  # m°C
MEASURED_BYTE_6 = (["10"], ["ff"])  # of the scratchpad at 85 °C; at power-on it is 0c
TRIES = 2
W1_PATH = "/sys/bus/w1/devices"


class W1Input(BusSettings, kw_only=True, frozen=True, tag="w1"):
    path: Text = W1_PATH

    def local_only(self) -> str | None:
        return None if self.path == W1_PATH else "its path is not the kernel's"

    def needs(self) -> Needs:
        return Needs()

    def open(self, folder: Path) -> CheckedSource:
        return W1Source(self.name or ("w1" if self.path == W1_PATH else self.path), self, folder)


class W1Source(Sampler):
    def __init__(self, name: str, table: W1Input, folder: Path) -> None:
        super().__init__(name, table, table.interval, table.timeout)
        self._path = folder / table.path
        self._expected = set(filter(PROBE.fullmatch, table.names))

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
    scratchpad, found = text.split()[:9], re.search(r"t=(-?\d+)", text)
    if not found or set(scratchpad) == {"00"}:  # zeros, from a line held low, pass the checksum
        raise Unusable(f"{probe.name} does not answer; check its wiring", text)
    if "YES" not in text:
        raise Unusable(f"{probe.name} gave a bad checksum; check its cable and pull-up", text)
    value = int(found[1])
    if value == POWER_ON and scratchpad[6:7] not in MEASURED_BYTE_6:
        raise Unusable(f"{probe.name} gave its power-on value, 85 °C; check its supply", text)
    if not LOWEST <= value <= HIGHEST and not probe.name.startswith(THERMOCOUPLE_FAMILY):
        raise Unusable(f"{probe.name} gave a value outside its range; check its supply", text)
    return value
