"""Which alarms are raised, and what each recipient has yet to be told.

All of it is in one file in `keys/`. So hosts share it, a restore does not take it back, and it is
at hand while the database is not.
"""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from threading import RLock

from msgspec import Struct, structs

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

log = logging.getLogger(__name__)
FILE = "keys/notices.json"
SAVE_SECONDS = 60  # at most; an event is saved at once
RELAPSE_SECONDS = 7200  # an alarm that returns this soon after its end is flapping
# For how long all must be well before an alarm ends, by the number of its relapses. The start of
# an alarm never waits.
CALM_SECONDS = (0, 120, 900, 3600)
QUEUED = 4  # of each alarm's events, the latest, for a recipient that is down


class Event(Struct, frozen=True):
    kind: str
    subject: str  # which node, series or target it is about
    raised: bool  # False if the alarm ends
    time: float
    text: str  # a sentence
    name: str = ""  # of the subject, for a list
    number: int = 0  # rises with each event that is queued

    @property
    def key(self) -> str:
        return f"{self.kind} {self.subject}"


class Alarm(Struct):
    last: Event  # that was queued
    relapses: int = 0
    ending: Event | None = None  # is queued once the calm has lasted
    ended: float = 0


class Pace(Struct):
    """How a series' times relate to the server's clock."""

    time: float  # of a recent reading
    received: float  # of the same one
    usual_delay: float | None = None  # if its readings keep coming very late, or early
    newest: float | None = None  # the time of the last reading that was held to the limits


class State(Struct):
    alarms: dict[str, Alarm] = {}
    queues: dict[str, dict[str, list[Event]]] = {}  # by recipient, and then by alarm
    events: int = 0
    position: int | None = None  # in the feed
    paces: dict[str, Pace] = {}  # of the series that have a limit
    losses: dict[str, tuple[int, float]] = {}  # each forwarding target's, and when they last rose


class Alarms:
    """For any thread. Hold the `lock` to change the `state`."""

    def __init__(
        self, folder: Path, recipients: Iterable[str], monotonic: Callable[[], float]
    ) -> None:
        self._path, self._monotonic, self.lock = folder / FILE, monotonic, RLock()
        self._calm_since: dict[str, float] = {}
        self._saved, self._unsaved, self._save_failed = monotonic(), False, False
        try:
            self.state = files.load(self._path, State) if self._path.exists() else State()
        except PqcityError:
            log.warning("%s is damaged, so alarms that still hold will be told again.", self._path)
            self.state = State()
        # A URL that is new may be an old one mended, so it is told all that any other has not been.
        queues = self.state.queues
        untold = {key: [each.last] for key, each in self.state.alarms.items() if each.last.raised}
        for queue in queues.values():
            untold |= {k: v for k, v in queue.items() if len(v) > len(untold.get(k, ()))}
        self.state.queues = {each: queues.get(each, dict(untold)) for each in recipients}

    def raised(self, *kinds: str) -> list[Event]:
        with self.lock:
            latest = [alarm.last for alarm in self.state.alarms.values()]
        return [event for event in latest if event.raised and event.kind in kinds]

    def observe(self, event: Event) -> None:
        """Takes how things stand, whether or not they have changed."""
        with self.lock:
            alarm = self.state.alarms.get(event.key)
            if alarm and alarm.last.raised:
                if event.raised:
                    alarm.ending = None
                    self._calm_since.pop(event.key, None)
                elif not alarm.ending:
                    alarm.ending, self._unsaved = event, True
                    self._end_if_calm(alarm)
            elif event.raised:
                relapses = alarm.relapses + 1 if alarm else 0
                self.state.alarms[event.key] = Alarm(self._queue(event), relapses)

    def forget(self, event: Event) -> None:
        """Ends an alarm without a word."""
        with self.lock:
            self.state.alarms.pop(event.key, None)
            self._calm_since.pop(event.key, None)
            self._unsaved = True

    def tick(self, now: float) -> None:
        with self.lock:
            for key, alarm in list(self.state.alarms.items()):
                self._end_if_calm(alarm)
                if not alarm.last.raised:
                    alarm.ended = alarm.ended or now
                    if abs(now - alarm.ended) > RELAPSE_SECONDS:
                        del self.state.alarms[key]
            if self._unsaved or self._monotonic() - self._saved >= SAVE_SECONDS:
                self.save()

    def untold(self, recipient: str) -> list[Event]:
        with self.lock:
            events = [each for some in self.state.queues[recipient].values() for each in some]
        return sorted(events, key=lambda event: event.number)

    def told(self, recipient: str, events: Iterable[Event]) -> None:
        with self.lock:
            queue = self.state.queues[recipient]
            for event in events:
                if later := [e for e in queue.pop(event.key, ()) if e.number > event.number]:
                    queue[event.key] = later
            self.save()

    def save(self) -> None:
        """A full disk must not stop the notice that says so."""
        with self.lock:
            self._saved, self._unsaved = self._monotonic(), False
            try:
                files.save(self._path, self.state)
                self._save_failed = False
            except OSError as error:
                if not self._save_failed:
                    log.warning("Notices may be repeated after a restart: %s", error)
                self._save_failed = True

    def _end_if_calm(self, alarm: Alarm) -> None:
        if event := alarm.ending:
            now = self._monotonic()
            calm = now - self._calm_since.setdefault(event.key, now)
            if calm >= CALM_SECONDS[min(alarm.relapses, len(CALM_SECONDS) - 1)]:
                alarm.last, alarm.ending = self._queue(event), None
                del self._calm_since[event.key]

    def _queue(self, event: Event) -> Event:
        self.state.events, self._unsaved = self.state.events + 1, True
        event = structs.replace(event, number=self.state.events)
        for queue in self.state.queues.values():
            queue[event.key] = [*queue.get(event.key, ()), event][-QUEUED:]
        return event
