"""What `mode = "auto"` would save a node that signs every batch, for the doctor."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pqcity_crypto as crypto
from pqcity_core.protocol.compact import OVERHEAD_BYTES

from ..outbox.file import FILE, State
from ..outbox.packing import Packer
from ..uplink.checkpoints import TRAFFIC_A_CHECKPOINT
from ..uplink.sealing import HEADER_BYTES, MESSAGE_SHARE

SAMPLE_BATCHES, SAMPLE_BYTES = 1000, 20_000_000  # the latest that the outbox has kept


def describe(folder: Path, kem: str, signature: str) -> str:
    """A low estimate: a channel also codes each batch against an earlier one."""
    overhead = HEADER_BYTES + sum(crypto.algorithm(name).output_bytes for name in (kem, signature))
    readings, signed, auto = 0, 0.0, 0.0
    for count, packed, plain in _latest_batches(folder):
        stays_signed = packed + overhead < MESSAGE_SHARE * plain
        on_channel = (packed + OVERHEAD_BYTES) * (1 + 1 / TRAFFIC_A_CHECKPOINT)
        readings, signed = readings + count, signed + packed + overhead
        auto += packed + overhead if stays_signed else on_channel
    heartbeats = f"about {overhead:,} bytes on each heartbeat"
    if not readings:
        return f'mode = "auto" would save {heartbeats} and on each small batch.'
    return (
        f"Its last {readings:,} readings took about {signed / readings:,.0f} bytes each. "
        f'mode = "auto" would save about {1 - auto / signed:.0%} of that, and {heartbeats}.'
    )


def _latest_batches(folder: Path) -> list[tuple[int, int, int]]:
    """Each one's readings, its bytes when compressed, and its bytes of plaintext."""
    if not (folder / FILE).exists():
        return []
    found, packer, room = [], Packer(), SAMPLE_BYTES
    query = "SELECT readings, records FROM batch WHERE state = ? AND readings > 0"
    with closing(sqlite3.connect((folder / FILE).resolve().as_uri() + "?mode=rw", uri=True)) as db:
        latest = db.execute(f"{query} ORDER BY sequence DESC LIMIT ?", (State.KEPT, SAMPLE_BATCHES))
        for readings, packed in latest:
            plain = sum(len(record.body) for record in packer.unpack(packed) or ())
            found.append((readings, len(packed), plain))
            if (room := room - plain) < 0:
                break
    return found
