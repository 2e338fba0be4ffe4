"""Writes that a power cut leaves whole or absent, and locks that die with their process."""

import fcntl
import os
import tempfile
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from ..errors import PqcityError

T = TypeVar("T")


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
    _sync_folder(path.parent)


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
    _sync_folder(path.parent)


def lock(path: Path, *, shared: bool = False) -> IO[bytes] | None:
    """Held until the returned file is closed. None if another process has it."""
    file = os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT, 0o644), "rb")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
