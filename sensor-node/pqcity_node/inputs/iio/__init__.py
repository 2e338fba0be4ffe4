"""The kernel's Industrial I/O devices."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.remote_sources import KERNEL_PATHS

from ...readings import clock
from ...readings.reading import Reading, number
from ...readings.role import command
from ..base.keys import Text
from ..base.sampling import Outcome, Read
from ..base.sysfs import BusSettings, BusSource, attribute, numbers, read_channel
from .units import QUANTITIES, QUIRKS, Quantity, Quirk

_FILE = re.compile(r"in_(?P<channel>(?P<type>[a-z]+).*)_(input|raw)")


class IioInput(BusSettings, kw_only=True, frozen=True, tag="iio"):
    path: Text = KERNEL_PATHS["iio"]

    def open(self, folder: Path) -> BusSource:
        return IioSource(self, folder)


class IioSource(BusSource):
    def sensors(self) -> dict[str, Read]:
        found: dict[str, Read] = {}
        for device in sorted(self._path.glob("iio:device*")):
            name = _identity(device)
            while name in found:  # one chip may register several devices
                name += "+"
            if _channels(device):
                found[name] = partial(_read_device, name, device)
        if not found:
            raise PqcityError(
                f"There is no IIO sensor in {self._path}. Check the wiring, and that config.txt "
                "has its overlay, such as dtoverlay=i2c-sensor,bme280. Some chips are of the type "
                f"hwmon; see `{command('sensors')}`."
            )
        return found


def _identity(device: Path) -> str:
    """Its label, or its chip and its address on the bus. Its number changes between boots."""
    if label := attribute(device, "label"):
        return label
    name, place = attribute(device, "name") or "iio", device.resolve().parent
    on_a_bus = place != device.parent.resolve()
    return f"{name}@{place.name}" if on_a_bus and place.name != name else name


def _channels(device: Path) -> list[tuple[str, str]]:
    """The name and the type of each."""
    files = filter(None, (_FILE.fullmatch(file.name) for file in device.glob("in_*")))
    return sorted({(file["channel"], file["type"]) for file in files})


def _read_device(name: str, device: Path) -> Iterator[Outcome]:
    # Some drivers call the device by its address, and only its parent on the bus names the chip.
    chips = attribute(device, "name"), attribute(device.resolve().parent, "name")
    for channel, type in _channels(device):
        series, quirks = f"{name}/{channel}", [one for one in QUIRKS if one.fits(chips, channel)]
        yield from read_channel(series, partial(_readings, series, device, channel, type, quirks))


def _readings(
    series: str, device: Path, channel: str, type: str, quirks: list[Quirk]
) -> list[Outcome]:
    property, unit, factor = QUANTITIES.get(type, Quantity(type, None, "1"))
    if modifier := channel.partition("_")[2]:
        property = f"{property} {modifier}"
    processed = (device / f"in_{channel}_input").exists()
    # The value comes first, since an MCP342x gives the scale of the channel that it read last.
    values = numbers(device / f"in_{channel}_{'input' if processed else 'raw'}")
    scale, offset = (Decimal(1), Decimal(0)) if processed else _terms(device, channel, type, quirks)
    quirk = next((one for one in quirks if one.holds(values[0], scale)), Quirk())
    if scale is None:  # a count of the converter's
        scale, unit, factor = Decimal(1), None, "1"
    else:
        scale, factor = Decimal(quirk.scale or scale), quirk.factor or factor
        unit = unit if quirk.unit is None else quirk.unit or None
    shift = quirk.add + (offset if quirk.offset_after_scale else offset * scale)
    readings: list[Outcome] = []
    for index, value in enumerate(values):  # a quaternion has four
        name = f"{series}.{index}" if len(values) > 1 else series
        result = Decimal(f"{(value * scale + shift) * Decimal(factor):.10g}")
        readings.append(Reading(name, number(result), clock.now(), property, unit))
    return readings


def _terms(
    device: Path, channel: str, type: str, quirks: list[Quirk]
) -> tuple[Decimal | None, Decimal]:
    """The channel's scale, if it has one, and its offset."""
    try:
        scale = _shared(device, channel, type, "scale")
    except (OSError, ValueError):
        if not any(quirk.scale_may_fail for quirk in quirks):
            raise
        scale = None
    return scale, _shared(device, channel, type, "offset") or Decimal(0)


def _shared(device: Path, channel: str, type: str, name: str) -> Decimal | None:
    """A channel's own scale or offset, or the one that it shares with its type or its device."""
    head, underscore, modifier = channel.partition("_")
    unnumbered = re.sub(r"\d+", "", head)
    owners = channel, unnumbered + underscore + modifier, head, unnumbered, type
    for file in (*(f"in_{owner}_{name}" for owner in owners), f"in_{name}", name):
        if (device / file).exists():
            return numbers(device / file)[0]
    return None
