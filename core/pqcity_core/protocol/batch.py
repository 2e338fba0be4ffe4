"""A batch: records from one source, their Merkle root, and their compression."""

import threading
from collections.abc import Callable
from functools import lru_cache
from hashlib import shake_256

import zstandard
from msgspec import Struct

from .. import native
from . import merkle
from .frames import Reason, Refused, decode, encode
from .keys import Digest, Id
from .limits import MAX_BATCH_BYTES
from .records import Count, Label, Records, checked

CODECS = ("zstd", "none")
SALT_BYTES = 16


class BatchId(Struct, array_like=True, frozen=True):
    """A batch as checkpoints list it."""

    epoch: Count
    sequence: Count
    count: Count
    merkle_root: Digest


class Leaf(Struct, array_like=True):
    """One record with all that places it. `Batch.leaves` writes this shape."""

    salt: Id
    source: Label
    epoch: Count
    sequence: Count
    position: Count
    kind: int
    series: Label
    body: bytes


class Batch(Struct, array_like=True, gc=False):
    """A reading's current version is the one with the highest (epoch, sequence, position)."""

    source: Label
    epoch: Count
    sequence: Count
    seed: Id  # gives each leaf a salt, so that a root or a path lets nobody guess at a record
    records: Records

    def salts(self) -> bytes:
        return shake_256(self.seed).digest(SALT_BYTES * len(self.records))

    def leaves(self) -> list[bytes]:
        salts = self.salts()
        source, epoch, sequence = self.source, self.epoch, self.sequence
        return [
            encode(
                (
                    salts[SALT_BYTES * position : SALT_BYTES * (position + 1)],
                    source,
                    epoch,
                    sequence,
                    position,
                    record.kind,
                    record.series,
                    record.body,
                )
            )
            for position, record in enumerate(self.records)
        ]

    def merkle_root(self) -> bytes:
        return _merkle_root(self)

    def id(self) -> BatchId:
        return BatchId(self.epoch, self.sequence, len(self.records), _merkle_root(self))


def reference_merkle_root(batch: Batch) -> bytes:
    return merkle.root(merkle.leaf_hashes(batch.leaves()))


_merkle_root: Callable[[Batch], bytes] = native.find("merkle_root") or reference_merkle_root


def read_batch(plain: bytes) -> Batch:
    batch = decode(plain, Batch, Reason.BAD_BATCH)
    checked(batch.records)
    return batch


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        # A context for each open channel would be too large, so only the busiest keep theirs.
        self.decompressor = lru_cache(64)(
            lambda raw: zstandard.ZstdDecompressor(_zstd_dictionary(raw))
        )


_contexts = _Contexts()


class Codec:
    """With a `dictionary`, for one thread at a time."""

    def __init__(self, name: str = "zstd", dictionary: bytes = b"") -> None:
        if name not in CODECS:
            raise Refused(Reason.NOT_ALLOWED)
        self.name = name
        self._dictionary = dictionary
        self._compressor: zstandard.ZstdCompressor | None = None

    def compress(self, plain: bytes) -> bytes:
        if self.name == "none":
            return plain
        if self._dictionary and not self._compressor:
            self._compressor = zstandard.ZstdCompressor(
                level=6, dict_data=_zstd_dictionary(self._dictionary)
            )
        return (self._compressor or _contexts.compressor).compress(plain)

    def decompress(self, data: bytes) -> bytes:
        """A zstd frame must state its size, so a bomb is refused before any of it is expanded."""
        try:
            size = len(data) if self.name == "none" else zstandard.frame_content_size(data)
            if not 0 < size <= MAX_BATCH_BYTES:
                raise Refused(Reason.BAD_BATCH)
            if self.name == "none":
                return data
            return _contexts.decompressor(self._dictionary).decompress(data)
        except zstandard.ZstdError:
            raise Refused(Reason.BAD_BATCH) from None


def _zstd_dictionary(raw: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(raw, zstandard.DICT_TYPE_RAWCONTENT) if raw else None
