"""The store on PostgreSQL. A lost connection is made again by the next call."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg import RawCursor, conninfo, errors
from psycopg.abc import Buffer
from psycopg.adapt import Loader

from pqcity_core.disk.sqlite import check_version
from pqcity_core.errors import PqcityError

from .database import (
    POSTGRES,
    ROWS_A_FETCH,
    SCHEMA,
    SKIP_CONFLICTS,
    Database,
    Row,
    Unavailable,
    rows_of,
)

_WRITE_LOCK = 0x70716369  # any number that all workers agree on
# A host that vanishes is given up in about 20 s. The URL may say otherwise.
_LINK: dict[str, str | int | None] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "tcp_user_timeout": 20_000,
    "application_name": "pqcity",
}
# One transaction sees one state of the store, as on SQLite.
_READER = """SET default_transaction_read_only = on;
    SET default_transaction_isolation = 'repeatable read'"""
# The row locks count on "read committed", and a worker that vanishes must not keep them.
_WRITER = """SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '30s'"""
COPY_ROWS = 64  # for fewer, the round trips of COPY cost more than it saves
PURGE_SECONDS = 30  # the longest wait for transactions that could still see erased rows
_HOLD_READINGS = """reading, record, shape, batch, channel, series_info, hourly, forward, trouble,
    hourly_figure, expired_sum, mark"""
_PASSING = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.ReadOnlySqlTransaction,
)


class Postgres(Database):
    dialect, for_update = POSTGRES, "FOR UPDATE"

    def __init__(self, url: str, read_only: bool) -> None:
        self._link, self._read_only, self._in_transaction = _link(url), read_only, False
        self._connection: psycopg.Connection[Row] | None = None
        self._failure, self._next_try = "", -math.inf
        if not read_only:
            try:
                self._create()
            except BaseException:
                self.close()
                raise

    def run(self, sql: str, values: Sequence[object]) -> tuple[list[Row], int]:
        with self._connected() as connection:
            cursor = connection.execute(_numbered(sql) if values else sql, values)
            return cursor.fetchall() if cursor.rownumber is not None else [], cursor.rowcount

    def copy(
        self,
        into: str,
        width: int,
        values: Sequence[object],
        shared: Row = (),
        *,
        skip_conflicts: bool = False,
    ) -> int:
        """COPY cannot skip a row, so where that is asked for it fills a temporary table."""
        if len(values) < COPY_ROWS * (width - len(shared)) or not self._in_transaction:
            return super().copy(into, width, values, shared, skip_conflicts=skip_conflicts)
        rows = rows_of(values, width, shared)
        if not skip_conflicts:
            return self._copy(into, rows)
        table, _, columns = into.partition(" ")
        staged = f"pg_temp.staged_{table}"
        self.change(
            f"CREATE TEMP TABLE IF NOT EXISTS {staged} ON COMMIT DELETE ROWS"
            f" AS SELECT * FROM {table} WITH NO DATA"
        )
        self._copy(f"{staged} {columns}", rows)
        moved = f"WITH moved AS (DELETE FROM {staged} RETURNING {columns.strip('()') or '*'})"
        return self.change(f"{moved} INSERT INTO {into} SELECT * FROM moved {SKIP_CONFLICTS}")

    def _copy(self, into: str, rows: Sequence[Row]) -> int:
        with self._connected() as connection:
            with connection.cursor().copy(f"COPY {into} FROM STDIN") as stream:
                for row in rows:
                    stream.write_row(row)
            return len(rows)

    @contextmanager
    def transaction(self, *, alone: bool = False) -> Iterator[None]:
        with self._transaction():
            self.rows(f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({_WRITE_LOCK})")
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._transaction():
            self.change("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield

    def chunks(self, query: str) -> Iterator[list[Row]]:
        self.change(f"DECLARE chunks NO SCROLL CURSOR FOR {query}")
        yield from iter(lambda: self.rows(f"FETCH {ROWS_A_FETCH} FROM chunks"), [])
        self.change("CLOSE chunks")

    def version(self) -> int:
        if not self.value("SELECT to_regclass('migration')"):
            return 0
        version = int(self.value("SELECT coalesce(max(version), 0) FROM migration"))
        check_version(version, SCHEMA, "The PostgreSQL database")
        return version

    def reserve_ids(self, table: str, count: int) -> Sequence[int]:
        query = f"SELECT nextval('{table}_id_seq') FROM generate_series(1, CAST(? AS INTEGER))"
        return sorted(id for (id,) in self.rows(query, count))

    def skip_ids(self, table: str, through: int) -> None:
        sequence = f"{table}_id_seq"
        used = f"(SELECT last_value - CAST(NOT is_called AS INTEGER) FROM {sequence})"
        highest = f"greatest(CAST(? AS BIGINT), {used}, (SELECT max(id) FROM {table}))"
        self.rows(f"SELECT setval('{sequence}', {highest} + 1, false)", through)

    def lift_timeout(self) -> None:
        self.change("SET LOCAL idle_in_transaction_session_timeout = 0")

    def size(self) -> int:
        return int(self.value("SELECT pg_database_size(current_database())"))

    def purge(self) -> str | None:
        others = (
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type ="
            " 'client backend' AND xact_start < to_timestamp(?) AND pid != pg_backend_pid()"
        )
        erased = self.value(f"SELECT {POSTGRES.now}")
        for _ in range(PURGE_SECONDS):
            if not self.row(others, erased):
                self.change(f"VACUUM (FULL, ANALYZE) {_HOLD_READINGS}")
                return None
            time.sleep(1)
        return "Another program is reading the database, and holds on to its earlier rows."

    def analyze(self, tables: Iterable[str]) -> None:
        self.change(f"ANALYZE {', '.join(tables)}")

    def has_other_workers(self) -> bool:
        return bool(
            self.row(
                "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND"
                " application_name = current_setting('application_name')"
                " AND pid != pg_backend_pid()"
            )
        )

    def migrate(self, to: int = SCHEMA) -> None:
        self._apply(self.version(), to, self._readers())

    def replace_schema(self, old_tables: Iterable[str]) -> None:
        readers = self._readers()
        self.change("CREATE SCHEMA pqcity_replaced")
        for table in old_tables:
            self.change(f"ALTER TABLE {table} SET SCHEMA pqcity_replaced")
        self._apply(0, SCHEMA, readers)
        self.change("DROP SCHEMA pqcity_replaced CASCADE")

    def _readers(self) -> list[str]:
        """The roles that can read the tables, as Grafana's can."""
        rows = self.rows(
            "SELECT DISTINCT CASE grantee WHEN 'PUBLIC' THEN grantee ELSE quote_ident(grantee) END"
            " FROM information_schema.table_privileges WHERE table_schema = current_schema()"
            " AND table_name = 'reading' AND privilege_type = 'SELECT'"
        )
        return [role for (role,) in rows]

    def _apply(self, start: int, end: int, readers: list[str]) -> None:
        """The `readers` can read each table and view that these versions of the schema define."""
        for statement in POSTGRES.steps(start, end):
            self.change(statement)
            if created := re.search(r"^CREATE (?:TABLE|OR REPLACE VIEW) (\w+)", statement, re.M):
                for role in readers:
                    self.change(f"GRANT SELECT ON {created[1]} TO {role}")
        versions = [(number,) for number in range(1, end + 1)]  # the first release counts them
        self.insert("migration", versions, "ON CONFLICT DO NOTHING")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            self._in_transaction = True
            try:
                yield
                if connection.closed:  # psycopg would leave the block as if it had committed
                    raise Unavailable("PostgreSQL: the connection was lost")
            finally:
                self._in_transaction = False

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        """Never reconnects inside a transaction, whose later half would then commit alone."""
        try:
            if not self._connection or (self._connection.closed and not self._in_transaction):
                self._connection = self._connect()
            yield self._connection
        except _PASSING as error:
            if isinstance(error, errors.ReadOnlySqlTransaction):
                self.close()  # a standby; the next connection may find the primary
            raise Unavailable(f"PostgreSQL: {_first_line(error)}") from None
        except errors.InsufficientPrivilege as error:
            raise PqcityError(
                f"PostgreSQL: {_first_line(error)}. The role in `database` must own the database."
            ) from None
        except (errors.UndefinedTable, errors.DuplicateTable) as error:
            raise PqcityError(
                f"PostgreSQL: {_first_line(error)}. `database` must name one that is pqcity's own."
            ) from None

    def _connect(self) -> psycopg.Connection[Row]:
        """After a failure it rests as long as the try took, so frames are refused, not held up."""
        if (began := time.monotonic()) < self._next_try:
            raise Unavailable(self._failure)
        try:
            connection = psycopg.connect(self._link, autocommit=True, cursor_factory=RawCursor)
        except psycopg.OperationalError as error:
            self._next_try = 2 * time.monotonic() - began
            self._failure = (
                f"Cannot connect to PostgreSQL ({_first_line(error).rpartition('FATAL: ')[2]}). "
                "Check that it is running, and that `database` is right."
            )
            raise Unavailable(self._failure) from None
        connection.adapters.register_loader("numeric", _Number)
        connection.execute(f"SET lock_timeout = '5s'; {_READER if self._read_only else _WRITER}")
        connection.execute("SET jit = off")  # statements are short, and compiling one is not
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")  # a receipt promises the disk
        return connection

    def _create(self) -> None:
        if (encoding := self.value("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise PqcityError(
                f"The database's encoding, {encoding}, cannot hold every reading. "
                "Make one with `createdb -E UTF8 -T template0`."
            )
        if not self.version():
            with self.transaction(alone=True):
                self.change("CREATE TABLE IF NOT EXISTS migration (version INTEGER PRIMARY KEY)")
                if not self.version():
                    self.migrate()


class _Number(Loader):
    """Sums and averages come back as SQLite gives them, not as `Decimal`."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def _link(url: str) -> str:
    """A bare @ or / in a password puts the rest of it in another field, which errors would show."""
    with suppress(psycopg.ProgrammingError):
        given = conninfo.conninfo_to_dict(url)
        if not any("@" in str(given.get(field)) for field in ("host", "port", "dbname")):
            link = _LINK | given | {"client_encoding": "UTF8"}
            return conninfo.make_conninfo("", **link)
    raise PqcityError(
        "`database` is not a valid PostgreSQL URL. "
        "In a password, write % as %25, @ as %40 and / as %2F."
    )


def _numbered(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join([f"${number}{text}" for number, text in enumerate(rest, 1)])


def _first_line(error: psycopg.Error) -> str:
    return " ".join(str(error).partition("\n")[0].split())
