"""The bytes that trials may still cost this node.

They are paid on the card before they are spent, and come back only as the node runs, by its
monotonic clock. So no restart and no date, true or false, adds to them.
"""

import math
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

FILE = "trials.json"
MONTH_SECONDS = 30 * 86_400
PAID_AHEAD_BYTES = 128_000  # which spares the card a write for each message
SAVE_SECONDS = 3600  # between notes of what has come back


class _Saved(Struct):
    spent: int


class TrialCap:
    def __init__(self, folder: Path) -> None:
        self._path, self._paid = folder / FILE, 0.0
        try:
            self._paid = files.load(self._path, _Saved).spent
        except FileNotFoundError:
            pass
        except (PqcityError, OSError):
            self._paid = math.inf
        self._spent, self._limit = self._paid, 0.0
        self._counted: float | None = None
        self._save_due = 0.0

    @property
    def left(self) -> int:
        return int(max(0, self._limit - self._spent))

    def tick(self, mb_a_month: float, now: float) -> None:
        self._limit = mb_a_month * 1e6
        if self._counted is None:
            self._counted, self._save_due = now, now + SAVE_SECONDS
        if self._spent == math.inf and self._limit:  # a damaged file counts as all used up
            self._spent = self._limit
        back = (now - self._counted) * self._limit / MONTH_SECONDS
        self._spent, self._counted = max(0, self._spent - back), now
        if now >= self._save_due and self._spent < self._paid:
            self._save_due = now + SAVE_SECONDS
            self._save(self._spent)

    def spend(self, size: int) -> bool:
        """False, and nothing is counted, if it is too much or the card cannot note it."""
        if size > self.left:
            return False
        if self._spent + size > self._paid:
            self._save(min(self._spent + size + PAID_AHEAD_BYTES, self._limit))
        if is_paid := self._spent + size <= self._paid:
            self._spent += size
        return is_paid

    def _save(self, spent: float) -> None:
        with suppress(OSError):
            files.save(self._path, _Saved(math.ceil(spent)))
            self._paid = math.ceil(spent)
