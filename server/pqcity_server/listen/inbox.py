"""Frames that wait to be opened. Senders take turns, so that none can starve another."""

from collections import Counter, deque
from collections.abc import Callable
from threading import Condition, Lock

from msgspec import Struct

SENDER_BYTES = 4_000_000
TOTAL_BYTES = 64_000_000
FRAME_OVERHEAD = 1000  # what an empty frame is charged
GROUP_BYTES = 256_000


class Arrival(Struct, frozen=True, gc=False):
    frame: bytes
    transport: str
    reply: Callable[[bytes, int], None]  # takes the answer, and how many frames it is for
    topic_node: str | None = None  # over MQTT, whose topic it came on


class _Lane(Struct):
    sender: str
    frames: deque[Arrival]
    size: int


class Inbox:
    def __init__(self) -> None:
        self._lock = Lock()
        self._changed = Condition(self._lock)
        self._lanes: dict[str, _Lane] = {}
        self._turns: deque[_Lane] = deque()
        self._total = 0
        self._dropped: Counter[str | None] = Counter()

    def put(self, sender: str, arrival: Arrival) -> bool:
        """False if there is no room. The last quarter is for senders with nothing waiting."""
        size = len(arrival.frame) + FRAME_OVERHEAD
        with self._lock:
            if lane := self._lanes.get(sender):
                if lane.size > SENDER_BYTES or self._total > 0.75 * TOTAL_BYTES:
                    self._dropped[arrival.topic_node] += 1
                    return False
                lane.frames.append(arrival)
                lane.size += size
            elif self._total > TOTAL_BYTES:
                self._dropped[None] += 1
                return False
            else:
                self._lanes[sender] = lane = _Lane(sender, deque([arrival]), size)
                self._turns.append(lane)
                self._changed.notify()
            self._total += size
        return True

    def take(self, seconds: float) -> list[Arrival]:
        """Waits that long at most for a frame, then gives one group. Senders take turns, so a
        newcomer waits for little more than one frame of each other sender."""
        group: list[Arrival] = []
        with self._changed:
            self._changed.wait_for(lambda: self._turns, seconds)
            turns, room = self._turns, GROUP_BYTES
            while turns and room > 0:
                lane = turns.popleft()
                group.append(arrival := lane.frames.popleft())
                size = len(arrival.frame) + FRAME_OVERHEAD
                lane.size, room = lane.size - size, room - size
                if lane.frames:
                    turns.append(lane)
                else:
                    del self._lanes[lane.sender]
            self._total -= GROUP_BYTES - room
            if turns:
                self._changed.notify()
        return group

    def is_empty(self) -> bool:
        return not self._turns

    def dropped(self) -> Counter[str | None]:
        """How many frames found no room since the last call, by node."""
        with self._changed:
            dropped, self._dropped = self._dropped, Counter()
        return dropped
