"""The server's counted time, by which readings and keys age. No single clock can make it jump.

It runs with the monotonic clock, whatever the date says. Time for which the server was off counts
at once if it is short, and otherwise only when the nodes' clocks confirm the date. So a wrong date
can make the server erase late, but never early.

Three nodes confirm a date, or most of a smaller fleet. After an hour, one will do if none
disagrees.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from pqcity_core.disk import files

FILE = "keys/clock.json"
TOLERANCE = 3600  # seconds by which two clocks may differ and still agree
SAVE_SECONDS = 60
WITNESSES = 3  # that confirm a date, or a majority of a smaller fleet
LONE_WITNESS_SECONDS = 3600  # after which one witness will do, if no other disagrees


class SystemClocks(NamedTuple):
    wall: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic


class _Count(Struct):
    elapsed: float
    offset: float  # the date that is believed, less `elapsed`
    confirmed: bool  # whether nodes have ever agreed with that date
    stopped_at: int | None = None  # `elapsed` at a stop whose length is in doubt
    stops: list[tuple[int, float]] = []  # long ones that were confirmed: when, and for how long


def create(folder: Path, now: float, *, confirmed: bool = False) -> None:
    files.save(folder / FILE, _Count(now, 0, confirmed))


class Clock:
    """For one thread. Workers share the file, and each takes the highest count."""

    def __init__(self, folder: Path, system: SystemClocks) -> None:
        self.now, self.monotonic = system
        self._path, self._count = folder / FILE, files.load(folder / FILE, _Count)
        self._ticked = self._saved = self._doubted = self.monotonic()
        self._witnesses: dict[str, float] = {}  # each node's date, less `elapsed`
        count, stopped = self._count, self.doubt
        if 0 < stopped <= TOLERANCE:
            count.elapsed += stopped
        elif stopped > TOLERANCE and count.stopped_at is None:
            # Just beyond all that the last run can have stamped, even if it ended in a crash.
            count.stopped_at = math.ceil(count.elapsed) + SAVE_SECONDS
            count.elapsed = count.stopped_at + 1

    @property
    def doubt(self) -> float:
        """Seconds by which the date is ahead of the one that is believed."""
        return self.now() - self.believed

    @property
    def believed(self) -> float:
        return self._elapsed() + self._count.offset

    @property
    def is_confirmed(self) -> bool:
        """Whether nodes have ever agreed with the date that is believed."""
        return self._count.confirmed

    def stamp(self) -> int:
        return math.ceil(self._elapsed())

    def stamp_of(self, date: float) -> int:
        """A stamp that is no older than `date` is believed to be."""
        count = self._count
        stamp = min(date - count.offset, count.stopped_at or self._elapsed())
        for at, seconds in reversed(count.stops):
            stamp = min(stamp + seconds, at + 1) if at >= stamp else stamp
        return math.ceil(stamp)

    def age(self, stamp: int) -> float:
        """Seconds that have surely passed since `stamp` was taken."""
        stopped = sum(seconds for at, seconds in self._count.stops if at >= stamp)
        return self._elapsed() - stamp + stopped

    def witness(self, node: str, date: float) -> None:
        """`date` is what an authentic node has just said that the time is."""
        self._witnesses[node] = date - self._elapsed()

    def tick(self, fleet: int) -> None:
        """Takes the date for true once it is near enough, or confirmed by a `fleet` of nodes."""
        count, doubt = self._count, self.doubt
        before = count.confirmed, count.stopped_at
        if abs(doubt) <= TOLERANCE:
            self._doubted, count.stopped_at = self._ticked, None
            count.offset += doubt
            count.confirmed = count.confirmed or self._is_confirmed(fleet)
        elif self._is_confirmed(fleet):
            # A date that no node ever confirmed may have been the wrong one.
            if count.stopped_at is not None and count.confirmed and doubt > 0:
                count.stops.append((count.stopped_at, doubt))
            count.offset, count.confirmed, count.stopped_at = count.offset + doubt, True, None
        if self._ticked - self._saved >= SAVE_SECONDS or before != (
            count.confirmed,
            count.stopped_at,
        ):
            self.save()

    def save(self) -> None:
        with files.wait_for_lock(self._path.with_suffix(".lock")):
            shared, elapsed = files.load(self._path, _Count), self._elapsed()
            if len(shared.stops) > len(self._count.stops):  # another worker has had witnesses
                self._count = structs.replace(shared, elapsed=elapsed)
            if shared.elapsed > elapsed:
                self._count.elapsed, self._count.offset = shared.elapsed, shared.offset
            files.save(self._path, self._count)
        self._saved = self._ticked

    def _elapsed(self) -> float:
        step, self._ticked = (now := self.monotonic()) - self._ticked, now
        if 0 < step <= TOLERANCE:  # even this clock can jump, as in a virtual machine
            self._count.elapsed += step
        return self._count.elapsed

    def _is_confirmed(self, fleet: int) -> bool:
        offset = self.now() - self._elapsed()
        agree = sum(abs(each - offset) <= TOLERANCE for each in self._witnesses.values())
        against = len(self._witnesses) - agree
        one_will_do = self._ticked - self._doubted > LONE_WITNESS_SECONDS and not against
        return agree > against and (one_will_do or agree >= min(WITNESSES, fleet // 2 + 1))
