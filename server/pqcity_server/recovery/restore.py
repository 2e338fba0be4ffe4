"""`server restore`.

The new store and keys are first made whole, in a scratch folder. Only then does anything in the
server's folder change, and a restore that is cut short from there on can be run again.
"""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .. import config, store
from ..control import clock, erasures, ledger, marks, roots
from ..control.authority import SYSTEM_CLOCKS, Authority
from ..control.clock import Clock, SystemClocks
from ..control.events import Event, NewAcceptanceKey, NewStore, decode_events, encode_events
from ..control.ledger import Ledger
from ..store import FIRST_IN_PLACE, Database, progress, tables
from ..store.progress import Progress, Reached
from ..store.sqlite import Draft, Sqlite
from . import accounts, archive, lineage, merge, schema1, settings
from .archive import Manifest
from .folder import (
    hand_back,
    new_aside,
    require_alone,
    roots_in,
    scratch_folder,
    set_aside,
    stopped,
)
from .upgrade import start_clock

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    taken: float
    aside: Path | None
    active: int  # nodes that may send
    knows_revocations: bool  # those made after the backup
    users_from_backup: list[str]  # accounts that may have been removed since


def restore(
    folder: Path,
    path: Path,
    database: str | None = None,
    *,
    after_theft: bool = False,
    system: SystemClocks = SYSTEM_CLOCKS,
) -> Restored:
    """The folder's own `server.toml` stays. It says where the store goes, unless told."""
    with path.open("rb") as file:
        manifest, content = archive.read(file)
        restored = restore_from(
            folder, path, manifest, content, database, after_theft=after_theft, system=system
        )
    if not restored.knows_revocations:
        log.warning(
            "Revocations made after the backup could not all be read. Check `pqcity server nodes` "
            "and revoke again before you start the server. Nodes enrolled or replaced since then "
            "may need `invite` and `node enroll --again`."
        )
        log.warning(
            "Later erasures and marks may be missing too, so their readings are on show until a "
            "node hands its copy of the ledger back. Repeat `pqcity server erase` and `mark` "
            "before you start the server."
        )
    if restored.users_from_backup:
        log.warning(
            "These users are back as the backup had them, even if they were removed since: %s. "
            "Before you start the server, take out any such with `pqcity server user remove`.",
            ", ".join(restored.users_from_backup),
        )
    if manifest.holds_next_root():
        log.warning("%s", archive.HOLDS_NEXT_ROOT)
    return restored


def restore_from(
    folder: Path,
    path: Path,
    manifest: Manifest,
    content: Iterator[tables.Chunk],
    database: str | None = None,
    *,
    after_theft: bool = False,
    system: SystemClocks = SYSTEM_CLOCKS,
) -> Restored:
    """What has been read of the backup at `path`."""
    with ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(stopped(folder))
        scratch = stack.enter_context(scratch_folder(folder, ".restoring"))
        url = settings.stage(folder, scratch, manifest, database)
        keys = lineage.stage(folder, scratch, manifest, path)
        target = stack.enter_context(store.connect(folder, url)) if url else None
        if target:
            _require_ours(target, keys, named=bool(database) or config.holds_server(folder))
        own = merge.own_events(folder)
        users = accounts.stage(folder, scratch, manifest, after_theft=after_theft)
        with _load(scratch, manifest, content, path) as loaded:
            _stage_keys(folder, scratch, manifest, loaded, own or [], after_theft=after_theft)
        with Sqlite(store.sqlite_path(scratch), read_only=False) as staged:
            authority = Authority(scratch, system)
            if own is None:
                authority.ledger.add(*merge.revocations(folder, target, authority.ledger))
            if own is None and not after_theft:
                authority.ledger.add(*merge.signed_marks_and_erasures(folder, target, scratch))
            erasures.narrow(staged, authority.ledger)
            erasures.carry_out(staged, authority.ledger)
            authority.ledger.wipe_notes()
            marks.lay_over(staged, authority.ledger, authority.config)
            with staged.transaction():
                authority.ledger.add(*merge.start_over(authority.ledger))
                staged.change("DELETE FROM channel")
                authority.take_new_store(staged)
                if after_theft:  # or nodes would hand the thief's erasures back
                    authority.take_new_acceptance_key(staged)
            Progress(folder).forget_times()
            lineage.install(folder, scratch, manifest)
            accounts.install(folder, scratch)
            used = authority.ledger.store_of(None).last_batch
            aside = _swap_postgres(folder, staged, target, used) if target else None
            staged.checkpoint("TRUNCATE")
        if not target:
            aside = _swap_sqlite(folder, scratch)
        settings.install(folder, scratch)
        if target:
            aside = set_aside(folder) or aside
        hand_back(folder)
    return Restored(manifest.time, aside, len(authority.ledger.active), own is not None, users)


def _require_ours(target: Database, keys: roots.Roots, *, named: bool) -> None:
    held = roots_in(target)
    if held and not held & keys.ids:
        raise PqcityError("That database holds another server's store. Give another --database.")
    if held and not named:  # or a restore into a spare folder would overwrite the real store
        raise PqcityError(
            "The backup names a PostgreSQL database that holds a store. To replace it, give its "
            "URL as --database; for a rehearsal, give --rehearse."
        )
    require_alone(target)


def _load(scratch: Path, manifest: Manifest, content: Iterator[tables.Chunk], path: Path) -> Draft:
    """In today's schema, unless the backup is of schema 1."""
    (file := store.sqlite_path(scratch)).parent.mkdir()
    with ExitStack() as stack:
        name = file if manifest.schema >= FIRST_IN_PLACE else scratch / "earlier.db"
        draft = stack.enter_context(Draft(name, manifest.schema))
        try:
            with draft.transaction():
                tables.replace(draft, content)
                if manifest.schema >= FIRST_IN_PLACE:
                    draft.migrate()
        except (
            KeyError,
            ValueError,
            OverflowError,
            sqlite3.IntegrityError,
            sqlite3.ProgrammingError,
        ):
            raise archive.damaged(path) from None
        stack.pop_all()
    return draft


def _stage_keys(
    folder: Path,
    scratch: Path,
    manifest: Manifest,
    loaded: Draft,
    own: list[Event],
    *,
    after_theft: bool,
) -> None:
    """Writes the ledger, the clock and the progress under `scratch`. A store of schema 1 is
    converted, which needs them."""
    used = 0  # batch ids that the folder has handed out
    with suppress(PqcityError, OSError):
        used = max(Progress(folder).read()[:2])
    counted = manifest.files.get(clock.FILE)
    with suppress(PqcityError, OSError):
        if not after_theft and any(isinstance(event, NewStore) for event in own):
            Clock(folder, SYSTEM_CLOCKS)
            counted = (folder / clock.FILE).read_bytes()
    if counted:
        files.write(scratch / clock.FILE, counted)
    if manifest.schema >= FIRST_IN_PLACE:
        backups = decode_events(manifest.files.get(ledger.FILE, b""), "The backup's ledger")
        events = merge.merge(scratch, backups, own, after_theft=after_theft)
        reached = Reached.parse(manifest.files.get(progress.FILE, b""))
    else:
        timer = Clock(scratch, SYSTEM_CLOCKS) if counted else start_clock(scratch, loaded)
        backups = [
            *schema1.keys(loaded, timer),
            *schema1.fleet(loaded, manifest.lineage.chain[-1:]),
        ]
        events = merge.merge(scratch, backups, own, after_theft=after_theft)
        events.append(NewAcceptanceKey(time.time(), os.urandom(32), 0))
        with Draft(store.sqlite_path(scratch), FIRST_IN_PLACE) as new, new.transaction():
            reached = schema1.convert(loaded, new, Ledger(scratch, events), timer)
    files.write(scratch / ledger.FILE, encode_events(events))
    Progress(scratch).replace(reached._replace(last_batch=max(reached.last_batch, used)))
    store.sqlite_path(scratch).chmod(0o644)


def _swap_sqlite(folder: Path, scratch: Path) -> Path | None:
    files.sync(store.sqlite_path(scratch))
    aside = set_aside(folder)
    store.sqlite_path(scratch).replace(store.sqlite_path(folder))
    files.sync(store.sqlite_path(folder).parent)
    store.connect(folder, None).close()  # leaves the files that a read-only Grafana needs
    return aside


def _swap_postgres(folder: Path, staged: Database, target: Database, used: int) -> Path | None:
    """The old rows go to a SQLite file. The tables stay, and with them Grafana's rights."""
    aside = None
    with target.transaction(alone=True):
        target.lift_timeout()
        if target.setting("store"):
            aside = new_aside(folder)
            with Draft(aside, target.version()) as copy, copy.transaction():
                tables.replace(copy, tables.read(target))
            files.sync(aside.parent)
            files.sync(aside.parent.parent)
        if (version := target.version()) < FIRST_IN_PLACE:
            target.replace_schema(tables.schema(version))
        target.migrate()
        tables.replace(target, tables.read(staged))
        target.skip_ids("batch", used)
    target.analyze(tables.schema())
    return aside
