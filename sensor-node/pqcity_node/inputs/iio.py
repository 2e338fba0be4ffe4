"""The kernel's Industrial I/O devices. Its units are in Documentation/ABI/testing/sysfs-bus-iio."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path

from pqcity_core.errors import PqcityError

from ..readings import clock
from ..readings.reading import Reading, number
from ..readings.unusable import Unusable
from .base.keys import Text
from .base.needs import Needs
from .base.sampling import BusSettings, Outcome, Read, Sampler
from .base.source import CheckedSource

TRIES, RETRY_SECONDS = 3, 0.2  # a DHT22 often fails a read
# By channel type: the property, the unit that people use, and how many of it make the kernel's.
TYPES = {
    "temp": ("temperature", "°C", "0.001"),
    "humidityrelative": ("humidity", "%", "0.001"),
    "pressure": ("pressure", "hPa", "10"),
    "voltage": ("voltage", "V", "0.001"),
    "altvoltage": ("voltage", "V", "0.001"),
    "current": ("current", "A", "0.001"),
    "power": ("power", "W", "0.001"),
    "energy": ("energy", "J", "1"),
    "resistance": ("resistance", "Ω", "1"),
    "capacitance": ("capacitance", "nF", "1"),
    "illuminance": ("illuminance", "lx", "1"),
    "uvindex": ("UV index", None, "1"),
    "colortemp": ("colour temperature", "K", "1"),
    "concentration": ("concentration", "ppm", "10000"),
    "massconcentration": ("mass concentration", "µg/m³", "1"),
    "electricalconductivity": ("conductivity", "µS/cm", "10000"),
    "ph": ("pH", "pH", "1"),
    "distance": ("distance", "m", "1"),
    "proximity": ("proximity", "m", "1"),
    "velocity": ("velocity", "m/s", "1"),
    "accel": ("acceleration", "m/s²", "1"),
    "gravity": ("gravity", "m/s²", "1"),
    "angl": ("angle", "rad", "1"),
    "anglvel": ("angular velocity", "rad/s", "1"),
    "incli": ("inclination", "°", "1"),
    "magn": ("magnetic field", "µT", "100"),
}
_FILE = re.compile(r"in_(?P<channel>(?P<type>[a-z]+).*)_(input|raw)")
IIO_PATH = "/sys/bus/iio/devices"


class IioInput(BusSettings, kw_only=True, frozen=True, tag="iio"):
    path: Text = IIO_PATH

    def local_only(self) -> str | None:
        return None if self.path == IIO_PATH else "its path is not the kernel's"

    def needs(self) -> Needs:
        return Needs()

    def open(self, folder: Path) -> CheckedSource:
        return IioSource(self.name or ("iio" if self.path == IIO_PATH else self.path), self, folder)


class IioSource(Sampler):
    def __init__(self, name: str, table: IioInput, folder: Path) -> None:
        super().__init__(name, table, table.interval, table.timeout)
        self._path = folder / table.path
        self._expected = {series.partition("/")[0] for series in table.names if "/" in series}

    def sensors(self) -> dict[str, Read]:
        found: dict[str, Read] = {}
        for device in sorted(self._path.glob("iio:device*")):
            name = _identity(device)
            while name in found:  # one chip may register several devices
                name += "+"
            if any(_FILE.fullmatch(file.name) for file in device.glob("in_*")):
                found[name] = partial(self._read_device, name, device)
        if not found:
            raise PqcityError(
                f"There is no IIO sensor in {self._path}. Check the wiring, and that config.txt "
                "has its overlay, such as dtoverlay=i2c-sensor,bme280."
            )
        return found

    def _read_device(self, name: str, device: Path) -> Iterator[Outcome]:
        files = filter(None, (_FILE.fullmatch(file.name) for file in device.glob("in_*")))
        for channel, type in sorted({(file["channel"], file["type"]) for file in files}):
            series = f"{name}/{channel}"
            for tries_left in reversed(range(TRIES)):
                try:
                    yield from _read_channel(series, device, channel, type)
                    break
                except (OSError, ValueError) as error:
                    if not tries_left or self._stop.wait(RETRY_SECONDS):
                        cause = getattr(error, "strerror", error)
                        yield Unusable(f"{series} cannot be read ({cause})")
                        break


def _identity(device: Path) -> str:
    """Its label, or its chip and its address on the bus. Its number changes between boots."""
    if label := _attribute(device, "label"):
        return label
    name, place = _attribute(device, "name") or "iio", device.resolve().parent
    on_a_bus = place != device.parent.resolve()
    return f"{name}@{place.name}" if on_a_bus and place.name != name else name


def _attribute(device: Path, name: str) -> str:
    with suppress(OSError):
        return (device / name).read_text(errors="replace").strip("\0\n ")
    return ""


def _read_channel(series: str, device: Path, channel: str, type: str) -> Iterator[Reading]:
    property, unit, factor = TYPES.get(type, (type, None, "1"))
    if (processed := device / f"in_{channel}_input").exists():
        values = _numbers(processed)
    else:
        scale, offset = (_shared(device, channel, type, name) for name in ("scale", "offset"))
        values = [raw + (offset or 0) for raw in _numbers(device / f"in_{channel}_raw")]
        if scale is None:  # a count of the converter's, with no unit
            unit, factor = None, "1"
        else:
            values = [value * scale for value in values]
    if modifier := channel.partition("_")[2]:
        property = f"{property} {modifier}"
    # The BME680's driver gives percent, and before Linux 6.10 hPa. The chip's range tells.
    if _attribute(device, "name").startswith("bme68") and (
        (type == "humidityrelative" and values[0] <= 100)
        or (type == "pressure" and values[0] > 200)
    ):
        factor = "1"
    for index, value in enumerate(values):  # a quaternion has four
        name = f"{series}.{index}" if len(values) > 1 else series
        yield Reading(
            name, number(Decimal(f"{value * Decimal(factor):.10g}")), clock.now(), property, unit
        )


def _shared(device: Path, channel: str, type: str, name: str) -> Decimal | None:
    """A channel's own scale or offset, or the one that it shares with its type or its device."""
    head, underscore, modifier = channel.partition("_")
    unnumbered = re.sub(r"\d+", "", head)
    owners = channel, unnumbered + underscore + modifier, head, unnumbered, type
    for file in (*(f"in_{owner}_{name}" for owner in owners), f"in_{name}", name):
        if (device / file).exists():
            return _numbers(device / file)[0]
    return None


def _numbers(path: Path) -> list[Decimal]:
    with suppress(InvalidOperation):
        values = [Decimal(word) for word in path.read_text().split()]
        if values and all(value.is_finite() for value in values):
            return values
    raise ValueError(f"{path.name} holds no number")
