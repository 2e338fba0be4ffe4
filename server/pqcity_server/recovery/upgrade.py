"""Brings the folder of an earlier release up to date, before any command uses it.

A store of schema 2 is altered in place, in one transaction.

For schema 1, the new store is made whole in a scratch file, and then takes the old one's place in a
single transaction. The ledger gets its name last. So after a crash at any point, the next command
either starts over on the untouched old store, or has only that last step to do.
"""

import logging
import os
import shutil
import sqlite3
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.roots import Root

from .. import config, store
from ..control import clock, erasures, ledger, marks, registry, roots
from ..control.authority import SYSTEM_CLOCKS
from ..control.clock import Clock
from ..control.events import Event, NewAcceptanceKey, encode_events
from ..control.ledger import Ledger
from ..store import FIRST_IN_PLACE, SCHEMA, Database, tables
from ..store.progress import Progress
from ..store.sqlite import Draft, Sqlite
from . import old_notices, schema1
from .folder import hand_back, require_alone, scratch_folder

log = logging.getLogger(__name__)
PLAUSIBLE_TIME = 1_767_225_600  # 2026; the first release never ran before this
MB = 1_000_000


def upgrade(folder: Path) -> None:
    """Does nothing to a folder that is up to date, or that holds no server."""
    roots.move_next_out(folder)
    if not _is_behind(folder):
        return
    final = folder / ledger.FILE
    pending = final.with_suffix(".pending")
    with ExitStack() as stack:
        stack.enter_context(files.wait_for_lock(final.with_name("upgrade.lock")))
        if not _is_behind(folder):  # another command has just done it
            return
        if not (stopped := registry.lock(folder)):
            raise PqcityError(
                f"A server of an earlier release is running in {folder}. Restart it, and it "
                "upgrades the store."
            )
        stack.enter_context(stopped)
        db = stack.enter_context(store.connect(folder, config.load(folder).database))
        if (version := db.version()) < FIRST_IN_PLACE:
            _convert(folder, db, pending)
        elif version < SCHEMA:
            require_alone(db)
            if final.exists():
                erasures.narrow(db, Ledger(folder))
            with db.transaction(alone=True):
                db.migrate()
        old_notices.carry_over(folder, db)
        if version < SCHEMA:
            log.info("upgraded the store. Run `pqcity server grafana` again if you use it.")
        shutil.rmtree(store.sqlite_path(folder).parent / ".upgrading", ignore_errors=True)
        if pending.exists() and not final.exists():
            pending.rename(final)
            files.sync(final.parent)
        if version < SCHEMA and final.exists():  # so that stored levels get their kind of mean
            marks.lay_over(db, Ledger(folder), config.load(folder))
        hand_back(folder)


def _is_behind(folder: Path) -> bool:
    if not roots.lineage_path(folder).exists():
        return False
    if not (folder / ledger.FILE).exists():
        return bool(config.load(folder).database) or store.sqlite_path(folder).exists()
    with suppress(PqcityError):  # a command that needs the database will say what is wrong with it
        url = config.load(folder).database
        with store.connect(folder, url, read_only=True) as db:
            is_left = db.version() == SCHEMA and (folder / old_notices.FILE).exists()
            return FIRST_IN_PLACE <= db.version() < SCHEMA or is_left
    return False


def start_clock(folder: Path, old: Database) -> Clock:
    """From the last receipt, so that the time since then must be confirmed like any stop's."""
    last = schema1.last_receipt(old)
    date = min(time.time(), last or time.time())
    clock.create(folder, date, confirmed=last is not None and date > PLAUSIBLE_TIME)
    return Clock(folder, SYSTEM_CLOCKS)


def certifying_roots(folder: Path) -> list[Root]:
    """The current root and, if a roll-over was cut short, the one before it."""
    chain = roots.load_chain(folder)
    unfinished = len(chain) > 1 and roots.secret_path(folder, chain[-2].key.fingerprint).exists()
    return chain[-1 - unfinished :]


def _convert(folder: Path, db: Database, pending: Path) -> None:
    require_alone(db)
    with scratch_folder(folder, ".upgrading") as scratch:
        _check_space(db, scratch)
        with Draft(scratch / "new.db", FIRST_IN_PLACE) as new:
            with db.snapshot(), new.transaction():
                db.lift_timeout()
                counted = start_clock(folder, db)
                events: list[Event] = [
                    NewAcceptanceKey(time.time(), os.urandom(32), 0),
                    *schema1.keys(db, counted),
                    *schema1.fleet(db, certifying_roots(folder)),
                ]
                reached = schema1.convert(db, new, Ledger(folder, events), counted)
            Progress(folder).replace(reached)
            files.write(pending, encode_events(events))
            log.info("upgrading the store: putting the new one in its place")
            _replace(db, new, reached.horizon)


def _replace(db: Database, new: Draft, horizon: int) -> None:
    if isinstance(db, Sqlite):  # into the same file, which a running Grafana may hold open
        try:
            new.connection.backup(db.connection)
        except sqlite3.Error as error:
            raise PqcityError(
                f"The store could not be upgraded ({error}), and is as it was."
            ) from None
        db.checkpoint("TRUNCATE")
        return
    with db.transaction(alone=True):
        require_alone(db)
        db.replace_schema(tables.schema(1))
        tables.replace(db, tables.read(new))
        db.skip_ids("batch", horizon)
    db.analyze(tables.schema())


def _check_space(db: Database, scratch: Path) -> None:
    """On SQLite the new store is on disk twice for a moment: as the draft, and in the log."""
    size = max(db.size() - schema1.saved_bytes(db), db.size() // 8)
    needed = size * (2.2 if isinstance(db, Sqlite) else 1.1) + MB
    if (free := shutil.disk_usage(scratch).free) < needed:
        raise PqcityError(
            f"Upgrading the store needs about {needed / MB:,.0f} MB free in {scratch.parent}, "
            f"which has {free / MB:,.0f}. Nothing was changed. Make room, and run this again."
        )
