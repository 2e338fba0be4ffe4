"""The store's database: SQLite by default, PostgreSQL by configuration."""

from pathlib import Path

from pqcity_core.errors import PqcityError

from .base import Database, Row, Unavailable, marks

__all__ = ["Database", "Row", "Unavailable", "connect", "marks", "sqlite_path"]


def sqlite_path(folder: Path) -> Path:
    return folder / "data" / "telemetry.db"


def connect(folder: Path, url: str | None, *, read_only: bool = False) -> Database:
    """One connection, for one thread at a time. One that may write migrates the schema first."""
    if not url:
        from .sqlite import Sqlite

        return Sqlite(sqlite_path(folder), read_only)
    try:
        from .postgres import Postgres
    except ImportError:
        raise PqcityError("PostgreSQL needs pqcity's extra: pip install '.[postgres]'") from None
    return Postgres(url, read_only)
