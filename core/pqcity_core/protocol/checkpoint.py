"""A chained checkpoint: the node's signature, by one Merkle root, over the batches that were
receipted since its last.

It names those batches by ranges, and the checkpoint before it by hash, so a batch or a checkpoint
that is removed from the store shows. A listed checkpoint is a `list[BatchId]` instead, for a server
that lacks some of the batches.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from . import merkle
from .batch import BatchId
from .frames import Refused, decode, encode
from .keys import Digest, Purpose
from .limits import MAX_CHECKPOINT_BATCHES
from .records import Count, Kind, Record


class Range(Struct, array_like=True, frozen=True):
    """Batches of one epoch whose sequences follow each other."""

    epoch: Count
    first: Count
    count: Annotated[int, Meta(ge=1, le=2**53)]

    @property
    def last(self) -> int:
        return self.first + self.count - 1


class Checkpoint(Struct, array_like=True, frozen=True):
    previous: Digest | None  # None for an outbox's first
    ranges: Annotated[list[Range], Meta(min_length=1)]
    merkle_root: Digest

    def __post_init__(self) -> None:
        if self.batches > MAX_CHECKPOINT_BATCHES:
            raise ValueError("too many batches")

    @classmethod
    def over(cls, members: Sequence[BatchId], previous: bytes | None) -> "Checkpoint":
        ranges = ranges_of((member.epoch, member.sequence) for member in members)
        return cls(previous, ranges, merkle.root(member_hashes(members)))

    @property
    def batches(self) -> int:
        return sum(each.count for each in self.ranges)

    def places(self) -> Iterator[tuple[int, int]]:
        """Each member's epoch and sequence, in the order of the tree's leaves."""
        return ((r.epoch, sequence) for r in self.ranges for sequence in range(r.first, r.last + 1))

    def covers(self, members: Sequence[BatchId]) -> bool:
        return bool(members) and self == Checkpoint.over(members, self.previous)


def chained_in(first: Record) -> Checkpoint | None:
    """Only a batch's first record counts, since a few bytes can name thousands of batches."""
    with suppress(Refused):
        return decode(first.body, Checkpoint) if first.kind == Kind.CHAINED_CHECKPOINT else None
    return None


def link(body: bytes) -> bytes:
    """How the next checkpoint names the one whose record has this body."""
    return sha256(Purpose.CHECKPOINT.value + body).digest()


def member_hashes(members: Iterable[BatchId]) -> list[bytes]:
    return merkle.leaf_hashes(map(encode, members))


def ranges_of(places: Iterable[tuple[int, int]]) -> list[Range]:
    found: list[list[int]] = []
    for epoch, sequence in places:
        if found and (epoch, sequence) == (found[-1][0], found[-1][1] + found[-1][2]):
            found[-1][2] += 1
        else:
            found.append([epoch, sequence, 1])
    return [Range(*each) for each in found]
