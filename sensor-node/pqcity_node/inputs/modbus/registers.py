"""Where a Modbus device is, and what its registers mean."""

import math
import struct
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, Struct

UnitId = Annotated[int, Meta(ge=0, le=255)]
WordOrder = Literal["big", "little"]  # "big" has the high word first
Kind = Literal["holding", "input", "coil", "discrete"]
Finite = Annotated[float, Meta(ge=-1e30, le=1e30)]
FORMATS = {
    "uint16": "H", "int16": "h", "uint32": "I", "int32": "i",
    "uint64": "Q", "int64": "q", "float32": "f", "float64": "d",
}  # fmt: skip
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
    address: Annotated[int, Meta(ge=0, le=65535)] | None = None  # as on the wire, from 0
    number: Annotated[int, Meta(ge=1)] | None = None  # as manuals write it, such as 40001
    table: Kind = "holding"
    type: str = "uint16"
    word_order: WordOrder | None = None
    byte_order: WordOrder = "big"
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

    def decode(self, words: list[int], usual_order: WordOrder) -> Decimal | None:
        """None for NaN or infinity, which meters use for a missing value."""
        ordered = words if (self.word_order or usual_order) == "big" else words[::-1]
        data = b"".join(word.to_bytes(2, self.byte_order) for word in ordered)
        (raw,) = struct.unpack(">" + FORMATS[self.type], data)
        if not math.isfinite(raw):
            return None
        digits = _shortest(raw) if self.type == "float32" else repr(raw)
        return Decimal(digits) * Decimal(repr(self.scale)) + Decimal(repr(self.offset))


def _shortest(single: float) -> str:
    """The fewest digits that give this 32-bit float back, so 21.3 and not 21.299999237."""
    for text in (f"{single:.{count}g}" for count in (6, 7, 8)):
        with suppress(OverflowError):
            if struct.unpack("f", struct.pack("f", float(text)))[0] == single:
                return text
    return f"{single:.9g}"
