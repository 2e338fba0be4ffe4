"""Reads a source's sensors every `interval`, each on its own thread so that none stalls another."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread

from pqcity_core.errors import PqcityError

from ...outbox.sink import OutboxFull, Sink
from ...readings.durations import seconds
from ...readings.reading import Reading, SeriesSettings, stream_items
from ...readings.unusable import Unusable
from .tally import count_unusable

log = logging.getLogger(__name__)
Outcome = Reading | Unusable | PqcityError  # a bad answer is counted; no answer is only reported
Read = Callable[[], Iterable[Outcome]]


class Sampler(ABC):
    def __init__(
        self, name: str, settings: SeriesSettings, interval: float | str, hang_seconds: float
    ) -> None:
        self.name, self._settings, self._interval = name, settings, seconds(interval)
        self._hang_seconds = hang_seconds
        self._stop = Event()
        self._finished: SimpleQueue[tuple[str, list[Outcome]]] = SimpleQueue()
        self._reading_since: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}  # of a read that hangs
        self._faults: dict[str, str] = {}  # by sensor, from its latest read
        self._expected: set[str] = set()  # sensors that are missed when they are gone

    @abstractmethod
    def sensors(self) -> dict[str, Read]:
        """What is attached at present. Raises `PqcityError`, with the remedy, if nothing is."""

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        self._stop, reported = stop, None
        while not stop.is_set():
            due = time.monotonic() + self._interval
            outcomes, problem = self.sample(None if once else due)
            readings = [one for one in outcomes if isinstance(one, Reading)]
            keep(sink, self.name, self._settings, readings)
            if stop.is_set():
                return
            count_unusable(sink, self.name, [one for one in outcomes if isinstance(one, Unusable)])
            sink.report(self.name, problem)
            if once and problem and not readings:
                raise PqcityError(f"{self.name}: {problem}")
            if problem and not reported:
                log.warning("%s: %r", self.name, problem)
            if once:
                return
            reported = problem
            stop.wait(due - time.monotonic())

    @property
    def has_seen_a_sensor(self) -> bool:
        return bool(self._expected)

    def check(self) -> str:
        outcomes, problem = self.sample(None)
        if problem:
            raise PqcityError(f"{self.name}: {problem}")
        count = len({one.series for one in outcomes if isinstance(one, Reading)})
        return f"{self.name} gives {count} series"

    def sample(self, until: float | None) -> tuple[list[Outcome], str | None]:
        """A read of each sensor, and what is wrong. One that outlasts `until` joins the next."""
        try:
            attached, problems = self.sensors(), []
        except PqcityError as error:
            attached, problems = {}, [str(error)]
        self._expected |= attached.keys()
        now = time.monotonic()
        for sensor, read in attached.items():
            if sensor not in self._reading_since or now > self._retry_at[sensor]:
                # A read that hangs cannot be ended, so the wait doubles to keep their number small.
                since = self._reading_since.setdefault(sensor, now)
                self._retry_at[sensor] = now + max(self._hang_seconds, now - since)
                Thread(target=self._read, args=(sensor, read), daemon=True).start()
        outcomes = list(self._collect(until))
        for sensor in sorted(self._expected):
            if sensor not in attached:
                problems.insert(0, f"{sensor} is unplugged.")
            elif self._hangs(sensor):
                problems.append(f"{sensor} hangs.")
            elif fault := self._faults.get(sensor):
                problems.append(fault)
        return outcomes, " ".join(problems) or None

    def _collect(self, until: float | None) -> Iterator[Outcome]:
        while True:
            in_time = until is None or time.monotonic() < until
            waiting = in_time and not all(map(self._hangs, self._reading_since))
            if self._finished.empty() and (self._stop.is_set() or not waiting):
                return
            with suppress(Empty):
                sensor, outcomes = self._finished.get(timeout=0.05)
                self._reading_since.pop(sensor, None)
                faults = (str(one).rstrip(".") for one in outcomes if not isinstance(one, Reading))
                self._faults[sensor] = " ".join(f"{fault}." for fault in dict.fromkeys(faults))
                yield from outcomes

    def _hangs(self, sensor: str) -> bool:
        now = time.monotonic()
        return now - self._reading_since.get(sensor, now) > self._hang_seconds

    def _read(self, sensor: str, read: Read) -> None:
        outcomes: list[Outcome] = []
        try:
            outcomes.extend(read())
        except (Unusable, PqcityError) as fault:
            outcomes.append(fault)
        except Exception as error:  # a fault in one sensor's driver must not end the others
            outcomes.append(PqcityError(f"{sensor}: {error!r}"))
        self._finished.put((sensor, outcomes))


def keep(sink: Sink, source: str, settings: SeriesSettings, readings: list[Reading]) -> None:
    """For readings that cannot be taken again, which a full outbox loses."""
    try:
        if readings:
            sink.capture(source, stream_items(readings, settings))
    except OutboxFull as full:
        sink.count_lost(len(readings), f"{source} could not store them: {full}")
