"""The store on SQLite, kept readable for a Grafana that may not write."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from pqcity_core.disk import sqlite

from .database import (
    ROWS_A_FETCH,
    SCHEMA,
    SKIP_CONFLICTS,
    SQLITE,
    Database,
    Row,
    Unavailable,
    pieces,
    placeholder_rows,
)

WAL_LIMIT = 4 * sqlite.WAL_BYTES
ROWS_A_COPY = 128  # a longer statement no longer fits the processor's cache
PAUSE_SECONDS = 30  # after a reader has outlasted a checkpoint
PURGE_TRIES = 6  # each waits for readers as long as any statement waits for a lock


class Sqlite(Database):
    dialect = SQLITE

    def __init__(self, path: Path, read_only: bool) -> None:
        self.path, self._next_checkpoint = path, 0.0
        self._keeper: sqlite3.Connection | None = None
        with self._errors():
            if read_only:
                self.connection = self._reader()
                return
            if not path.exists():
                path.parent.mkdir(0o700, exist_ok=True)  # the folder's mode says who may read
                os.close(os.open(path, os.O_CREAT))
                path.chmod(0o644)
            self.connection = sqlite.connect(path)
            self.connection.execute("PRAGMA cache_size = -32000")
            self.connection.execute("PRAGMA temp_store = MEMORY")
            self.connection.execute("PRAGMA wal_autocheckpoint = 4000")
            self._create(SCHEMA)
            # The last writer to close would delete the WAL's files, and a reader with no right
            # to write cannot make them again. A read-only connection that closes last leaves them.
            self._keeper = self._reader()

    def run(self, sql: str, values: Sequence[object]) -> tuple[list[Row], int]:
        try:
            cursor = self.connection.execute(sql, values)
            return cursor.fetchall(), cursor.rowcount
        except sqlite3.DatabaseError:
            with self._errors():
                raise

    def copy(
        self,
        into: str,
        width: int,
        values: Sequence[object],
        shared: Row = (),
        *,
        skip_conflicts: bool = False,
    ) -> int:
        """Binding a value costs about as much as storing it, so shared ones are bound once."""
        changed, own = 0, width - len(shared)
        for some in pieces(range(0, len(values), own), ROWS_A_COPY):
            sql = _copying(into, own, len(shared), len(some), skip_conflicts)
            changed += self.run(sql, (*shared, *values[some[0] : some[-1] + own]))[1]
        return changed

    @contextmanager
    def transaction(self, *, alone: bool = False) -> Iterator[None]:
        with self._errors(), sqlite.transaction(self.connection):
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.change("BEGIN")
        try:
            yield
        finally:
            self.connection.rollback()

    def chunks(self, query: str) -> Iterator[list[Row]]:
        cursor = self.connection.execute(query)
        return iter(lambda: cursor.fetchmany(ROWS_A_FETCH), [])

    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def migrate(self, to: int = SCHEMA) -> None:
        for statement in SQLITE.steps(self.version(), to):
            self.change(statement)
        self.change(f"PRAGMA user_version = {to}")

    def reserve_ids(self, table: str, count: int) -> Sequence[int]:
        update = "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = ? RETURNING seq"
        if (last := self.value(update, count, table)) is None:
            self.insert("sqlite_sequence", [(table, last := count)])
        return range(last - count + 1, last + 1)

    def skip_ids(self, table: str, through: int) -> None:
        self.reserve_ids(table, 0)
        self.change("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", through, table)

    def size(self) -> int:
        return int(
            self.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        )

    def cache_more(self) -> None:
        self.connection.execute("PRAGMA cache_size = -128000")

    def tidy(self) -> None:
        """Readers that overlap would keep the WAL growing, so past a limit they are waited for."""
        large = Path(f"{self.path}-wal").stat().st_size > WAL_LIMIT
        if large and time.monotonic() >= self._next_checkpoint and self.checkpoint("TRUNCATE"):
            self._next_checkpoint = time.monotonic() + PAUSE_SECONDS

    def purge(self) -> str | None:
        if shutil.disk_usage(self.path.parent).free < (needed := 2 * self.size()):
            return f"Writing the database afresh takes {needed / 1e6:,.0f} MB of free space."
        # The copy goes beside the database: /tmp may be in memory, or on another disk.
        folder = str(self.path.parent.resolve()).replace("'", "''")
        self.change("PRAGMA temp_store = FILE")
        self.change(f"PRAGMA temp_store_directory = '{folder}'")
        try:
            self.change("VACUUM")
        finally:
            self.change("PRAGMA temp_store_directory = ''")
            self.change("PRAGMA temp_store = MEMORY")
        if all(self.checkpoint("TRUNCATE") for _ in range(PURGE_TRIES)):
            return "Another program is reading the database, and holds on to its earlier pages."
        return None

    def checkpoint(self, mode: str) -> bool:
        """Whether a reader was in the way."""
        return bool(self.value(f"PRAGMA wal_checkpoint({mode})"))

    def empty_log(self) -> None:
        with suppress(Unavailable):
            self.checkpoint("TRUNCATE")

    def close(self) -> None:
        try:
            if self._keeper:  # a running server must not wait on a command that waits for readers
                self.connection.execute("PRAGMA busy_timeout = 0")
                self.empty_log()
        finally:
            self.connection.close()
            if self._keeper:
                self._keeper.close()

    def _create(self, version: int) -> None:
        if not self.version():
            with self.transaction():
                self.migrate(version)

    def _reader(self) -> sqlite3.Connection:
        uri = self.path.resolve().as_uri() + "?mode=ro"
        reader = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        version = reader.execute("PRAGMA user_version").fetchone()[0]
        sqlite.check_version(version, SCHEMA, self.path)
        return reader

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
                raise
            raise Unavailable(f"{self.path}: {error}") from error


@lru_cache(512)
def _copying(into: str, own: int, shared: int, count: int, skip_conflicts: bool) -> str:
    """With OR FAIL, SQLite keeps no journal for undoing the one statement."""
    rows = f"SELECT *{', ?' * shared} FROM (VALUES {placeholder_rows(own, count)}) WHERE true"
    return f"INSERT OR FAIL INTO {into} {rows} {SKIP_CONFLICTS if skip_conflicts else ''}"


class Draft(Sqlite):
    """A new file in a schema of the caller's choice. It has no log, since a failure discards it."""

    def __init__(self, path: Path, version: int = SCHEMA) -> None:
        self.path, self._keeper = path, None
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.execute("PRAGMA journal_mode = OFF")
        self.cache_more()
        self._create(version)
