"""Sends sealed frames until each has an authentic receipt, with the node's window and back-off.

A frame that goes again is the same frame. The server does for it what it does for a fresh seal.
"""

import heapq
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Type, type_of
from pqcity_core.protocol.receipt import Outcome, reference_in
from pqcity_core.transport import SLOW_BYTES_A_SECOND
from pqcity_node.uplink.pace import MAX_WINDOW, Pace

from .links import Links
from .members import Sealed

SILENCE_SECONDS = 180


class Traffic(NamedTuple):
    """Times are seconds from the start."""

    receipts: dict[str, list[float]]  # each node's, in order

    @property
    def frames(self) -> int:
        return sum(map(len, self.receipts.values()))

    @property
    def seconds(self) -> float:
        return max(times[-1] for times in self.receipts.values())


class _Node:
    def __init__(self, backlog: Sequence[Sealed], window: int) -> None:
        self.pace, self.window, self.answered = Pace(), window, -math.inf
        self.backlog = {sealed.ticket.reference: sealed for sealed in backlog}
        self.first_sent: dict[bytes, float] = {}
        self.active: dict[bytes, float] = {}  # when each open try left

    def fill(self, now: float) -> list[Sealed]:
        waiting = [reference for reference in self.backlog if reference not in self.active]
        leaving = waiting[: max(min(self.pace.window, self.window) - len(self.active), 0)]
        for reference in leaving:
            self.active[reference] = now
            self.first_sent.setdefault(reference, now)
        return [self.backlog[reference] for reference in leaving]

    def expire(self, reference: bytes, sent: float) -> None:
        if self.active.get(reference) == sent:
            del self.active[reference]
            if self.answered < sent:
                self.active.clear()
                self.pace.unanswered()

    def receive(self, answer: bytes, now: float) -> bool:
        """Whether it is the first receipt for a frame."""
        reference = reference_in(answer)
        if type_of(answer) is not Type.RECEIPT or reference not in self.backlog:
            return False
        if self.backlog.pop(reference).ticket.open(answer).outcome is not Outcome.STORED:
            raise PqcityError("The server rejected a sound batch.")
        self.active.pop(reference, None)
        self.pace.answered(now - self.first_sent[reference])
        self.answered = now
        return True


def drive(
    links: Links,
    backlogs: Mapping[str, Sequence[Sealed]],
    starts: Mapping[str, float] | None = None,
    at_once: float = math.inf,
    window: int = MAX_WINDOW,
) -> Traffic:
    """Nodes begin at their `starts`, which are in order, while fewer than `at_once` are at work."""
    nodes = {name: _Node(backlog, window) for name, backlog in backlogs.items()}
    receipts: dict[str, list[float]] = {name: [] for name in nodes}
    idle = deque((starts or dict.fromkeys(nodes, 0.0)).items())
    deadlines: list[tuple[float, str, bytes, float]] = []
    began = progress = time.monotonic()
    working = 0

    def fill(name: str) -> None:
        node, now = nodes[name], time.monotonic()
        for frame, ticket in node.fill(now):
            deadline = now + node.pace.wait() + len(frame) / SLOW_BYTES_A_SECOND
            heapq.heappush(deadlines, (deadline, name, ticket.reference, now))
            links.send(name, frame)

    while idle or working:
        now = time.monotonic()
        start = began + idle[0][1] if idle and working < at_once else math.inf
        deadline = deadlines[0][0] if deadlines else math.inf
        if arrival := links.receive(min(start, deadline) - now):
            name, answer, at = arrival
            if name in nodes and nodes[name].receive(answer, at):
                receipts[name].append(at - began)
                working, progress = working - (not nodes[name].backlog), at
                fill(name)
        elif start <= deadline:
            working, progress = working + 1, time.monotonic()
            fill(idle.popleft()[0])
        elif working and now > progress + SILENCE_SECONDS:
            raise PqcityError(f"The server stopped answering, with {working} nodes waiting.")
        else:
            _, name, reference, left = heapq.heappop(deadlines)
            nodes[name].expire(reference, left)
            fill(name)
    return Traffic(receipts)
