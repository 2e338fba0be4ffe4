"""Verified batches, ready to store."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct, structs

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.message import Seal
from pqcity_core.shapes import Split

Steps = Sequence[int | None]  # the columns of `batch_steps`
BatchName = tuple[int, int, int, bytes]  # its node's id, and its epoch, sequence and Merkle root
Span = tuple[int, int, int, int]  # a node's id, an epoch, and a first and a last sequence


class Delivery(Struct, frozen=True, gc=False):
    node: str
    identity: bytes
    batch: Batch
    merkle_root: bytes
    seal: Seal | None
    readings: Sequence[Split | None]  # for each record; None for what is not a reading's text
    profile: tuple[str, ...]  # the columns of `profile` after the two devices
    reading_count: int
    payload_bytes: int
    wire_bytes: int
    steps: Steps | None
    barred: int = 0  # readings that an erasure has taken out of it


class SplitBatches(Protocol):
    """Batches of nothing but readings, which the compiled core has split and holds."""

    size: int  # about what storing them takes

    def __len__(self) -> int: ...
    def names(self, node: int) -> list[BatchName]: ...
    def only(self, positions: Sequence[int]) -> "SplitBatches": ...
    def spans(self, node: int) -> list[Span]:
        """One for each stretch of batches whose sequences rise."""

    def seals(self) -> list[list[bytes]]:
        """The fields of each one's `Seal`, if they came as messages."""

    def receipts(self, status: int, listed: int) -> list[bytes]:
        """Each answers that many frames, which must be 1 for messages."""


class Run(Struct, frozen=True, gc=False):
    """The compiled core's form of deliveries that came from one node in one way."""

    node: str
    identity: bytes
    profile: tuple[str, ...]
    as_messages: bool
    batches: SplitBatches

    def only(self, positions: Sequence[int]) -> "Run":
        return structs.replace(self, batches=self.batches.only(positions))
