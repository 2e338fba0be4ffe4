"""The types of `[[source]]`. A new one is a file beside this, and a row in `Input`.

Each row is a struct of the type's keys, with three methods:

- `open(folder)` gives the source, and reads nothing yet. Relative paths start at `folder`. A type
  with a large library imports it only here, so that a node loads none that it does not use.
- `needs()` says what the service's sandbox must grant.
- `local_only()` says why the server may not set the source, or None if it may. A server must not
  make a node run a program, or open a file or device of its choosing.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, get_args

from msgspec import Struct, structs

from pqcity_core.disk import config

from .base.source import CheckedSource
from .command import CommandInput
from .csv_log import CsvInput
from .iio import IioInput
from .modbus import ModbusInput
from .sensorthings import SensorThingsInput
from .sensorthings.settings import SensorThingsSettings
from .serial_port import SerialInput
from .w1 import W1Input

Input: TypeAlias = (
    SensorThingsInput  # the default `type`
    | W1Input
    | IioInput
    | ModbusInput
    | SerialInput
    | CommandInput
    | CsvInput
)
TYPES = [table.__struct_config__.tag for table in get_args(Input)]


class _Sources(Struct):
    source: list[Input]


def parse_sources(tables: Iterable[Mapping[str, Any]]) -> list[Input]:
    """Checks `[[source]]` tables as TOML or JSON gave them. Raises `PqcityError`.

    A table from the server may be used only if its `local_only()` is None.
    """
    return config.convert({"source": [dict(table) for table in tables]}, _Sources).source


def choose_sources(saved: list[Input], wanted: Sequence[str], since: str | None) -> list[Input]:
    """Applies `--source` and `--since`. Each of `wanted` is a saved source, or a URL or a file."""
    chosen: list[Input] = []
    for word in wanted:
        for table in find_sources(saved, word) or parse_sources([{"url": word}]):
            if isinstance(table, SensorThingsInput) and table.url == word and not table.is_service:
                # A path on the command line starts at the shell's folder.
                table = structs.replace(table, url=str(Path.cwd() / Path(word).expanduser()))
            chosen.append(table)
    return [
        parse_sources([structs.asdict(table) | {"since": since}])[0]
        if since and isinstance(table, SensorThingsInput)
        else table
        for table in chosen or saved
    ]


def find_sources(saved: list[Input], word: str) -> list[Input]:
    """Those that have `word` as their name, type, url, path or port."""
    keys = ("name", "url", "path", "port")
    return [
        table
        for table in saved
        if word in (table.__struct_config__.tag, *(getattr(table, key, None) for key in keys))
    ]


def open_source(table: Input | SensorThingsSettings, folder: Path) -> CheckedSource:
    """Reads nothing yet. Relative paths start at `folder`.

    Two sources of one name would share a cursor, so a node must not run both.
    """
    if not isinstance(table, Input):
        table = SensorThingsInput(**structs.asdict(table))
    return table.open(folder)


def check_source(table: Input | SensorThingsSettings, folder: Path) -> str:
    """One line on what the source holds, or `PqcityError` with the remedy."""
    return open_source(table, folder).check()
