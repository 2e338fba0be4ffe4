"""A version on probation never migrates the outbox, since the one before could not open it again.

If its format is later, it works on a migrated copy. Whichever version starts next settles that
copy: one that can open it takes it as the outbox, and an earlier one takes back its rows. So a
migration may add tables, indexes and optional columns, but must not change what the old ones mean.

A power cut at any step leaves a state from which the next start does the same again.
"""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from pqcity_core.disk import files, sqlite
from pqcity_core.errors import PqcityError

log = logging.getLogger(__name__)
SUFFIXES = ("", "-wal", "-shm")  # of the files that make up an SQLite database
# Rows of the outbox that stay whatever became of them in the copy: its batches, and the note of the
# server's store that receipted them. A batch that is sent again is still stored once.
_STAYS = {"batch": "true", "note": "name = 'store'"}
# Damage, or tables that are not as this version knows them.
_LASTING = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)


def copy_of(outbox: Path) -> Path:
    return outbox.with_name(f"{outbox.name}.probation")


def choose_file(outbox: Path, migrations: Sequence[str], on_probation: bool) -> Path:
    """The file for this run."""
    copy, draft = copy_of(outbox), outbox.with_name(f"{outbox.name}.draft")
    if draft.exists():
        _delete(draft)
    if on_probation and not copy.exists() and _format(outbox) < len(migrations):
        with closing(sqlite.connect(outbox)) as old, closing(sqlite.connect(draft)) as new:
            new.execute("PRAGMA journal_mode = OFF")  # or the copy would be written twice
            old.backup(new)
            sqlite.migrate(new, migrations, draft)
        _move(draft, copy)
    if not copy.exists():
        return outbox
    if on_probation:
        return copy
    _settle(copy, outbox, migrations)
    return outbox


def _settle(copy: Path, outbox: Path, migrations: Sequence[str]) -> None:
    """Raises for a fault that may pass, such as a lock or a full disk, and changes nothing."""
    try:
        if _format(copy) <= len(migrations):
            _move(copy, outbox)
        else:
            _take_back(copy, outbox, migrations)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise PqcityError(
                f"The disk is too full to take back the readings in {copy}. Make room, and do not "
                "delete that file."
            ) from None
        if error.sqlite_errorcode & 0xFF not in _LASTING:
            raise
        if not _is_whole(outbox):
            _set_aside(outbox, error)
            return _settle(copy, outbox, migrations)
        with closing(sqlite.connect(outbox)) as db:
            sqlite.migrate(db, migrations, outbox)
            db.execute(  # at least one; their number cannot be read
                "INSERT INTO note VALUES ('lost', 1) ON CONFLICT DO UPDATE SET value = value + 1"
            )
        _set_aside(copy, error)
    return None


def _take_back(copy: Path, outbox: Path, migrations: Sequence[str]) -> None:
    with closing(sqlite.connect(outbox)) as db:
        sqlite.migrate(db, migrations, outbox)
        db.execute("ATTACH ? AS later", (str(copy),))
        tables = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name NOT LIKE ?"
        with sqlite.transaction(db):
            for (table,) in db.execute(tables, ("sqlite_%",)).fetchall():
                _copy_changes(db, table)
            # A sequence that the copy has used, and dropped since, must not name another batch.
            db.execute("DELETE FROM main.sqlite_sequence")
            db.execute("INSERT INTO main.sqlite_sequence SELECT * FROM later.sqlite_sequence")
    _delete(copy)


def _copy_changes(db: sqlite3.Connection, table: str) -> None:
    """Writes only the rows that differ, since the disk may have no room for a whole table."""
    listed = db.execute("SELECT name, pk FROM pragma_table_info(?, 'main')", (table,)).fetchall()
    names = [f"[{name}]" for name, _ in listed]
    if not any(is_key for _, is_key in listed):
        names.append("rowid")
    columns = ", ".join(names)
    is_same = " AND ".join(f"theirs.{name} IS ours.{name}" for name in names)
    db.execute(
        f"DELETE FROM main.[{table}] AS ours WHERE NOT {_STAYS.get(table, 'false')}"
        f" AND NOT EXISTS (SELECT 1 FROM later.[{table}] AS theirs WHERE {is_same})"
    )
    db.execute(
        f"INSERT INTO main.[{table}] ({columns}) SELECT {columns} FROM later.[{table}]"
        " WHERE true ON CONFLICT DO NOTHING"
    )


def rename_damaged(path: Path) -> Path:
    """Returns its new name."""
    names = (path.with_name(f"damaged-{n}.db") for n in count(1))
    aside = next(name for name in names if not name.exists())
    for suffix in SUFFIXES:
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    files.sync(path.parent)
    return aside


def _set_aside(path: Path, error: Exception) -> None:
    log.error("%s cannot be used (%s), and is set aside as %s.", path, error, rename_damaged(path))


def _is_whole(path: Path) -> bool:
    try:
        with closing(sqlite.connect(path)) as db:
            return bool(db.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in _LASTING:
            raise
        return False


def _format(path: Path) -> int:
    with closing(sqlite.connect(path)) as db:
        return sqlite.version(db)


def _move(source: Path, target: Path) -> None:
    """Each is one file first, since SQLite would apply the target's WAL to the source's pages."""
    with closing(sqlite.connect(source)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    files.sync(source)
    _delete(target, SUFFIXES[1:])
    source.replace(target)
    _delete(source)


def _delete(path: Path, suffixes: Sequence[str] = SUFFIXES) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    files.sync(path.parent)
