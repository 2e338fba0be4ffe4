"""The keys of `node.toml` that the outbox goes by."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from pqcity_core.disk.config import NotNegative, Positive
from pqcity_core.protocol.limits import MAX_RECORDS


class OutboxConfig(Struct, frozen=True):
    max_mb: Positive = 512
    keep_mb: NotNegative = 64  # of receipted batches, in case the server is restored
    when_full: Literal["pause", "drop-oldest"] = "pause"
    max_series: Annotated[int, Meta(ge=1)] = 20_000  # of each source


class OutboxSettings(Struct):
    batch_size: Annotated[int, Meta(ge=1, le=MAX_RECORDS)] = 100
    flush_interval: NotNegative = 5
    outbox: OutboxConfig = OutboxConfig()
