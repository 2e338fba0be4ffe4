"""Where a node's readings come from. Each `type` of `[[source]]` is a table in `tables.py`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct, structs

from pqcity_core.disk import config

from .sensorthings.config import SourceConfig
from .tables import CheckedSource, SensorThingsTable, Table

__all__ = [
    "TYPES",
    "SourceConfig",
    "Table",
    "check_source",
    "choose_sources",
    "find_sources",
    "open_source",
    "parse_sources",
]

TYPES = [table.__struct_config__.tag for table in get_args(Table)]


class _Sources(Struct):
    source: list[Table]


def parse_sources(tables: Iterable[Mapping[str, Any]]) -> list[Table]:
    """Checks `[[source]]` tables as TOML or JSON gave them. Raises `PqcityError`.

    A table from the server may be used only if its `local_only()` is None.
    """
    return config.convert({"source": [dict(table) for table in tables]}, _Sources).source


def choose_sources(saved: list[Table], wanted: Sequence[str], since: str | None) -> list[Table]:
    """Applies `--source` and `--since`. Each of `wanted` is a saved source, or a URL or a file."""
    chosen: list[Table] = []
    for word in wanted:
        for table in find_sources(saved, word) or parse_sources([{"url": word}]):
            if isinstance(table, SensorThingsTable) and table.url == word and not table.is_service:
                # A path on the command line starts at the shell's folder.
                table = structs.replace(table, url=str(Path.cwd() / Path(word).expanduser()))
            chosen.append(table)
    return [
        parse_sources([structs.asdict(table) | {"since": since}])[0]
        if since and isinstance(table, SensorThingsTable)
        else table
        for table in chosen or saved
    ]


def find_sources(saved: list[Table], word: str) -> list[Table]:
    """Those that have `word` as their name, type, url, path or port."""
    keys = ("name", "url", "path", "port")
    return [
        table
        for table in saved
        if word in (table.__struct_config__.tag, *(getattr(table, key, None) for key in keys))
    ]


def open_source(table: Table | SourceConfig, folder: Path) -> CheckedSource:
    """Reads nothing yet. Relative paths start at `folder`.

    Two sources of one name would share a cursor, so a node must not run both.
    """
    if not isinstance(table, Table):
        table = SensorThingsTable(**structs.asdict(table))
    return table.open(folder)


def check_source(table: Table | SourceConfig, folder: Path) -> str:
    """One line on what the source holds, or `PqcityError` with the remedy."""
    return open_source(table, folder).check()
