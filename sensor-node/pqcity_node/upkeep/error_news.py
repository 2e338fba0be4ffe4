"""When a change in a source's error is worth a heartbeat of its own.

A source's first few changes go at once. After those, a change must last before it goes, and twice
as long each time. So a technician who mends and breaks a source sees each step within seconds, and
a source that flaps for days costs one heartbeat every `FORGET_SECONDS` and holds up no other's.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pqcity_core.rate import Bucket

FREE_CHANGES = 8
FIRST_WAIT_SECONDS = 4
FORGET_SECONDS = 900  # one change is forgotten in this time


@dataclass
class _History:
    error: str | None
    since: float  # it has had that error, or none
    changes: float = 0  # that were sent, less those forgotten


class ErrorNews:
    def __init__(self) -> None:
        self._sources: dict[str, _History] = {}
        self._looked: float | None = None
        self._of_all_sources = Bucket(burst=30, per_second=1 / 600)

    def is_due(self, errors: Mapping[str, str], sent: Mapping[str, str], now: float) -> bool:
        """`sent` are the last heartbeat's. If it is due, the caller must send one."""
        forgotten = 0 if self._looked is None else (now - self._looked) / FORGET_SECONDS
        self._looked, due = now, []
        for source in errors.keys() | sent.keys() | self._sources.keys():
            error = errors.get(source)
            history = self._sources.setdefault(source, _History(error, now))
            history.changes = max(0, history.changes - forgotten)
            if history.error != error:
                history.error, history.since = error, now
            if error != sent.get(source):
                if now - history.since >= _wait(history.changes):
                    due.append(history)
            elif not (error or history.changes):
                del self._sources[source]
        if not (due and self._of_all_sources.take(now)):
            return False
        for history in due:
            history.changes += 1
        return True


def _wait(changes: float) -> float:
    over = int(changes) - FREE_CHANGES
    return FIRST_WAIT_SECONDS * 2.0**over if over >= 0 else 0
