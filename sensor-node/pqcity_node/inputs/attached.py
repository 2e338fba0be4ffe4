"""What is wired to this machine, written as lines for `node.toml`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from msgspec import json

from pqcity_core.disk.config import quote

from ..readings.reading import Reading
from ..readings.role import command
from .base.sysfs import BusSettings
from .types import Input

BUSES: list[type[BusSettings]] = [one for one in get_args(Input) if issubclass(one, BusSettings)]
SERIAL_PORTS = ("serial/by-id/*", "serial0", "ttyUSB*", "ttyACM*")  # stable names first


def describe(root: Path, saved: Sequence[Input], folder: Path) -> Iterator[list[str]]:
    """A section for each bus or port with something on it. Live values are comments."""
    usual = [bus(path=str(root / bus.kernel_path()[1:])) for bus in BUSES]
    in_use = {(type(one), one.path): one for one in saved if isinstance(one, BusSettings)}
    for key, bus in ({(type(one), one.path): one for one in usual} | in_use).items():
        if lines := _bus(bus, folder):
            yield (
                [f"# {line}" for line in ["In node.toml already:", *lines]]
                if key in in_use
                else lines
            )
    ports: dict[Path, Path] = {}
    for pattern in SERIAL_PORTS:
        for path in sorted((root / "dev").glob(pattern)):
            ports.setdefault(path.resolve(), path)
    for port in ports.values():
        yield [
            f"# A serial port. Use this if the device prints lines, and `{command('try')}` to see",
            f'# them. For Modbus, use type = "modbus" and url = {quote(f"rtu://{port}")}.',
            "[[source]]",
            'type = "serial"',
            f"port = {quote(str(port))}",
            "baud = 9600",
        ]


def _bus(settings: BusSettings, folder: Path) -> list[str]:
    source = settings.open(folder)
    outcomes, problem = source.sample(None)
    readings = sorted(
        (one for one in outcomes if isinstance(one, Reading)), key=lambda one: one.series
    )
    if not source.has_seen_a_sensor:
        return []
    lines = [
        f"# {one.series}: {json.encode(one.result).decode()} {one.unit or ''} ({one.property})"
        for one in readings
    ]
    if problem:
        lines.append(f"# {problem}")
    lines += ["[[source]]", f'type = "{settings.__struct_config__.tag}"']
    if settings.path != settings.kernel_path():
        lines.append(f"path = {quote(settings.path)}")
    return lines + [
        f'# names.{quote(one.series)} = "its name on the panels"' for one in readings[:1]
    ]
