"""A file's bytes as they were when it was opened."""

import io
import os
import shutil
import stat
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstandard"}  # their modules
EDGE_BYTES = 4096
BLOCK_BYTES = 65_536


class Changed(Exception):
    """The file was truncated or rewritten while it was being read."""


class Damaged(OSError):
    """A compressed file is cut short, or corrupt."""


class Snapshot:
    """Every read raises `Changed` if the file's start, or the end of the last read, has changed."""

    def __init__(self, path: Path, plain: IO[bytes], status: os.stat_result) -> None:
        self.path, self.status = path, status
        self._descriptor = plain.fileno()
        self.size = os.fstat(self._descriptor).st_size
        self._head = os.pread(self._descriptor, min(self.size, EDGE_BYTES), 0)
        self._last_read = 0, b""

    def read(self, offset: int, size: int) -> bytes:
        size = max(0, min(size, self.size - offset))
        data = os.pread(self._descriptor, size, offset)
        guards = (0, self._head), self._last_read
        if len(data) < size or any(
            os.pread(self._descriptor, len(known), at) != known for at, known in guards
        ):
            raise Changed
        tail = data[-256:]
        self._last_read = offset + size - len(tail), tail
        return data

    def stream(self, offset: int = 0) -> IO[bytes]:
        """Each stream has a position of its own."""
        return io.BufferedReader(_Stream(self, offset))

    def checksum(self, start: int, end: int, so_far: int = 0) -> int:
        for offset in range(start, end, BLOCK_BYTES):
            so_far = zlib.crc32(self.read(offset, min(BLOCK_BYTES, end - offset)), so_far)
        return so_far

    def edges(self, end: int) -> int:
        """A checksum of the first and the last bytes before `end`."""
        head = zlib.crc32(self._head[:end])
        return self.checksum(max(0, end - EDGE_BYTES), end, head)


class _Stream(io.RawIOBase):
    def __init__(self, file: Snapshot, offset: int) -> None:
        self._file, self._offset = file, offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


@contextmanager
def open_snapshot(path: Path, first_bytes: int | None = None) -> Iterator[Snapshot]:
    """A pipe or a compressed file is copied to a temporary file, or only its `first_bytes` are."""
    with ExitStack() as stack:
        plain: IO[bytes] = stack.enter_context(path.open("rb"))
        status = os.fstat(plain.fileno())
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise OSError("it is not a file")
        if path.suffix in COMPRESSED or stat.S_ISFIFO(status.st_mode):
            packed, plain = plain, stack.enter_context(TemporaryFile())
            _unpack(packed, COMPRESSED.get(path.suffix), plain, first_bytes)
        yield Snapshot(path, plain, status)


def _unpack(packed: IO[bytes], module: str | None, plain: IO[bytes], size: int | None) -> None:
    try:
        with import_module(module).open(packed) if module else packed as stream:
            if size:
                plain.write(stream.read(size))
            else:
                shutil.copyfileobj(stream, plain)
        plain.flush()
    except Exception as error:  # each module has errors of its own
        if getattr(error, "errno", None):
            raise
        raise Damaged(f"it cannot be unpacked ({error})") from None
