"""Verified batches, ready to store."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.message import Seal
from pqcity_core.shapes import Split

Steps = Sequence[int | None]  # the columns of `batch_steps`
BatchName = tuple[int, int, int, bytes]  # its node's id, and its epoch, sequence and Merkle root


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


class SplitBatch(Protocol):
    """A batch of nothing but readings, which the compiled core has split and holds."""

    count: int
    payload_bytes: int

    def name(self, node: int) -> BatchName: ...


class Run(Struct, frozen=True, gc=False):
    """The compiled core's form of deliveries: one message's batch, or some of a channel's."""

    node: str
    identity: bytes
    profile: tuple[str, ...]
    seal: Seal | None
    batches: list[SplitBatch]
