"""`server backup`. Files are taken by name, so no KEM secret or next root can slip in."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import SecretKey

from .. import config, store
from ..config import accounts, announced
from ..control import clock, ledger, roots
from ..store import progress, tables
from . import archive

KEY_FILES = ledger.FILE, clock.FILE, progress.FILE


def backup(folder: Path, path: Path) -> None:
    """`path` is replaced only by a whole backup, and only if it is a backup itself."""
    if path.exists():  # refused with no note, since the file that it names may be the store
        files.check_replaceable(path, archive.MAGIC)
    try:
        _write(folder, path)
    except (PqcityError, OSError) as error:
        _note(folder, False, str(error))
        raise
    _note(folder, True, str(path.absolute()))


def _write(folder: Path, path: Path) -> None:
    files.check_replaceable(path, archive.MAGIC)
    if path.exists() and not path.is_file():
        raise PqcityError(f"{path} is not an ordinary file. Choose another name.")
    with store.open_store(folder, read_only=True) as db, db.snapshot():
        db.setting("store")  # the first query fixes the snapshot, so the keys are no older than it
        with roots.lock(folder, shared=True):
            manifest = _manifest(folder, db.version())
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                archive.write(file, manifest, tables.read(db))
            files.sync(Path(draft))
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    files.sync(path.parent)


def _note(folder: Path, ok: bool, detail: str) -> None:
    with suppress(PqcityError, OSError), store.open_store(folder) as db:
        db.note_task("backup", time.time(), ok, detail)
        if ok:
            db.set("last_backup", str(time.time()))


def _manifest(folder: Path, schema: int) -> archive.Manifest:
    lineage = roots.load_lineage(folder)
    current = lineage.chain[-1]
    secrets = [files.load(roots.secret_path(folder, current.key.fingerprint), SecretKey)]
    secrets += roots.open_branch_keys(folder, lineage).values()
    settings, toml, _ = config.in_force(folder)
    named = [settings.broker.certificate, *(target.certificate for target in settings.forward)]
    named += [settings.web.certificate, settings.web.key]
    names = [f"keys/{owner}.{ending}" for owner in ("broker", "web") for ending in ("crt", "key")]
    names += [accounts.FILE, announced.FILE, *filter(archive.is_inside, filter(None, named))]
    held = {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}
    held |= {name: (folder / name).read_bytes() for name in KEY_FILES} | {config.FILE: toml}
    return archive.Manifest(time.time(), schema, lineage, secrets, held)
