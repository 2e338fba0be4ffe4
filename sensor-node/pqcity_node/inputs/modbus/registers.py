"""Where a Modbus device is, and what its registers mean."""

import math
import struct
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from ...readings.reading import NoData
from ...readings.unusable import Unusable

UnitId = Annotated[int, Meta(ge=0, le=255)]
WordOrder = Literal["big", "little"]  # "big" has the high word first
Kind = Literal["holding", "input", "coil", "discrete"]
WireAddress = Annotated[int, Meta(ge=0, le=65535)]  # from 0
Bit = Annotated[int, Meta(ge=0, le=63)]  # 0 is the lowest
# A list, since msgspec 0.23 crashes on a constrained number in a union with a tuple of two.
BitRange = Annotated[list[Bit], Meta(min_length=2, max_length=2)]
Markers = int | float | list[int | float]  # a float cannot hold every 64-bit number
Finite = Annotated[float, Meta(ge=-1e30, le=1e30)]
FORMATS = {
    "uint16": "H",
    "int16": "h",
    "uint32": "I",
    "int32": "i",
    "uint64": "Q",
    "int64": "q",
    "float32": "f",
    "float64": "d",
}
LARGEST_FLOATS = {"float32": 3.4028235e38, "float64": sys.float_info.max}
MAX_WORDS = 125  # in one request
MAX_EXPONENT = 10  # SunSpec's
NO_EXPONENT = -0x8000
KIND_BY_DIGIT: dict[int, Kind] = {1: "discrete", 3: "input", 4: "holding"}


class Address(NamedTuple):
    host: str = ""
    port: int = 502
    device: str = ""  # a serial port's path
    rtu: bool = False

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Raises `ValueError`."""
        with suppress(ValueError):
            parts = urlsplit(url)
            scheme = parts.scheme.removeprefix("modbus").lstrip("+-")
            if scheme in ("", "rtu", "serial") and not parts.netloc and parts.path.startswith("/"):
                return cls(device=parts.path, rtu=True)
            if scheme in ("", "tcp", "rtu+tcp") and parts.hostname and not parts.path.strip("/"):
                return cls(parts.hostname, parts.port or 502, rtu=scheme == "rtu+tcp")
        raise ValueError(
            'url must be "tcp://HOST:502", "rtu:///dev/ttyUSB0" or "rtu+tcp://HOST:PORT"'
        )

    def __str__(self) -> str:
        return self.device or f"{self.host}:{self.port}"


class Register(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=200, pattern=r"\A[^\x00-\x1f]*\Z")]
    address: WireAddress | None = None
    number: Annotated[int, Meta(ge=1)] | None = None  # as manuals write it, such as 40001
    table: Kind = "holding"
    type: str = "uint16"
    word_order: WordOrder | None = None
    byte_order: WordOrder = "big"
    bits: Bit | BitRange | None = None  # one, or the first and the last
    exponent_address: WireAddress | None = None  # of a power of ten that scales the value
    no_data: Markers | None = None  # raw values; unless it is given, the type's extremes
    scale: Finite = 1
    offset: Finite = 0  # added after scaling
    unit: str | None = None
    property: str | None = None
    unit_id: UnitId | None = None

    def __post_init__(self) -> None:
        if (self.address is None) == (self.number is None):
            raise ValueError("give a register's `address`, from 0, or its `number`, such as 40001")
        if self.type not in FORMATS:
            raise ValueError(f"a register's type is one of {', '.join(FORMATS)}")
        if self.place()[1] + self.words() > 65536:
            raise ValueError("the register ends past address 65535")
        if self.is_bit() and (self.bits, self.exponent_address, self.no_data) != (None,) * 3:
            raise ValueError("a coil or discrete input takes no bits, exponent_address or no_data")
        if self.bits is not None and (self.is_float() or self._field().stop > 16 * self.words()):
            raise ValueError(
                f"bits count from 0, and must lie in a whole number's `type`, not {self.type}"
            )
        if self.exponent_address is not None and (not self.words() < len(self.span()) <= MAX_WORDS):
            raise ValueError(
                "exponent_address counts from 0, as `address` does. It must lie outside the value "
                f"and within {MAX_WORDS} registers of it, so that one request reads both"
            )

    def place(self) -> tuple[Kind, int]:
        """Its table and its address."""
        if self.number is None:
            return self.table, self.address or 0
        digit, position = divmod(self.number, 100_000 if self.number > 99_999 else 10_000)
        if not digit:  # a manual that counts from 1
            return self.table, position - 1
        if digit not in KIND_BY_DIGIT or not position:
            raise ValueError(
                "a register's number is like 1, 30001 or 40001; otherwise give `address`"
            )
        return KIND_BY_DIGIT[digit], position - 1

    def words(self) -> int:
        return struct.calcsize(">" + FORMATS[self.type]) // 2

    def is_bit(self) -> bool:
        return self.place()[0] in ("coil", "discrete")

    def is_float(self) -> bool:
        return self.type in LARGEST_FLOATS

    def span(self) -> range:
        """What one request must read. A device may change the exponent between two."""
        _, start = self.place()
        end = start + (1 if self.is_bit() else self.words())
        if self.exponent_address is None:
            return range(start, end)
        return range(min(start, self.exponent_address), max(end, self.exponent_address + 1))

    def decode(
        self, words: list[int], usual_order: WordOrder, usual_no_data: NoData
    ) -> Decimal | None:
        """`words` are those of `span`. None if they say that there is no value."""
        at = dict(zip(self.span(), (w.to_bytes(2, self.byte_order) for w in words), strict=True))
        own = [at[self.place()[1] + index] for index in range(self.words())]
        data = b"".join(own if (self.word_order or usual_order) == "big" else own[::-1])
        raw, pattern = self._unpack(data)
        exponent = 0
        if self.exponent_address is not None:
            exponent = int.from_bytes(at[self.exponent_address], signed=True)
        markers = self._markers(usual_no_data if self.no_data is None else self.no_data)
        if exponent == NO_EXPONENT or any(_is(one, raw) or _is(one, pattern) for one in markers):
            return None
        if not math.isfinite(raw):
            raise Unusable(f"{self.name} is not a number; check its `type` and `word_order`")
        if abs(exponent) > MAX_EXPONENT:
            raise Unusable(f"{self.name} has an exponent of {exponent}; check `exponent_address`")
        scale, offset = Decimal(repr(self.scale)), Decimal(repr(self.offset))
        return Decimal(repr(raw)).scaleb(exponent) * scale + offset

    def _field(self) -> range:
        ends = self.bits if isinstance(self.bits, list) else [self.bits or 0]
        return range(min(ends), max(ends) + 1)

    def _unpack(self, data: bytes) -> tuple[int | float, int | float]:
        """The number, and the same without a sign, since manuals write 0x8000 for -32768."""
        (raw,) = struct.unpack(">" + FORMATS[self.type], data)
        if self.is_float():
            raw = float(_shortest(raw)) if self.type == "float32" else raw
            return raw, raw
        if self.bits is None:
            return raw, int.from_bytes(data)
        field = self._field()
        pattern = (raw >> field.start) % (1 << len(field))
        is_negative = self.type.startswith("int") and len(field) > 1 and pattern >> (len(field) - 1)
        return pattern - (1 << len(field)) if is_negative else pattern, pattern

    def _markers(self, given: Markers | None) -> tuple[int | float, ...]:
        """The raw values that stand for none. A field of bits may well be full, so it has none."""
        if given is not None:
            return tuple(given) if isinstance(given, list) else (given,)
        if self.bits is not None:
            return ()
        if self.is_float():
            return LARGEST_FLOATS[self.type], -LARGEST_FLOATS[self.type]
        size = 1 << (16 * self.words())
        return (-size // 2, size // 2 - 1) if self.type.startswith("int") else (size - 1,)


def _is(marker: int | float, raw: int | float) -> bool:
    """A source's `no_data` is a float, and so only near to a large whole number."""
    return marker == (float(raw) if isinstance(marker, float) else raw)


def _shortest(single: float) -> str:
    """The fewest digits that give this 32-bit float back, so 21.3 and not 21.299999237."""
    for text in (f"{single:.{count}g}" for count in (6, 7, 8)):
        with suppress(OverflowError):
            if struct.unpack("f", struct.pack("f", float(text)))[0] == single:
                return text
    return f"{single:.9g}"
