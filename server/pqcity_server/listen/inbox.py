"""Frames that wait to be opened. Senders take turns, so that none can starve another."""

from collections import Counter, deque
from collections.abc import Callable
from threading import Condition, Lock

from msgspec import Struct

SENDER_BYTES = 4_000_000
TOTAL_BYTES = 64_000_000
FRAME_OVERHEAD = 1000  # what an empty frame is charged
TURN_BYTES = 64_000
GROUP_BYTES = 512_000


class Arrival(Struct, frozen=True, gc=False):
    frame: bytes
    transport: str
    reply: Callable[[bytes, int], None]  # takes the answer, and how many frames it is for
    topic_node: str | None = None  # over MQTT, whose topic it came on


class _Turn(Struct):
    """Frames of one sender that are taken together."""

    arrivals: list[Arrival]
    size: int


class _Lane(Struct):
    sender: str
    turns: deque[_Turn]
    size: int


class Inbox:
    def __init__(self) -> None:
        self._lock = Lock()
        self._changed = Condition(self._lock)
        self._lanes: dict[str, _Lane] = {}
        self._order: deque[_Lane] = deque()
        self._total = 0
        self._dropped: Counter[str | None] = Counter()

    def put(self, sender: str, *arrivals: Arrival) -> bool:
        """False if some found no room. The last quarter is for senders with nothing waiting."""
        with self._lock:
            if not (lane := self._lanes.get(sender)):
                if self._total > TOTAL_BYTES:
                    self._dropped[None] += len(arrivals)
                    return False
                self._lanes[sender] = lane = _Lane(sender, deque([_Turn([], 0)]), 0)
                self._order.append(lane)
                self._changed.notify()
            room = min(SENDER_BYTES - lane.size, 0.75 * TOTAL_BYTES - self._total)
            turn, added, taken = lane.turns[-1], 0, 0
            for arrival in arrivals:
                if added > room and turn.arrivals:
                    self._dropped[arrival.topic_node] += len(arrivals) - taken
                    break
                size = len(arrival.frame) + FRAME_OVERHEAD
                if turn.size + size > TURN_BYTES and turn.arrivals:
                    lane.turns.append(turn := _Turn([], 0))
                turn.arrivals.append(arrival)
                turn.size += size
                added, taken = added + size, taken + 1
            lane.size += added
            self._total += added
        return taken == len(arrivals)

    def take(self, seconds: float) -> list[Arrival]:
        """Waits that long at most for a frame, then gives one group. A newcomer waits for one turn
        of each other sender, which is one frame or `TURN_BYTES`."""
        group: list[Arrival] = []
        with self._changed:
            self._changed.wait_for(lambda: self._order, seconds)
            order, room = self._order, GROUP_BYTES
            while order and room > 0:
                lane = order.popleft()
                turn = lane.turns.popleft()
                group += turn.arrivals
                lane.size, room = lane.size - turn.size, room - turn.size
                if lane.turns:
                    order.append(lane)
                else:
                    del self._lanes[lane.sender]
            self._total -= GROUP_BYTES - room
            if order:
                self._changed.notify()
        return group

    def is_empty(self) -> bool:
        return not self._order

    def dropped(self) -> Counter[str | None]:
        """How many frames found no room since the last call, by node."""
        with self._changed:
            dropped, self._dropped = self._dropped, Counter()
        return dropped
