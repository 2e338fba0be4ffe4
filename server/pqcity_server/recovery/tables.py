"""Copies the store's tables, whole and in flat memory, out of and into either database."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from pqcity_core.disk import sqlite

from ..db import Database, Row
from ..db.base import ROWS_A_STATEMENT
from ..db.sqlite import MIGRATIONS, Sqlite

VERSION = len(MIGRATIONS)
Chunk = tuple[str, list[Row]]  # a table's name, and some of its rows


class Table(NamedTuple):
    columns: str
    serial: bool  # whether the database hands out its ids


def schema(version: int = VERSION) -> dict[str, Table]:
    """From the migrations, so that no table can be forgotten and none of another's is taken."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as blank:
        sqlite.migrate(blank, MIGRATIONS[:version], "")
        query = (
            "SELECT t.name, group_concat(c.name, ', '), t.sql LIKE '%AUTOINCREMENT%'"
            " FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' GROUP BY t.name"
        )
        return {name: Table(*rest) for name, *rest in blank.execute(query)}


def version(db: Database) -> int:
    query = "PRAGMA user_version" if isinstance(db, Sqlite) else "SELECT count(*) FROM migration"
    return int(db.value(query))


@contextmanager
def snapshot(db: Database) -> Iterator[None]:
    """Every query in the block sees the same moment, and no writer waits for it."""
    if isinstance(db, Sqlite):
        db.change("BEGIN")
        try:
            yield
        finally:
            db.connection.rollback()
    else:
        with db.transaction():
            db.change("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield


def chunks(db: Database, query: str) -> Iterator[list[Row]]:
    """Inside a snapshot or a transaction, and one query at a time."""
    if isinstance(db, Sqlite):
        cursor = db.connection.execute(query)
        yield from iter(lambda: cursor.fetchmany(ROWS_A_STATEMENT), [])
    else:
        db.change(f"DECLARE chunks NO SCROLL CURSOR FOR {query}")
        yield from iter(lambda: db.rows(f"FETCH {ROWS_A_STATEMENT} FROM chunks"), [])
        db.change("CLOSE chunks")


def read(db: Database) -> Iterator[Chunk]:
    """Inside a snapshot or a transaction."""
    for name, table in schema(version(db)).items():
        for rows in chunks(db, f"SELECT {table.columns} FROM {name}"):
            yield name, rows


def be_patient(db: Database) -> None:
    """Lets this transaction wait for a slow disk at the other end of a copy."""
    if not isinstance(db, Sqlite):
        db.change("SET LOCAL idle_in_transaction_session_timeout = 0")


def replace(db: Database, content: Iterable[Chunk], version: int = VERSION) -> None:
    """Inside a transaction. New ids then lie above all that were copied or pruned."""
    tables = schema(version)
    be_patient(db)
    for name in tables:
        db.change(f"DELETE FROM {name}")
    for name, rows in content:
        db.insert(f"{name} ({tables[name].columns})", rows)
    for name in (name for name, table in tables.items() if table.serial):
        last = db.value(f"SELECT max(id) FROM {name}") or 0
        if name == "frame":
            last = max(last, int(db.setting("pruned_before") or 1) - 1)
        if isinstance(db, Sqlite):
            db.change("DELETE FROM sqlite_sequence WHERE name = ?", name)
            db.insert("sqlite_sequence", [(name, last)])
        else:
            db.rows("SELECT setval(pg_get_serial_sequence(?, 'id'), ?, false)", name, last + 1)
