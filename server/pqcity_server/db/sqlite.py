"""The store on SQLite, kept readable for a Grafana that may not write."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pqcity_core.disk import sqlite

from .base import Database, Row, Unavailable, migrations

WAL_LIMIT = 4 * sqlite.WAL_BYTES
PAUSE_SECONDS = 30  # after a reader has outlasted a checkpoint
MIGRATIONS = migrations(
    serial="INTEGER PRIMARY KEY AUTOINCREMENT",
    key="INTEGER PRIMARY KEY",
    blob="BLOB",
    real="REAL",
    clustered="WITHOUT ROWID",
    now="((julianday('now') - 2440587.5) * 86400)",
)


class Sqlite(Database):
    def __init__(self, path: Path, read_only: bool) -> None:
        self.path, self._next_checkpoint = path, 0.0
        self._keeper: sqlite3.Connection | None = None
        with self._errors():
            if read_only:
                self.connection = self._reader()
                return
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                path.parent.chmod(0o755)
                os.close(os.open(path, os.O_CREAT))
                path.chmod(0o644)
            self.connection = sqlite.connect(path)
            self.connection.execute("PRAGMA cache_size = -32000")
            self.connection.execute("PRAGMA temp_store = MEMORY")
            self.connection.execute("PRAGMA wal_autocheckpoint = 4000")
            sqlite.migrate(self.connection, MIGRATIONS, path)
            # The last writer to close would delete the WAL's files, and a reader with no right
            # to write cannot make them again. A read-only connection that closes last leaves them.
            self._keeper = self._reader()

    def run(self, sql: str, values: Sequence[object]) -> tuple[list[Row], int]:
        with self._errors():
            sql = sql.replace("least(", "min(").replace("greatest(", "max(")
            cursor = self.connection.execute(sql, values)
            return cursor.fetchall(), cursor.rowcount

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._errors(), sqlite.transaction(self.connection):
            yield

    def tidy(self) -> None:
        """Readers that overlap would keep the WAL growing, so past a limit they are waited for."""
        large = Path(f"{self.path}-wal").stat().st_size > WAL_LIMIT
        if large and time.monotonic() >= self._next_checkpoint and self._checkpoint("TRUNCATE"):
            self._next_checkpoint = time.monotonic() + PAUSE_SECONDS

    def close(self) -> None:
        try:
            if self._keeper:  # so that the main file alone is a whole copy
                self._checkpoint("PASSIVE")
        except Unavailable:
            pass
        finally:
            self.connection.close()
            if self._keeper:
                self._keeper.close()

    def _checkpoint(self, mode: str) -> bool:
        """Whether a reader was in the way."""
        return bool(self.value(f"PRAGMA wal_checkpoint({mode})"))

    def _reader(self) -> sqlite3.Connection:
        uri = self.path.resolve().as_uri() + "?mode=ro"
        reader = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        version = reader.execute("PRAGMA user_version").fetchone()[0]
        sqlite.check_version(version, MIGRATIONS, self.path)
        return reader

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise
            raise Unavailable(f"{self.path}: {error}") from error
