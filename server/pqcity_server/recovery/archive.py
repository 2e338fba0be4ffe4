"""The backup file: a line that names the format, one zstd stream, and the SHA-256 of both.

The stream is a series of MessagePack values, each after its length: a `Manifest`, then chunks of
rows. `docs/protocol.md` specifies it.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any, TypeVar

import zstandard
from msgspec import DecodeError, Struct, msgpack

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import SecretKey

from ..control.root_tree import Lineage
from ..store import SCHEMA, tables

MAGIC = b"pqcity backup "
PREFIX = MAGIC + b"1\n"
MAX_VALUE_BYTES = 1 << 29  # above a chunk of the largest rows
HOLDS_NEXT_ROOT = (
    "This backup holds the next root, so a thief of any copy could own the fleet for good. Unless "
    "you have since done so, rotate the root twice with `pqcity server rotate --next-root KEY`, "
    "the second time once `pqcity server nodes` shows that every node has been seen since."
)
_DIGEST_BYTES = 32
_BLOCK = 1 << 20
T = TypeVar("T")


class Manifest(Struct):
    time: float
    schema: int
    lineage: Lineage
    secrets: list[SecretKey]  # of the roots that serve; from release 1.0.0, maybe of the next too
    files: dict[str, bytes]  # by their paths in the server's folder

    def __post_init__(self) -> None:
        if not all(map(is_inside, self.files)):
            raise ValueError("a file lies outside the folder")

    def holds_next_root(self) -> bool:
        announced = [root.successor for root in self.lineage.chain[-1:]]
        return any(key.public.fingerprint in announced for key in self.secrets)

    def __repr__(self) -> str:
        return f"Manifest({self.time})"


def is_inside(name: str) -> bool:
    """Whether a path stays within the folder that it is relative to."""
    return not PurePath(name).is_absolute() and ".." not in PurePath(name).parts


def write(file: IO[bytes], manifest: Manifest, content: Iterable[tables.Chunk]) -> None:
    digest, compressor = hashlib.sha256(), zstandard.ZstdCompressor(level=3).compressobj()

    def put(data: bytes) -> None:
        digest.update(data)
        file.write(data)

    put(PREFIX)
    for value in map(msgpack.encode, chain([manifest], content, [None])):
        put(compressor.compress(len(value).to_bytes(4) + value))
    put(compressor.flush())
    file.write(digest.digest())


def read(file: IO[bytes]) -> tuple[Manifest, Iterator[tables.Chunk]]:
    """The whole file is checked against its digest before any of it is believed."""
    _check(file)
    file.seek(len(PREFIX))
    stream = zstandard.ZstdDecompressor().stream_reader(file)

    def take(shape: type[T] | Any) -> T:
        try:
            size = int.from_bytes(stream.read(4))
            value: T = msgpack.decode(stream.read(min(size, MAX_VALUE_BYTES)), type=shape)
        except (zstandard.ZstdError, DecodeError, UnicodeDecodeError, RecursionError):
            raise damaged(file.name) from None
        return value

    manifest: Manifest = take(Manifest)
    if manifest.schema > SCHEMA:
        raise _later(file.name)
    if manifest.schema < 1:
        raise damaged(file.name)
    return manifest, iter(lambda: take(tables.Chunk | None), None)


def damaged(path: str | Path) -> PqcityError:
    return PqcityError(f"{path} is damaged or cut short. Nothing was changed; try another copy.")


def _later(path: str) -> PqcityError:
    return PqcityError(f"{path} was written by a later pqcity. Upgrade pqcity to restore it.")


def _check(file: IO[bytes]) -> None:
    head = file.read(len(PREFIX))
    if not head.startswith(MAGIC):
        raise PqcityError(f"{file.name} is not a backup. Give a file from `pqcity server backup`.")
    digest, left = hashlib.sha256(head), os.fstat(file.fileno()).st_size - len(head) - _DIGEST_BYTES
    while left > 0 and (block := file.read(min(left, _BLOCK))):
        digest.update(block)
        left -= len(block)
    if file.read(_DIGEST_BYTES) != digest.digest():
        raise damaged(file.name)
    if head != PREFIX:
        raise _later(file.name)
