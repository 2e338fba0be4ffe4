"""The batches that are on their way: how many may be, and how long each waits for its receipt."""

import math
from collections import Counter
from typing import NamedTuple

from pqcity_core.protocol.compact import HEAD_BYTES
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.receipt import reference_to
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from .pace import MAX_WINDOW, WINDOW_BYTES, Pace
from .sealing import Sealed

TRIES_IN_TURN = 3  # then later batches go first, in case only this one cannot get through
REMEMBERED_TRIES = 4 * MAX_WINDOW


class Flight(NamedTuple):
    """One try of one batch."""

    sequence: int
    source: str
    sealed: Sealed  # with no more of the frame than its head
    reference: bytes  # by which a hint names it
    suite: Suite
    sent: float
    deadline: float
    wire_bytes: int


class Window:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.flights: dict[int, Flight] = {}  # by sequence, those that are still waited for
        # Recent ones, since a late receipt still counts. A message's key is its reference, and a
        # channel frame's is its head.
        self.tries: dict[bytes, Flight] = {}
        self.timeouts: Counter[int] = Counter()  # by sequence

    @property
    def transit(self) -> float:
        """Seconds that a slow link needs for the largest frame."""
        largest = max((flight.wire_bytes for flight in self.flights.values()), default=0)
        return largest / SLOW_BYTES_A_SECOND

    def room(self) -> int:
        """For how many more frames."""
        if sum(flight.wire_bytes for flight in self.flights.values()) >= WINDOW_BYTES:
            return 0
        return max(0, self._pace.window - len(self.flights))

    def in_turn(self, sequences: list[int]) -> list[int]:
        """Those that are not on their way, in the order in which to send them."""
        due = (sequence for sequence in sequences if sequence not in self.flights)
        return sorted(due, key=lambda sequence: self.timeouts[sequence] // TRIES_IN_TURN)

    def add(self, sequence: int, source: str, sealed: Sealed, suite: Suite, now: float) -> None:
        size, head = len(sealed.frame), sealed.frame[:HEAD_BYTES]
        reference = sealed.ticket.reference if sealed.ticket else reference_to(sealed.frame)
        deadline = now + sealed.signing_seconds + self._pace.wait() + size / SLOW_BYTES_A_SECOND
        kept = sealed._replace(frame=head)
        flight = Flight(sequence, source, kept, reference, suite, now, deadline, size)
        self.flights[sequence] = self.tries[reference if sealed.ticket else head] = flight
        if len(self.tries) > REMEMBERED_TRIES:
            del self.tries[next(iter(self.tries))]

    def named_by(self, reference: bytes) -> Flight | None:
        return next((each for each in self.tries.values() if each.reference == reference), None)

    def receipted(self, key: bytes, now: float) -> Flight:
        flight = self.tries.pop(key)
        self.flights.pop(flight.sequence, None)
        self.timeouts.pop(flight.sequence, None)
        self._pace.answered(now - flight.sent)
        return flight

    def expire(self, now: float, last_answer: float | None) -> bool:
        """Stops waiting for those that are late. True if nothing at all has come since they left,
        in which case only one at a time is tried."""
        late = [flight for flight in self.flights.values() if flight.deadline <= now]
        silent = bool(late) and (last_answer or -math.inf) < max(flight.sent for flight in late)
        if silent:
            self.flights.clear()
            self._pace.unanswered()
        for flight in late:
            self.flights.pop(flight.sequence, None)
            if len(self.timeouts) >= MAX_WINDOW:
                self.timeouts.clear()
            self.timeouts[flight.sequence] += 1
        return silent

    def keep_only(self, epoch: int) -> None:
        """Stops waiting for what was sealed under another epoch."""
        self.flights = {n: each for n, each in self.flights.items() if each.suite.epoch == epoch}

    def forget_all(self) -> None:
        """After this, no receipt for any earlier try counts."""
        self.flights.clear()
        self.tries.clear()
