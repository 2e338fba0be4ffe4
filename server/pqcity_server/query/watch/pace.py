"""Which readings of a series tell how things stand, and which are only its history."""

from typing import NamedTuple

from ..status import FUTURE_SECONDS

FRESH_SECONDS = 3600  # from a reading's time to its receipt
SAMPLE_SECONDS = 60  # between the readings whose delays are compared


class Reading(NamedTuple):
    id: int
    value: float
    time: float  # its own, or else that of its receipt
    received: float
    is_correction: bool = False

    @property
    def delay(self) -> float:
        return self.received - self.time

    @property
    def is_fresh(self) -> bool:
        return -FUTURE_SECONDS <= self.delay <= FRESH_SECONDS


class Pace:
    """How the times of one series' readings relate to the server's clock."""

    def __init__(self, sample: Reading) -> None:
        self.newest: float | None = None  # the time of the last reading that counted
        self._sample, self._sample_was_late = sample, False
        self._usual_delay: float | None = None  # if its readings keep coming very late, or early

    def counts(self, reading: Reading, is_beyond: bool) -> bool:
        """One of a backfill does not. A fresh one does, and so does the backlog that follows it
        after an outage, and one that keeps a steady delay, as under a wrong clock.

        One that is older than the last to count is a latecomer, or else a clock was put back. In
        doubt it may raise an alarm, and ends none until the series has gone on from there.
        """
        is_late = self.newest is not None and reading.time < self.newest
        has_gone_on = self._sample_was_late
        has_gone_on &= self._keeps_step(reading, is_late)
        usual = self._usual_delay
        is_fresh = reading.is_fresh or (
            usual is not None and abs(reading.delay - usual) <= FRESH_SECONDS
        )
        if self.newest is None:
            counts = is_fresh
        elif not is_late:
            counts = is_fresh or reading.delay >= 0
        else:
            is_far_back = self.newest - reading.time > 2 * FRESH_SECONDS
            is_news = is_beyond or has_gone_on or is_far_back
            counts = is_fresh and is_news and not reading.is_correction
        if counts:
            self.newest, self._sample_was_late = reading.time, False
        return counts

    def _keeps_step(self, reading: Reading, is_late: bool) -> bool:
        """Whether about as much time has passed for the series as for the server."""
        waited = reading.received - self._sample.received
        if abs(waited) < SAMPLE_SECONDS:
            return False
        in_step = abs(reading.time - self._sample.time - waited) <= waited / 2
        if in_step:
            self._usual_delay = None if reading.is_fresh else reading.delay
        self._sample, self._sample_was_late = reading, is_late
        return in_step
