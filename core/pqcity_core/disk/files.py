"""Writes that a power cut leaves whole or absent, and locks that die with their process."""

import fcntl
import os
import re
import tempfile
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from ..errors import PqcityError

T = TypeVar("T")
_NEVER_REPLACED = b"SQLite format 3", b"pqcity backup ", b"pqcity proof "  # how each starts
_OWN_FILE = re.compile(r"keys/|broker/|data/.*telemetry\.db|[\w-]+\.(db|toml|lock)(-\w+)?\Z")


def write(path: Path, data: bytes, mode: int = 0o600) -> None:
    path.parent.mkdir(mode=0o700 if mode == 0o600 else 0o755, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            if os.geteuid() == 0:  # a command run with sudo must not lock the service out
                owner = path.parent.stat()
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)


def check_replaceable(path: Path, own_kind: bytes = b"") -> None:
    """Raises unless a command may write its output to `path`.

    With `own_kind`, an existing file must be empty or start with those bytes. Without it, any file
    will do that is not a database, a backup, a proof, or one of a server's or a node's own.
    """
    real, start = path.resolve(), b""
    if not real.parent.is_dir():
        raise PqcityError(f"There is no folder {path.parent}. Make it, or choose another.")
    for folder in real.parents:
        own = _OWN_FILE.match(str(real.relative_to(folder)))
        if own and any((folder / name).exists() for name in ("server.toml", "node.toml")):
            raise PqcityError(f"{path} is one of pqcity's own files. Choose another name.")
    if real.is_file():
        with real.open("rb") as file:
            start = file.read(64)
    if start and not start.startswith(own_kind):
        kind = own_kind.decode().split()[-1]
        raise PqcityError(f"{path} exists and is not a {kind}. Choose another name.")
    if not own_kind and start.startswith(_NEVER_REPLACED):
        raise PqcityError(f"{path} is a database, a backup or a proof. Choose another name.")


def save(path: Path, value: msgspec.Struct) -> None:
    """As JSON that only its owner can read."""
    write(path, msgspec.json.encode(value))


def load(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise PqcityError(f"{path} is damaged. Restore it, or enrol the node again.") from None


def erase(path: Path) -> None:
    """Overwrites before unlinking. Flash and copy-on-write storage may still keep old blocks."""
    try:
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
            file.flush()
            os.fsync(file.fileno())
        path.unlink()
    except FileNotFoundError:
        return
    sync(path.parent)


def lock(path: Path, *, shared: bool = False) -> IO[bytes] | None:
    """Held until the returned file is closed. None if another process has it."""
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o644), "rb")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def wait_for_lock(path: Path) -> IO[bytes]:
    """Held until the returned file is closed."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def sync(path: Path) -> None:
    """Puts a file, or a folder's entries, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
