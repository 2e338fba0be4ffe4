"""Hands readings to the sink a bounded amount at a time."""

from collections.abc import Iterable, Iterator
from threading import Event

from ...outbox.sink import OutboxFull, Sink
from ...readings.items import Item

CHUNK_READINGS = 1_000
CHUNK_BYTES = 1_000_000


class Stopped(Exception):
    """The node is stopping. Whatever was not captured is read again at the next start."""


def chunks(items: Iterable[Item], most: int = CHUNK_READINGS) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += len(item.record.body)
        if size >= CHUNK_BYTES or len(chunk) >= most:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def hand_over(
    sink: Sink, stop: Event, source: str, items: list[Item], cursor: bytes | None = None
) -> int:
    """Waits for room rather than lose what can be read again."""
    while not stop.is_set():
        try:
            return sink.capture(source, items, cursor)
        except OutboxFull:
            stop.wait(0.5)
    raise Stopped
