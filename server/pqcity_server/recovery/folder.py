"""What restore, upgrade and migrate do to a server's folder."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .. import store
from ..control import registry
from ..store import Database

LINGER_SECONDS = 2  # PostgreSQL lists a connection for a moment after it closes
ASIDE = "set-aside-"


@contextmanager
def stopped(folder: Path) -> Iterator[None]:
    """No server can start in the folder until the block ends."""
    lock = registry.lock(folder)
    if not lock:
        raise PqcityError(f"A server is running in {folder}. Stop it first.")
    with lock:
        yield


def require_alone(db: Database) -> None:
    deadline = time.monotonic() + LINGER_SECONDS
    while db.has_other_workers():
        if time.monotonic() > deadline:
            raise PqcityError("The database is in use. Stop the server on every host first.")
        time.sleep(0.05)


@contextmanager
def scratch_folder(folder: Path, name: str) -> Iterator[Path]:
    """An empty one, on the file system of the store."""
    data = store.sqlite_path(folder).parent
    data.mkdir(0o700, exist_ok=True)
    shutil.rmtree(data / name, ignore_errors=True)
    (data / name).mkdir(mode=0o700)
    try:
        yield data / name
    finally:
        shutil.rmtree(data / name)


def roots_in(db: Database) -> set[bytes]:
    """The ids of the root keys of the server whose store it holds."""
    return {id for (id,) in db.rows("SELECT id FROM server_key WHERE kind = 'root'")}


def new_aside(folder: Path) -> Path:
    """A place for a database that is no longer in use, on the same file system."""
    name = ASIDE + time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    data = store.sqlite_path(folder).parent
    aside = next(path for n in count(1) if not (path := data / f"{name}-{n}").exists())
    data.mkdir(0o700, exist_ok=True)
    aside.mkdir()
    return aside / store.sqlite_path(folder).name


def set_aside(folder: Path) -> Path | None:
    """Moves the SQLite files, the main one first, so that it is never in use without its log."""
    path = store.sqlite_path(folder)
    found = [s for s in ("", "-wal", "-shm", "-journal") if Path(f"{path}{s}").exists()]
    if not found:
        return None
    aside = new_aside(folder)
    for suffix in found:
        Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    files.sync(aside.parent)
    files.sync(path.parent)
    return aside


def hand_back(folder: Path) -> None:
    """A command run with sudo must not lock the service out, nor Grafana's group."""
    if os.geteuid() == 0:
        owner = folder.stat()
        for top in (folder / "data", folder / "keys"):
            for path in (top, *top.glob("*")) if top.exists() else ():
                group = -1 if path == folder / "data" else owner.st_gid
                os.chown(path, owner.st_uid, group, follow_symlinks=False)
