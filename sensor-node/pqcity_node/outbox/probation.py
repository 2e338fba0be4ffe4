"""A version on probation never migrates the outbox, since the one before could not open it again.

If its format is later, it works on a migrated copy. Whichever version starts next settles that
copy: one that can open it takes it as the outbox, and an earlier one takes back its rows. So a
migration may add tables, indexes and optional columns, but must not change what the old ones mean.

A power cut at any step leaves a state from which the next start does the same again.
"""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from pathlib import Path

from pqcity_core.disk import files, sqlite

log = logging.getLogger(__name__)
SUFFIXES = ("", "-wal", "-shm")  # of the files that make up an SQLite database
# Rows of the outbox that stay whatever became of them in the copy: its batches, and the note of the
# server's store that receipted them. A batch that is sent again is still stored once.
_STAYS = {"batch": "true", "note": "name = 'store'"}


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
    try:
        if _format(copy) <= len(migrations):
            _move(copy, outbox)
        else:
            _take_back(copy, outbox, migrations)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise
        _set_aside(copy, outbox, error)
    return outbox


def _take_back(copy: Path, outbox: Path, migrations: Sequence[str]) -> None:
    with closing(sqlite.connect(outbox)) as db:
        sqlite.migrate(db, migrations, outbox)
        db.execute("ATTACH ? AS later", (str(copy),))
        tables = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name NOT LIKE ?"
        with sqlite.transaction(db):
            for (table,) in db.execute(tables, ("sqlite_%",)).fetchall():
                listed = db.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))
                columns = ", ".join(f"[{name}]" for (name,) in listed)
                db.execute(f"DELETE FROM main.[{table}] WHERE NOT {_STAYS.get(table, 'false')}")
                db.execute(
                    f"INSERT INTO main.[{table}] ({columns}) SELECT {columns} FROM later.[{table}]"
                    " WHERE true ON CONFLICT DO NOTHING"
                )
            # A sequence that the copy has used, and dropped since, must not name another batch.
            db.execute("DELETE FROM main.sqlite_sequence")
            db.execute("INSERT INTO main.sqlite_sequence SELECT * FROM later.sqlite_sequence")
    _delete(copy)


def _set_aside(copy: Path, outbox: Path, error: Exception) -> None:
    names = (copy.with_name(f"damaged-{n}.db") for n in count(1))
    aside = next(path for path in names if not path.exists())
    log.error("The outbox of a probation cannot be read (%s). It is kept as %s.", error, aside)
    with closing(sqlite.connect(outbox)) as db:  # at least one; their number cannot be read
        db.execute(
            "INSERT INTO note VALUES ('lost', 1) ON CONFLICT DO UPDATE SET value = value + 1"
        )
    for suffix in SUFFIXES:
        if (part := Path(f"{copy}{suffix}")).exists():
            part.rename(f"{aside}{suffix}")
    files.sync(copy.parent)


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
