"""What is remembered of the files that a source follows. Its size is bounded.

The places of the newest 64 files are kept, and an older file is read again if it changes.
"""

import os
import zlib
from typing import NamedTuple

from msgspec import Struct, field, msgpack

from .snapshot import Snapshot

MAX_PLACES = 64  # an older file that changes is read from its start
SKIPPED_BYTES = 65_536  # that tell a skipped file from any other


class Version(NamedTuple):
    """What renaming a file leaves as it is."""

    inode: int = 0
    size: int = 0
    modified: int = 0  # nanoseconds

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class Waiting(NamedTuple):
    """The lines that a stop holds up."""

    lines: int
    last: int  # a checksum of the last


class Place(Struct, array_like=True):
    """How far one file has been read. It finds the file again under any name."""

    offset: int = 0
    checksum: int = 0  # of all before the offset
    edges: int | None = None  # see `Snapshot.edges`
    state: bytes = b""  # the format's. At offset 0, it is that of the file's earlier content
    version: Version = Version()  # of the file when it was last opened
    done: bool = False  # nothing in that version is left to read
    skipped: bool = False  # it was rotated before the source first ran
    waiting: Waiting | None = None

    def is_in(self, file: Snapshot, thorough: bool = True) -> bool:
        """Whether the file starts with what was read. Unless `thorough`, only the edges count."""
        if not 0 < self.offset <= file.size:
            return False
        if self.skipped and self.offset < min(file.size, SKIPPED_BYTES):
            return False  # a header alone is the start of every later file
        if self.edges is not None and self.edges != file.edges(self.offset):
            return False
        quick = not thorough and self.edges is not None
        return quick or self.checksum == file.checksum(0, self.offset)

    def move(self, file: Snapshot, offset: int) -> None:
        start, so_far = (self.offset, self.checksum) if offset >= self.offset else (0, 0)
        checksum, edges = file.checksum(start, offset, so_far), file.edges(offset)
        self.offset, self.checksum, self.edges = offset, checksum, edges


class Horizon(Struct, array_like=True):
    """Stands for all files that were read and whose places were given up."""

    newest: tuple[int, bytes] = (-(2**63), b"")  # by time of modification, and then by name
    last_name: bytes = b""
    changed: int = 0  # the latest ctime, which a copy that keeps its times cannot set back

    def cover(self, name: bytes, status: os.stat_result) -> None:
        self.newest = max(self.newest, (status.st_mtime_ns, name))
        self.last_name = max(self.last_name, name)
        self.changed = max(self.changed, status.st_ctime_ns)


class Trail(Struct, array_like=True):
    path: str  # as the settings give it
    settings: str = ""  # under which the files were read
    places: dict[bytes, Place] = {}  # by file name
    latest: bytes = b""  # the format's state in the file that was read last
    horizon: Horizon = field(default_factory=Horizon)

    def encode(self) -> bytes:
        return zlib.compress(msgpack.encode(self))

    @classmethod
    def decode(cls, cursor: bytes | None) -> "Trail | None":
        """None for no cursor, and for the JSON that the second release kept for a CSV file."""
        if not cursor or cursor.startswith(b"{"):
            return None
        return msgpack.decode(zlib.decompress(cursor), type=cls)

    def give_up_oldest(self, listed: dict[bytes, os.stat_result], keep: bytes) -> None:
        done = [name for name, place in self.places.items() if place.done and name != keep]
        done.sort(key=lambda name: (self.places[name].version.modified, name))
        for name in done[: max(0, len(self.places) - MAX_PLACES)]:
            del self.places[name]
            if name in listed:
                self.horizon.cover(name, listed[name])
