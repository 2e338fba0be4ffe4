"""Where a node's readings come from. Each `type` of `[[source]]` is a table in `tables.py`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from pqcity_core.disk import config

from .sensorthings.config import SourceConfig
from .tables import CheckedSource, SensorThingsTable, Table

__all__ = [
    "SourceConfig",
    "Table",
    "check_source",
    "choose_sources",
    "open_source",
    "parse_sources",
]


class _Sources(Struct):
    source: list[Table]


def parse_sources(tables: Iterable[Mapping[str, Any]]) -> list[Table]:
    """Checks `[[source]]` tables as TOML or JSON gave them. Raises `PqcityError`.

    A table from the server may be used only if its `local_only()` is None.
    """
    return config.convert({"source": [dict(table) for table in tables]}, _Sources).source


def choose_sources(saved: list[Table], wanted: Sequence[str], since: str | None) -> list[Table]:
    """Applies `--source` and `--since`. Each of `wanted` is a saved source's url, or a new one."""
    by_url = {table.url: table for table in saved}
    chosen = [by_url.get(url) or parse_sources([{"url": url}])[0] for url in wanted] or saved
    return [_override(table, bool(wanted), since) for table in chosen]


def _override(table: Table, typed: bool, since: str | None) -> Table:
    keys = structs.asdict(table) | ({"since": since} if since else {})
    if typed and not table.is_service:  # a path on the command line starts at the shell's folder
        keys["url"] = str(Path.cwd() / Path(table.url).expanduser())
    return parse_sources([keys])[0]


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
