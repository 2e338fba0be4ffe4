"""Copies the store's tables, whole and in flat memory, out of and into either database."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from .database import SCHEMA, Database, Row
from .sqlite import Draft

Chunk = tuple[str, list[Row]]  # a table's name, and some of its rows


class Table(NamedTuple):
    columns: str
    serial: bool  # whether the database hands out its ids


@cache
def schema(version: int = SCHEMA) -> dict[str, Table]:
    """From the schema's script, so that no table is forgotten and none of another's is taken."""
    with Draft(Path(":memory:"), version) as blank:
        query = (
            "SELECT t.name, group_concat(c.name, ', '), t.sql LIKE '%AUTOINCREMENT%'"
            " FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' GROUP BY t.name"
        )
        return {name: Table(*rest) for name, *rest in blank.rows(query)}


def read(db: Database) -> Iterator[Chunk]:
    """Inside a snapshot or a transaction."""
    for name, table in schema(db.version()).items():
        for rows in db.chunks(f"SELECT {table.columns} FROM {name}"):
            yield name, rows


def replace(db: Database, content: Iterable[Chunk]) -> None:
    """Inside a transaction. New ids then lie above all that were copied."""
    tables = schema(db.version())
    db.lift_timeout()
    for name in tables:
        db.change(f"DELETE FROM {name}")
    for name, rows in content:
        columns = tables[name].columns
        width = len(columns.split(","))
        if any(len(row) != width for row in rows):
            raise ValueError(f"a row does not fit {name}")
        db.copy(f"{name} ({columns})", width, list(chain.from_iterable(rows)))
    for name, table in tables.items():
        if table.serial:
            db.skip_ids(name, 0)
