"""SQLite as both sides use it: WAL, commits that reach the disk, and numbered migrations."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import PqcityError

WAL_BYTES = 16 * 1024 * 1024  # the WAL is cut back to this whenever it restarts


def connect(path: Path) -> sqlite3.Connection:
    """In autocommit mode. The caller keeps threads apart."""
    db = sqlite3.connect(
        path, timeout=5, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    try:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
    except sqlite3.Error:
        db.close()
        raise
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def statements(script: str) -> list[str]:
    """A migration's statements, each of which ends its line with a semicolon."""
    return [statement for statement in script.split(";\n") if statement.strip()]


def check_version(found: int, latest: int, what: object) -> None:
    if found > latest:
        raise PqcityError(f"{what} was written by a later pqcity. Upgrade pqcity to open it.")


def migrate(db: sqlite3.Connection, migrations: Sequence[str], what: object) -> None:
    """Applies those that `db` lacks, all or none."""
    if version(db) == len(migrations):
        return
    with transaction(db):
        check_version(version(db), len(migrations), what)
        for script in migrations[version(db) :]:
            for statement in statements(script):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(migrations)}")


def version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
