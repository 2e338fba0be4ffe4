"""The types of `[[source]]`. A new one is a file beside this, and a row in `Input`.

Each row is a struct of the type's keys, with two methods:

- `open(folder)` gives the source, and reads nothing yet. Relative paths start at `folder`. A type
  with a large library imports it only here, so that a node loads none that it does not use.
- `needs()` says what the service's sandbox must grant.

A server can set only the types that `pqcity_core.protocol.remote_sources` admits.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, get_args

from msgspec import Struct, structs

from pqcity_core.disk import config

from .command import CommandInput
from .csv_log import CsvInput
from .hwmon import HwmonInput
from .iio import IioInput
from .modbus import ModbusInput
from .sensorthings import SensorThingsInput
from .serial_port import SerialInput
from .w1 import W1Input

Input: TypeAlias = (
    SensorThingsInput  # the default `type`
    | W1Input
    | IioInput
    | HwmonInput
    | ModbusInput
    | SerialInput
    | CommandInput
    | CsvInput
)
TYPES = [kind.__struct_config__.tag for kind in get_args(Input)]


class _Sources(Struct):
    source: list[Input]


def parse_sources(sections: Iterable[Mapping[str, Any]]) -> list[Input]:
    """Checks `[[source]]` sections as TOML or JSON gave them. Raises `PqcityError`."""
    return config.convert({"source": list(map(dict, sections))}, _Sources).source


def choose_sources(saved: list[Input], wanted: Sequence[str], since: str | None) -> list[Input]:
    """Applies `--source` and `--since`. Each of `wanted` is a saved source, or a URL or a file."""
    chosen: list[Input] = []
    for word in wanted:
        for source in find_sources(saved, word) or parse_sources([{"url": word}]):
            if (
                isinstance(source, SensorThingsInput)
                and source.url == word
                and not source.is_service
            ):
                # A path on the command line starts at the shell's folder.
                source = structs.replace(source, url=str(Path.cwd() / Path(word).expanduser()))
            chosen.append(source)
    return [
        parse_sources([structs.asdict(source) | {"since": since}])[0]
        if since and isinstance(source, SensorThingsInput)
        else source
        for source in chosen or saved
    ]


def find_sources(saved: list[Input], word: str) -> list[Input]:
    """Those that have `word` as their name, type, url, path or port."""
    keys = ("name", "url", "path", "port")
    return [
        source
        for source in saved
        if word in (source.__struct_config__.tag, *(getattr(source, key, None) for key in keys))
    ]
