"""The releases that the server holds, each as `keys/releases/VERSION/ARCHITECTURE.release`.

They are no secret, but `keys/` is the one folder that the hosts of a server share.
"""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from pqcity_core.disk.release_file import SIGNED
from pqcity_core.protocol.pieces import MANIFEST

FOLDER, SUFFIX = "keys/releases", ".release"
_ZIP_HEADER = Struct("<26xHH")  # before a member: it ends with the lengths of its name and extras


class Shelved(NamedTuple):
    version: str
    architecture: str
    path: Path
    size: int
    edition: tuple[int, int]  # changes when the file does

    @property
    def id(self) -> bytes:
        return _id(self)

    def read(self, files: Iterable[bytes], offset: int, length: int) -> list[bytes]:
        """The parts of a piece. `zipfile` would read a member from its start for each of them.

        Raises `FileNotFoundError` if the release has been removed or replaced."""
        parts = list[bytes]()
        with self.path.open("rb") as file:
            if _edition(os.fstat(file.fileno())) != self.edition:
                raise FileNotFoundError(self.path)
            for digest in files:
                header, size = _members(self).get(digest.hex() or SIGNED, (0, 0))
                if offset >= size:
                    return [*parts, b""]
                skipped = _ZIP_HEADER.unpack(os.pread(file.fileno(), _ZIP_HEADER.size, header))
                file.seek(header + _ZIP_HEADER.size + sum(skipped) + offset)
                parts.append(file.read(min(length, size - offset)))
                length, offset = length - len(parts[-1]), 0
                if not length or digest == MANIFEST:
                    break
        return parts


Shelf = dict[str, dict[str, Shelved]]  # by version and architecture


def path_of(folder: Path, version: str, architecture: str) -> Path:
    return folder / FOLDER / version / f"{architecture}{SUFFIX}"


def read_shelf(folder: Path) -> Shelf:
    shelf: Shelf = {}
    for path in sorted((folder / FOLDER).glob(f"*/*{SUFFIX}")):
        with suppress(FileNotFoundError):
            held, version = path.stat(), path.parent.name
            release = Shelved(version, path.stem, path, held.st_size, _edition(held))
            shelf.setdefault(version, {})[path.stem] = release
    return shelf


def _edition(held: os.stat_result) -> tuple[int, int]:
    return held.st_ino, held.st_ctime_ns


@lru_cache(256)
def _id(release: Shelved) -> bytes:
    with release.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:16]


@lru_cache(8)
def _members(release: Shelved) -> dict[str, tuple[int, int]]:
    """Where each starts, and its size. A damaged release has none, which its nodes will report."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(release.path) as archive:
        return {each.filename: (each.header_offset, each.file_size) for each in archive.infolist()}
    return {}
