"""Budgets, ways to measure one call, and the reference operation that shows the host's speed."""

import os
import sys
from collections.abc import Callable
from hashlib import sha3_256
from statistics import median
from time import perf_counter_ns, thread_time_ns
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Clock = Callable[[Callable[[], Any]], tuple[int, Any]]
"""Makes the call, and gives its cost and its result."""

LEAST_ROUNDS, MOST_ROUNDS = 5, 20
_COUNTER = 999  # the descriptor that benchmark/qemu/count.c serves
_BLOCK = bytes(8192)


class Budget(NamedTuple):
    """For one candidate. However slow it is, it runs in `LEAST_ROUNDS` if `runs` allows."""

    seconds: float
    runs: int = 1000

    @property
    def rounds(self) -> int:
        return min(self.runs, MOST_ROUNDS, max(LEAST_ROUNDS, round(10 * self.seconds)))

    def plan(self, nanoseconds: float) -> tuple[int, int]:
        """For a call that takes that long: in how many rounds it runs, and how often in each."""
        calls = min(self.runs, int(self.seconds * 1e9 / max(nanoseconds, 1)))
        rounds = min(self.rounds, max(LEAST_ROUNDS, calls))
        return rounds, max(1, calls // rounds)


def cpu_clock(call: Callable[[], T], used: Callable[[], int] = thread_time_ns) -> tuple[int, T]:
    """Leaves out any time for which another process had the core.

    Reading the CPU time costs a microsecond or more, so the wall time is the more exact of the two
    whenever it is the shorter.
    """
    before, start = used(), perf_counter_ns()
    result = call()
    return min(perf_counter_ns() - start, used() - before), result


def java_clock(call: Callable[[], T]) -> tuple[int, T]:
    """For a call that waits while Java does the work."""
    from pqcity_crypto.backends.bouncycastle import cpu_time_ns

    return cpu_clock(call, lambda: thread_time_ns() + cpu_time_ns())


def instruction_clock(call: Callable[[], T]) -> tuple[int, T]:
    """Counts instructions. It works only under qemu, with our plugin."""
    start = os.pread(_COUNTER, 8, 0)
    result = call()
    end = os.pread(_COUNTER, 8, 0)
    return int.from_bytes(end, sys.byteorder) - int.from_bytes(start, sys.byteorder), result


def reference_ns() -> float:
    """The time of some fixed work, half in C and half in Python, at this moment."""
    return median(cpu_clock(_reference)[0] for _ in range(9))


def _reference() -> None:
    sha3_256(_BLOCK).digest()
    sum(number & 7 for number in range(600))
