"""What sources need beyond the node's folder, for the service's sandbox to grant."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .modbus.registers import Address
from .tables import CommandTable, CsvTable, ModbusTable, SerialTable, Table

# The service's user can edit node.toml, so it must not win a group such as `disk` that way.
DEVICE_GROUPS = ("dialout", "uucp", "i2c", "spi", "gpio", "plugdev")


class Needs(NamedTuple):
    devices: Sequence[Path] = ()
    groups: Sequence[str] = ()
    folders: Sequence[Path] = ()  # to read

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "Needs":
        devices = _devices(tables)
        return cls(devices, _groups(devices), _folders(tables))

    def describe(self) -> str:
        return ", ".join([*map(str, self.devices), *(f"the group {name}" for name in self.groups)])


def _devices(tables: Iterable[Table]) -> list[Path]:
    """1-Wire and IIO are read through /sys, and need none."""
    named: list[str] = []
    for table in tables:
        if isinstance(table, SerialTable):
            named.append(table.port)
        elif isinstance(table, ModbusTable):
            named.append(Address.parse(table.url).device)
        elif isinstance(table, CommandTable):
            named += table.devices
    paths = {Path(os.path.normpath(name)) for name in named}
    return sorted(path for path in paths if Path("/dev") in path.parents)


def _groups(devices: Iterable[Path]) -> list[str]:
    """Those that own the devices. A serial port that is unplugged will belong to dialout."""
    found = set()
    for device in devices:
        with suppress(KeyError):
            if device.exists():
                found.add(device.group())
            elif str(device).startswith(("/dev/tty", "/dev/serial")):
                found.add("dialout")
    return sorted(found.intersection(DEVICE_GROUPS))


def _folders(tables: Iterable[Table]) -> list[Path]:
    """Of loggers' files, which are replaced as they rotate, and of programs and their scripts."""
    named: list[str] = []
    for table in tables:
        if isinstance(table, CsvTable):
            named.append(table.path)
        elif isinstance(table, CommandTable):
            named += table.command[:2]
    return sorted({Path(os.path.normpath(name)).parent for name in named if name.startswith("/")})
