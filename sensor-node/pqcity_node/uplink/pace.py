"""How long to wait for an answer, and how many to wait for at once."""

import random

from pqcity_core.rate import Bucket

MIN_WAIT = 2.0
MAX_WAIT = 300.0
MAX_WINDOW = 32
WINDOW_BYTES = 2_000_000  # a further frame leaves only while less than this is unanswered
QUEUE_SECONDS = 8.0  # the window stops growing once answers take this long
UNANSWERED_BYTES, UNANSWERED_BYTES_A_SECOND = 4_000_000, 100  # of batches: 8.6 MB a day
QUICK_RETRIES = 3  # new connections in a row that cut the back-off short


class Pace:
    def __init__(self) -> None:
        self.window = 1
        self.failures = 0  # waits in a row that ended with no answer
        self._round_trip = 0.0

    def wait(self) -> float:
        """Beyond what the bytes take on a slow link. With jitter, to keep a fleet out of step."""
        seconds = max(MIN_WAIT, 3 * self._round_trip) * 2.0 ** min(self.failures, 10)
        return min(seconds, MAX_WAIT) * random.uniform(0.75, 1.25)

    def answered(self, round_trip: float) -> None:
        self._round_trip = max(round_trip, 0.8 * self._round_trip)
        self.window += 1 if round_trip < QUEUE_SECONDS else -1
        self.window = min(max(self.window, 1), MAX_WINDOW)
        self.failures = 0

    def unanswered(self) -> None:
        self.window = 1
        self.failures += 1


class Allowance:
    """Bounds what a node spends while nothing authentic comes back, whatever the broker does."""

    def __init__(self) -> None:
        self._bytes = Bucket(UNANSWERED_BYTES, UNANSWERED_BYTES_A_SECOND)
        self._quick_retries = QUICK_RETRIES

    def may_skip_back_off(self) -> bool:
        """Whether a new connection may cut the back-off short."""
        self._quick_retries -= 1
        return self._quick_retries >= 0

    def may_send(self, now: float) -> bool:
        return self._bytes.take(now, 0)

    def sent(self, size: int) -> None:
        self._bytes.give(-size)

    def answered(self) -> None:
        self._quick_retries = QUICK_RETRIES

    def receipted(self, size: int) -> None:
        """Gives back more than it took, so that a lossy link is not held up."""
        self._bytes.give(4 * size)
