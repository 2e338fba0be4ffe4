"""When each source has lately given readings, by the time since boot. Nothing of it is saved."""

from collections import defaultdict, deque
from threading import Lock

GRAIN_SECONDS, KEPT = 5, 256  # which reaches back over 21 minutes
PERIODS, LONGEST_PERIOD = 4, 300


class Activity:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._times = defaultdict[str, deque[float]](lambda: deque(maxlen=KEPT))
        self._lock = Lock()

    def note(self, source: str, now: float) -> None:
        with self._lock:
            times = self._times[source]
            if not times or now - times[-1] >= GRAIN_SECONDS:
                times.append(now)

    def idle_seconds(self, now: float) -> dict[str, float]:
        """Of each source that has given a reading in this run."""
        with self._lock:
            return {source: now - times[-1] for source, times in self._times.items()}

    def steady(self, period: float, now: float) -> list[str]:
        """The sources that gave readings in each of the last few periods."""
        period, wanted = min(period, LONGEST_PERIOD), set(range(PERIODS))
        with self._lock:
            return [
                source
                for source, times in self._times.items()
                if {(now - time) // period for time in times} >= wanted
            ]
