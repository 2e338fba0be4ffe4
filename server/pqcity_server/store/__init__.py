"""The database, SQLite by default or PostgreSQL: its schema, and all that is written to it."""

from contextlib import ExitStack
from pathlib import Path

from pqcity_core.errors import PqcityError

from .. import config
from .database import FIRST_IN_PLACE, IDS_A_BATCH, SCHEMA, Database, Row, Unavailable, placeholders

__all__ = [
    "FIRST_IN_PLACE",
    "IDS_A_BATCH",
    "SCHEMA",
    "Database",
    "Row",
    "Unavailable",
    "connect",
    "open_store",
    "placeholders",
    "sqlite_path",
]


def sqlite_path(folder: Path) -> Path:
    return folder / "data" / "telemetry.db"


def connect(folder: Path, url: str | None, *, read_only: bool = False) -> Database:
    """One connection, for one thread at a time. One that may write gives a blank database its
    schema. A database of an earlier schema is left as it is."""
    if not url:
        from .sqlite import Sqlite

        return Sqlite(sqlite_path(folder), read_only)
    try:
        from .postgres import Postgres
    except ImportError:
        raise PqcityError("PostgreSQL needs pqcity's extra: pip install '.[postgres]'") from None
    return Postgres(url, read_only)


def open_store(folder: Path, *, read_only: bool = False) -> Database:
    """The database of the server in `folder`, which must exist."""
    url = config.load(folder).database
    if not url and not sqlite_path(folder).exists():
        raise PqcityError(f"{sqlite_path(folder)} is missing. Use `pqcity server restore`.")
    with ExitStack() as stack:
        db = stack.enter_context(connect(folder, url, read_only=read_only))
        if not db.setting("store"):
            raise PqcityError(
                "The database holds no store. Mend `database` in server.toml, or fill it with "
                "`pqcity server restore` or `migrate`."
            )
        if (version := db.version()) < FIRST_IN_PLACE:
            raise PqcityError(
                "The database is from before this server was upgraded. Put the later one back, or "
                "restore a backup. If you vouch for this one, move keys/ledger.jsonl away."
            )
        if version < SCHEMA:
            raise PqcityError(
                "The store is of an earlier release. Restart the server to upgrade it."
            )
        stack.pop_all()
    return db
