"""`server backup`. Files are taken by name, so a KEM secret cannot slip in."""

import logging
import os
import tempfile
import time
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import SecretKey

from .. import config, registry
from ..keys import roots
from . import archive, tables
from .folder import sync

log = logging.getLogger(__name__)


def backup(folder: Path, path: Path) -> None:
    """`path` is replaced only by a whole backup, and only if it is a backup itself."""
    if not path.parent.is_dir():
        raise PqcityError(f"There is no folder {path.parent}. Make it, or choose another.")
    if path.exists() and not _replaceable(path):
        raise PqcityError(f"{path} exists and is not a backup. Choose another name.")
    with registry.open_database(folder, read_only=True) as db, tables.snapshot(db):
        with roots.settled(folder):  # the first query fixes the snapshot, so it matches the keys
            manifest = _manifest(folder, tables.version(db))
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                archive.write(file, manifest, tables.read(db))
            sync(Path(draft))
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    sync(path.parent)


def _replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(archive.MAGIC)) in (archive.MAGIC, b"")


def _manifest(folder: Path, schema: int) -> archive.Manifest:
    lineage = files.load(roots.lineage_path(folder), roots.Lineage)
    current = lineage.chain[-1]
    secrets = [files.load(roots.secret_path(folder, current.key.fingerprint), SecretKey)]
    if (successor := roots.secret_path(folder, current.successor)).exists():
        secrets.append(files.load(successor, SecretKey))
    else:
        log.info("%s is kept elsewhere, so the backup lacks it too", successor.name)
    names = [config.FILE, "keys/broker.crt", "keys/broker.key"]
    named = config.load(folder).broker.certificate
    if named and not Path(named).is_absolute() and ".." not in Path(named).parts:
        names.append(named)
    held = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
    return archive.Manifest(time.time(), schema, lineage, secrets, held)
