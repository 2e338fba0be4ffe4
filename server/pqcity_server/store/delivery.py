"""A verified batch, ready to store."""

from collections.abc import Sequence

from msgspec import Struct

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.message import Seal
from pqcity_core.shapes import Split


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
    steps: tuple[int | None, ...] | None
    barred: int = 0  # readings that an erasure has taken out of it
