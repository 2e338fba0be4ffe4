"""`server restore`.

The new store is first made whole, as a SQLite file in a scratch folder. Only then does anything in
the server's folder change, and a restore that is cut short from there on can be run again.
"""

import logging
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pqcity_core.disk import files, sqlite
from pqcity_core.errors import PqcityError

from .. import config, db, registry
from ..db import Database
from ..db.sqlite import MIGRATIONS, Sqlite
from ..keys import roots
from . import archive, fleet, lineage, tables
from .archive import Manifest
from .folder import ASIDE, check_url, hand_back, new_aside, set_aside, stopped, sync, with_database

log = logging.getLogger(__name__)
SQLITE = "sqlite"  # in place of a URL
LINGER_SECONDS = 2  # PostgreSQL lists a connection for a moment after it closes


class Restored(NamedTuple):
    taken: float
    aside: Path | None
    standing: int  # nodes that may send


def restore(folder: Path, path: Path, database: str | None = None) -> Restored:
    """The folder's own `server.toml` stays. It says where the store goes, unless told."""
    with path.open("rb") as file, ExitStack() as stack:
        manifest, content = archive.read(file)
        data = db.sqlite_path(folder).parent
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(stopped(folder))
        data.mkdir(exist_ok=True)
        data.chmod(0o755)
        scratch = data / ".restoring"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, scratch)
        url = _stage_settings(folder, scratch, manifest, database)
        keys = lineage.stage(folder, scratch, manifest, path)
        target = stack.enter_context(db.connect(folder, url)) if url else None
        if target:
            _require_ours(target, keys, named=bool(database) or (folder / config.FILE).exists())
        with _load(scratch, manifest, content, path) as staged:
            with staged.transaction():
                roots.certify(staged, keys, since=manifest.lineage.chain[-1])
                whole = _carry_over(folder, target, staged, keys)
                _start_over(staged)
            standing = staged.value("SELECT count(*) FROM node WHERE revoked IS NULL")
            lineage.install(folder, scratch, manifest)
            aside = _swap_postgres(folder, staged, target) if target else None
            staged.value("PRAGMA wal_checkpoint(TRUNCATE)")
        if not target:
            aside = _swap_sqlite(folder, scratch)
        files.write(folder / config.FILE, (scratch / config.FILE).read_bytes())
        if target:
            aside = set_aside(folder) or aside
        hand_back(folder)
    if not whole:
        log.warning(
            "Revocations made after the backup could not all be read. Check `pqcity server nodes` "
            "and revoke again before you start the server. Nodes enrolled or replaced since then "
            "may need `invite` and `node enroll --again`."
        )
    return Restored(manifest.time, aside, standing)


def _stage_settings(
    folder: Path, scratch: Path, manifest: Manifest, database: str | None
) -> str | None:
    """Returns the URL of the database to restore into."""
    own = folder / config.FILE
    if own.exists():
        config.load(folder)
    toml = own.read_bytes() if own.exists() else manifest.files.get(config.FILE, b"")
    files.write(scratch / config.FILE, toml)
    url = config.load(scratch).database
    if database:
        url = None if database == SQLITE else database
        if url:
            check_url(url)
        files.write(scratch / config.FILE, with_database(toml, url))
    return url


def _require_ours(target: Database, keys: roots.Roots, *, named: bool) -> None:
    held = {id for (id,) in target.rows("SELECT id FROM server_key WHERE kind = 'root'")}
    if held and not held & keys.ids:
        raise PqcityError("That database holds another server's store. Give another --database.")
    if held and not named:  # or a rehearsal in a spare folder would overwrite the real store
        raise PqcityError(
            "The backup names a PostgreSQL database that holds a store. To replace it, give its "
            "URL as --database; for a rehearsal, give --database sqlite."
        )
    others = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
        " AND application_name = current_setting('application_name') AND pid != pg_backend_pid()"
    )
    deadline = time.monotonic() + LINGER_SECONDS
    while target.row(others):
        if time.monotonic() > deadline:
            raise PqcityError("The database is in use. Stop the server on every host first.")
        time.sleep(0.05)


def _load(scratch: Path, manifest: Manifest, content: Iterator[tables.Chunk], path: Path) -> Sqlite:
    """In the schema of the release that wrote the backup, and then migrated."""
    file = db.sqlite_path(scratch)
    file.parent.mkdir()
    try:
        with _Draft(file, manifest.schema) as draft, draft.transaction():
            tables.replace(draft, content, manifest.schema)
    except (KeyError, ValueError, OverflowError, sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise archive.damaged(path) from None
    file.chmod(0o644)
    return Sqlite(file, read_only=False)


class _Draft(Sqlite):
    """With no log, since a failure discards it, and stopped at a schema of the caller's choice."""

    def __init__(self, path: Path, version: int) -> None:
        self.path, self._keeper = path, None
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.execute("PRAGMA journal_mode = OFF")
        self.connection.execute("PRAGMA cache_size = -32000")
        sqlite.migrate(self.connection, MIGRATIONS[:version], path)


def _carry_over(folder: Path, target: Database | None, new: Database, keys: roots.Roots) -> bool:
    """Reads each store that is being replaced. True if a fleet could be read whole."""
    path, whole = db.sqlite_path(folder), False
    url = config.load(folder).database if (folder / config.FILE).exists() else None
    with ExitStack() as stack:
        olds = [target] if target else []
        with suppress(*fleet.UNREADABLE):
            olds.append(stack.enter_context(db.connect(folder, url, read_only=True)))
        for old in olds:
            whole |= fleet.carry_over(old, new, keys.current)
    if not whole and (asides := sorted(path.parent.glob(f"{ASIDE}*/{path.name}"))):
        # All that an interrupted restore leaves. It may as well be old, so the warning stands.
        with suppress(*fleet.UNREADABLE), Sqlite(asides[-1], read_only=True) as old:
            fleet.carry_over(old, new, keys.current)
    return whole


def _start_over(new: Database) -> None:
    now = time.time()
    new.change(
        "UPDATE server_key SET retired = coalesce(retired, ?), erased = coalesce(erased, ?)"
        " WHERE kind = 'kem'",
        *(now, now),
    )
    new.change("DELETE FROM channel")
    new.change("DELETE FROM invite WHERE used_by IS NULL")  # it may have been spent since
    new.change(
        "UPDATE node SET run = NULL"
    )  # or a node that restarted since would pass for a clone
    new.set("restored", str(now))
    registry.new_store(new)
    registry.touch(new)


def _swap_sqlite(folder: Path, scratch: Path) -> Path | None:
    sync(db.sqlite_path(scratch))
    aside = set_aside(folder)
    db.sqlite_path(scratch).replace(db.sqlite_path(folder))
    sync(db.sqlite_path(folder).parent)
    db.connect(folder, None).close()  # leaves the files that a read-only Grafana needs
    return aside


def _swap_postgres(folder: Path, staged: Database, target: Database) -> Path | None:
    """The old rows go to a SQLite file. The tables stay, and with them Grafana's rights."""
    aside = None
    with target.transaction():
        tables.be_patient(target)
        target.change(f"LOCK TABLE {', '.join(tables.schema())} IN EXCLUSIVE MODE")
        if target.setting("store"):
            aside = new_aside(folder)
            with _Draft(aside, tables.VERSION) as copy, copy.transaction():
                tables.replace(copy, tables.read(target))
            sync(aside.parent)
            sync(aside.parent.parent)
        tables.replace(target, tables.read(staged))
    target.change(f"ANALYZE {', '.join(tables.schema())}")
    return aside
