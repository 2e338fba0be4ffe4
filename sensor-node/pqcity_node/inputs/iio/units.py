"""The units of IIO's channels, and the drivers that depart from them.

The kernel's rule is in Documentation/ABI/testing/sysfs-bus-iio: a value is `_input`, or
(`_raw` + `_offset`) * `_scale`, in a unit that goes with the channel's type.
"""

import math
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple


class Quantity(NamedTuple):
    property: str
    unit: str | None  # the one that people use
    factor: str  # how many of it make the kernel's


QUANTITIES = {
    "temp": Quantity("temperature", "°C", "0.001"),
    "humidityrelative": Quantity("humidity", "%", "0.001"),
    "pressure": Quantity("pressure", "hPa", "10"),
    "voltage": Quantity("voltage", "V", "0.001"),
    "altvoltage": Quantity("voltage", "V", "0.001"),
    "current": Quantity("current", "A", "0.001"),
    "power": Quantity("power", "W", "0.001"),
    "energy": Quantity("energy", "J", "1"),
    "resistance": Quantity("resistance", "Ω", "1"),
    "capacitance": Quantity("capacitance", "nF", "1"),
    "illuminance": Quantity("illuminance", "lx", "1"),
    "uvindex": Quantity("UV index", None, "1"),
    "colortemp": Quantity("colour temperature", "K", "1"),
    "concentration": Quantity("concentration", "ppm", "10000"),
    "massconcentration": Quantity("mass concentration", "µg/m³", "1"),
    "electricalconductivity": Quantity("conductivity", "µS/cm", "10000"),
    "ph": Quantity("pH", "pH", "1"),
    "distance": Quantity("distance", "m", "1"),
    "proximity": Quantity("proximity", "m", "1"),
    "velocity": Quantity("velocity", "m/s", "1"),
    "accel": Quantity("acceleration", "m/s²", "1"),
    "gravity": Quantity("gravity", "m/s²", "1"),
    "angl": Quantity("angle", "rad", "1"),
    "anglvel": Quantity("angular velocity", "rad/s", "1"),
    "incli": Quantity("inclination", "°", "1"),
    "magn": Quantity("magnetic field", "µT", "100"),
}


class Quirk(NamedTuple):
    """Where kernels differ, the size of the scale or the value tells which one runs."""

    chips: str = ""  # a regular expression, as `channels` is; each matches the start of a name
    channels: str = ""
    if_scale_below: float = math.inf
    if_value_within: tuple[float, float] = (-math.inf, math.inf)
    factor: str | None = None  # in place of the quantity's
    unit: str | None = None  # in place of the quantity's; empty for none
    scale: str | None = None  # in place of the driver's
    add: int = 0  # to the driver's value
    offset_after_scale: bool = False
    scale_may_fail: bool = False  # then the value is the converter's count

    def fits(self, chips: Iterable[str], channel: str) -> bool:
        return bool(re.match(self.channels, channel)) and any(
            re.match(self.chips, chip) for chip in chips
        )

    def holds(self, value: Decimal, scale: Decimal | None) -> bool:
        lowest, highest = self.if_value_within
        return lowest <= value <= highest and abs(float(scale or 0)) < self.if_scale_below


QUIRKS = (
    # A fraction, and not percent.
    Quirk("sgp30|sgpc3|ams-iaq-core", "concentration", factor="1000000"),
    # An index from 0 to 500.
    Quirk("sgp40", "concentration", factor="1", unit=""),
    # Volts, and not millivolts.
    Quirk("mcp342", "voltage", if_scale_below=0.0015, factor="1"),
    # The Pi's overlays name no reference supply, without which the driver knows no scale.
    Quirk("mcp3[0235]", "voltage", scale_may_fail=True),
    # The scale is the amplifier's gain. A higher proximity is closer.
    Quirk("apds9960", "proximity|intensity", scale="1", unit=""),
    # °C and percent, and not thousandths. Later kernels mend the HDC302x.
    Quirk("hts221|hdc302", "temp|humidity", if_scale_below=0.5, factor="1"),
    # Percent, and before Linux 6.10 hPa.
    Quirk("bme68", "humidity", if_value_within=(0, 100), factor="1"),
    Quirk("bme68", "pressure", if_value_within=(200, math.inf), factor="1"),
    # Both the scale and the offset are in °C.
    Quirk("as73", "temp", if_scale_below=0.5, factor="1", offset_after_scale=True),
    # The scale takes a gauss for 10 µT.
    Quirk("bno055", "magn", scale="0.000625"),
    # A signed byte is read as unsigned, so that -1 °C is 255.
    Quirk("bno055", "temp", if_value_within=(128_000, 255_000), add=-256_000),
    # Angles and the quaternion share one file, which has the angles' scale.
    Quirk("bno055", "rot_quaternion", scale="0.00006103515625"),
    Quirk("bno055", "rot_(yaw|pitch|roll)", unit="°"),
)
