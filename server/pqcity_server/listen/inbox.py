"""Frames that wait to be opened. Senders take turns, so that none can starve another."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from threading import Condition
from time import monotonic

from msgspec import Struct

SENDER_BYTES = 4_000_000
TOTAL_BYTES = 64_000_000
FRAME_OVERHEAD = 1000  # what an empty frame is charged
GROUP_FRAMES = 200


class Arrival(Struct, frozen=True, gc=False):
    frame: bytes
    transport: str
    reply: Callable[[bytes, int], None]  # takes the answer, and how many frames it is for
    topic_node: str | None = None  # over MQTT, whose topic it came on


class Inbox:
    def __init__(self) -> None:
        self._changed = Condition()
        self._lanes: dict[str, deque[Arrival]] = {}
        self._sizes: dict[str, int] = {}
        self._total = 0
        self._dropped: Counter[str | None] = Counter()

    def put(self, sender: str, arrival: Arrival) -> bool:
        """False if there is no room. The last quarter is for senders with nothing waiting."""
        size = len(arrival.frame) + FRAME_OVERHEAD
        with self._changed:
            held = self._sizes.get(sender, 0)
            if held > SENDER_BYTES or self._total > TOTAL_BYTES * (0.75 if held else 1):
                self._dropped[arrival.topic_node if held else None] += 1
                return False
            self._lanes.setdefault(sender, deque()).append(arrival)
            self._sizes[sender] = held + size
            self._total += size
            self._changed.notify()
        return True

    def take(self, until: float) -> Iterator[Arrival]:
        """Waits for a frame, then gives one group, or as much as there is monotonic time for.

        Each is chosen as it is asked for, so a newcomer waits for one frame of each other sender.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._lanes, until - monotonic())
        for _ in range(GROUP_FRAMES):
            with self._changed:
                if not self._lanes:
                    return
                sender = next(iter(self._lanes))
                lane = self._lanes.pop(sender)
                arrival = lane.popleft()
                size = len(arrival.frame) + FRAME_OVERHEAD
                self._total -= size
                self._sizes[sender] -= size
                if lane:
                    self._lanes[sender] = lane
                else:
                    del self._sizes[sender]
            yield arrival
            if monotonic() > until:
                return

    def dropped(self) -> Counter[str | None]:
        """How many frames found no room since the last call, by node."""
        with self._changed:
            dropped, self._dropped = self._dropped, Counter()
        return dropped
