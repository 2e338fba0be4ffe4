"""When to poll a service over a link that may be metered: when its next row is due."""

from collections.abc import Iterable
from itertools import pairwise
from statistics import median_low

from .settings import POLL_SECONDS

LONGEST_WAIT_SECONDS = 900
TIMES_KEPT = 9
LEAST_LEAD, MOST_LEAD = 1 / 64, 1 / 2  # of the period
RETRY_SHARE = 1 / 16  # of the period, between polls for a row that is just overdue


class Rhythm:
    """The period comes from the observations' times. How long after its time a row appears is
    found by trial: each poll comes a little earlier than the last, until one is too early."""

    def __init__(self) -> None:
        self._times: list[float] = []  # newest first
        self._idle = 0.0  # seconds since a poll found something
        self._lead = LEAST_LEAD
        self._was_early = True

    def note(self, times: Iterable[float]) -> None:
        """Times that are closer together than the shortest wait count as one."""
        kept: list[float] = []
        for time in sorted([*self._times, *times], reverse=True):
            if len(kept) < TIMES_KEPT and (not kept or kept[-1] - time >= POLL_SECONDS):
                kept.append(time)
        self._times = kept

    def wait(self, found: bool) -> float:
        """Seconds until the next poll, given whether the last one found anything new."""
        period = median_low([a - b for a, b in pairwise(self._times)] or [0])
        if found:
            self._lead = LEAST_LEAD if self._was_early else min(2 * self._lead, MOST_LEAD)
            self._idle, self._was_early = 0, False
        wait = period * (1 - self._lead) - self._idle
        if wait < 1:
            self._was_early = True
            wait = max(period * RETRY_SHARE, -wait / 2)
        wait = min(max(wait, POLL_SECONDS), LONGEST_WAIT_SECONDS)
        self._idle += wait
        return wait
