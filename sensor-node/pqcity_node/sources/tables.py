"""The `[[source]]` tables of `node.toml`, one for each `type`.

A table imports its reader only when it is opened, so a node loads no library that it does not use.
"""

import codecs
from pathlib import Path
from typing import Annotated, Literal, Protocol, TypeAlias

from msgspec import Meta

from pqcity_core.disk.config import Positive
from pqcity_core.zones import zone_named

from ..capture import Source
from .messages.rule import MappingRule
from .modbus.registers import Address, Register, UnitId, WordOrder
from .readings import SeriesSettings
from .sensorthings.config import SourceConfig, seconds

W1_PATH, IIO_PATH = "/sys/bus/w1/devices", "/sys/bus/iio/devices"
Text = Annotated[str, Meta(min_length=1, pattern=r"\A[^\x00-\x1f]*\Z")]
Name = Annotated[Text, Meta(max_length=200)]
Baud = Annotated[int, Meta(ge=50, le=4_000_000)]
Parity = Literal["none", "even", "odd", "N", "E", "O"]


class CheckedSource(Source, Protocol):
    def check(self) -> str:
        """One line on what the source holds, or `PqcityError` with the remedy."""


class SensorThingsTable(SourceConfig, kw_only=True, tag="sensorthings"):
    def local_only(self) -> str | None:
        """Why the server may not set this source, or None if it may.

        A server must not make a node run a program, or open a file or device of its choosing.
        """
        if not self.is_service:
            return "it reads a file"
        return "its ca_file is a file" if self.ca_file else None

    def open(self, folder: Path) -> CheckedSource:
        if self.is_service:
            from .sensorthings.poller import Poller

            return Poller(self, folder)
        from .sensorthings.file import FileSource

        return FileSource(self, folder)


class W1Table(SeriesSettings, kw_only=True, frozen=True, tag="w1"):
    name: Name | None = None
    path: Text = W1_PATH
    interval: float | str = 60
    timeout: Positive = 30  # probes on parasite power take turns, at 750 ms each

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_interval(self.interval)

    def local_only(self) -> str | None:
        return None if self.path == W1_PATH else "its path is not the kernel's"

    def open(self, folder: Path) -> CheckedSource:
        from .w1 import W1Source

        return W1Source(self.name or ("w1" if self.path == W1_PATH else self.path), self, folder)


class IioTable(W1Table, kw_only=True, frozen=True, tag="iio"):
    path: Text = IIO_PATH

    def local_only(self) -> str | None:
        return None if self.path == IIO_PATH else "its path is not the kernel's"

    def open(self, folder: Path) -> CheckedSource:
        from .iio import IioSource

        return IioSource(self.name or ("iio" if self.path == IIO_PATH else self.path), self, folder)


class ModbusTable(SeriesSettings, kw_only=True, frozen=True, tag="modbus"):
    url: Text
    registers: Annotated[list[Register], Meta(min_length=1, max_length=1000)]
    name: Name | None = None
    unit_id: UnitId = 1
    word_order: WordOrder = "big"
    interval: float | str = 60
    timeout: Positive = 3
    baud: Baud = 9600
    data_bits: Literal[8] = 8
    parity: Parity = "none"
    stop_bits: Literal[1, 2] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_interval(self.interval)
        Address.parse(self.url)
        names = [register.name for register in self.registers]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two registers are called {twice[0]!r}")

    def local_only(self) -> str | None:
        return "it opens a serial port" if Address.parse(self.url).device else None

    def open(self, folder: Path) -> CheckedSource:
        from .modbus.source import ModbusSource

        return ModbusSource(self.name or f"{Address.parse(self.url)}/{self.unit_id}", self, folder)


class SerialTable(MappingRule, kw_only=True, frozen=True, tag="serial"):
    port: Text
    name: Name | None = None
    baud: Baud = 9600
    data_bits: Literal[7, 8] = 8
    parity: Parity = "none"
    stop_bits: Literal[1, 2] = 1
    interval: float | str = 1  # between writes to the outbox; every line is kept
    timeout: Positive = 900  # with no reading, until the heartbeat says so

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_interval(self.interval)

    def local_only(self) -> str | None:
        return "it opens a serial port"

    def open(self, folder: Path) -> CheckedSource:
        from .serial_port import SerialSource

        return SerialSource(self.name or self.port, self, folder)


class CommandTable(MappingRule, kw_only=True, frozen=True, tag="command"):
    command: list[str] | str
    name: Name | None = None
    interval: float | str = 60
    timeout: Positive = 30
    devices: tuple[Text, ...] = ()  # that the service's sandbox must let it open

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_interval(self.interval)
        if (
            isinstance(self.command, str)
            or not any(self.command[:1])
            or "\0" in "".join(self.command)
        ):
            raise ValueError(
                'no shell reads command, so give it as a list: ["program", "argument"]'
            )

    def local_only(self) -> str | None:
        return "it runs a program"

    def open(self, folder: Path) -> CheckedSource:
        from .command import CommandSource

        # Further arguments may hold a secret, and an edit of them must not start new series.
        scripts = [
            word for word in self.command[1:2] if word.endswith((".py", ".sh", ".js", ".pl"))
        ]
        return CommandSource(
            self.name or Path(scripts[0] if scripts else self.command[0]).name, self, folder
        )


class CsvTable(SeriesSettings, kw_only=True, frozen=True, tag="csv"):
    path: Text
    name: Name | None = None
    time: str | list[str] | None = None  # the column, or a date's and a time's
    time_format: str | None = None
    zone: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    no_data: float | list[float] = -9999
    interval: float | str = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_interval(self.interval)
        if self.zone:
            zone_named(self.zone)
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError('encoding must be a name such as "cp1252" or "utf-16"') from None

    def local_only(self) -> str | None:
        return "it reads a file"

    def open(self, folder: Path) -> CheckedSource:
        from .csv_log.source import CsvSource

        return CsvSource(self.name or self.path[-200:], self, folder)


# The first is the default `type`.
Table: TypeAlias = (
    SensorThingsTable | W1Table | IioTable | ModbusTable | SerialTable | CommandTable | CsvTable
)


def _check_interval(interval: float | str) -> None:
    if not 0 < seconds(interval) <= 1e9:
        raise ValueError('interval must be a duration above zero, such as 30 or "5m"')
