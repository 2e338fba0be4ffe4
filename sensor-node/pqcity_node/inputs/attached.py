"""What is wired to this machine, written as lines for `node.toml`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import json

from pqcity_core.disk.config import quote

from ..readings.reading import Reading
from .iio import IIO_PATH, IioInput, IioSource
from .types import Input
from .w1 import W1_PATH, W1Input, W1Source

Bus = W1Input | IioInput
SERIAL_PORTS = ("serial/by-id/*", "serial0", "ttyUSB*", "ttyACM*")  # stable names first


def describe(root: Path, saved: Sequence[Input], folder: Path) -> Iterator[list[str]]:
    """A section for each bus or port with something on it. Live values are comments."""
    usual: list[Bus] = [
        W1Input(path=str(root / W1_PATH[1:])),
        IioInput(path=str(root / IIO_PATH[1:])),
    ]
    in_use = {(type(table), table.path): table for table in saved if isinstance(table, Bus)}
    for key, table in ({(type(table), table.path): table for table in usual} | in_use).items():
        if lines := _bus(table, folder):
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
            "# A serial port. Use this if the device prints lines, and `pqcity node try` to see",
            f'# them. For Modbus, use type = "modbus" and url = {quote(f"rtu://{port}")}.',
            "[[source]]",
            'type = "serial"',
            f"port = {quote(str(port))}",
            "baud = 9600",
        ]


def _bus(table: Bus, folder: Path) -> list[str]:
    source = (
        IioSource("", table, folder) if isinstance(table, IioInput) else W1Source("", table, folder)
    )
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
    lines += [f"# {problem}"] * bool(problem)
    lines += ["[[source]]", f'type = "{table.__struct_config__.tag}"']
    lines += [f"path = {quote(table.path)}"] * (table.path not in (W1_PATH, IIO_PATH))
    return lines + [
        f'# names.{quote(one.series)} = "its name on the panels"' for one in readings[:1]
    ]
