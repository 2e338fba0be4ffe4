"""Which troubles were told, and what each recipient has yet to be told.

All of it is in one file in `keys/`, so that hosts share it and a restore does not take it back. The
file holds only ids and digests. A notice gets its words from the database as it is sent, so what an
erasure has removed there is never told.
"""

import logging
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path
from threading import RLock

from msgspec import Struct, json, structs

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from ...query.troubles import Trouble
from ...store.troubles import Generation

log = logging.getLogger(__name__)
FILE = "keys/alarms.json"
SAVE_SECONDS = 60  # at most; an event is saved at once
RELAPSE_SECONDS = 7200  # an alarm that returns this soon after its end is flapping
# For how long all must be well before an alarm ends, by the number of its relapses. The start of
# an alarm never waits.
CALM_SECONDS = (0, 120, 900, 3600)
QUEUED = 4  # of each alarm's events, the latest, for a recipient that is down


class Event(Struct, frozen=True):
    key: str  # of the alarm
    topic: str  # events of one topic share a rate
    trouble: int  # its id
    raised: bool  # False if the alarm ends
    number: int = 0  # rises with each event that is queued


class Alarm(Struct):
    """The troubles of one kind that one node or series has, one after another."""

    last: Event  # that was queued
    trouble: int  # the latest, which differs from that of `last` while it flaps
    relapses: int = 0
    ending: Event | None = None  # is queued once the calm has lasted
    ended: float = 0
    muted: bool = False  # it was told before a mute, and is told again how it stands after


class State(Struct):
    alarms: dict[str, Alarm] = {}
    queues: dict[str, dict[str, list[Event]]] = {}  # by recipient, and then by alarm
    events: int = 0
    generation: Generation | None = None  # of the table of troubles
    turn: int = 0  # of the watcher, up to which its changes were observed
    over: set[str] = set()  # crossings that a restore brought back after their end was told


def key_of(trouble: Trouble) -> str:
    """A restore may give a series another id, so this goes by its names."""
    names = trouble.kind, trouble.subject, trouble.node, trouble.source, trouble.series
    return sha256(json.encode(names)).hexdigest()[:24]


def _crossing_of(trouble: Trouble) -> str:
    """Changes with each further reading or mean beyond the limit."""
    return sha256(json.encode([key_of(trouble), trouble.measured])).hexdigest()[:24]


def _event(trouble: Trouble, raised: bool) -> Event:
    return Event(key_of(trouble), f"{trouble.about} {trouble.kind}", trouble.id, raised)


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

    def raised(self) -> list[Event]:
        """Each alarm that holds, with its latest trouble."""
        with self.lock:
            holding = [a for a in self.state.alarms.values() if a.last.raised and not a.ending]
            return [structs.replace(each.last, trouble=each.trouble) for each in holding]

    def note_restore(self, standing: Iterable[Trouble]) -> None:
        """A crossing that holds in the backup, and is no alarm here, has ended since."""
        with self.lock:
            raised = {key for key, alarm in self.state.alarms.items() if alarm.last.raised}
            crossings = (each for each in standing if each.measured is not None and not each.muted)
            self.state.over = {_crossing_of(t) for t in crossings if key_of(t) not in raised}
            self._unsaved = True

    def observe(self, trouble: Trouble) -> None:
        """Takes how it stands, whether or not that has changed. It may have come and gone."""
        if not trouble.alarm or (self.state.over and _crossing_of(trouble) in self.state.over):
            return
        with self.lock:
            event = _event(trouble, raised=True)
            alarm = self.state.alarms.get(event.key)
            if trouble.muted:
                if alarm and alarm.last.raised:
                    alarm.trouble, alarm.ending, alarm.muted = trouble.id, None, True
                    self._calm_since.pop(event.key, None)
                    self._unsaved = True
                return
            if alarm and alarm.last.raised:
                if alarm.muted:
                    alarm.muted, self._unsaved = False, True
                    alarm.last = alarm.last if trouble.ended else self._queue(event)
                if alarm.trouble != trouble.id or trouble.ended is None:
                    self._unsaved |= alarm.trouble != trouble.id
                    alarm.trouble, alarm.ending = trouble.id, None
                    self._calm_since.pop(event.key, None)
            elif trouble.ended is None or trouble.outcome:
                relapses = alarm.relapses + 1 if alarm else 0
                self.state.alarms[event.key] = Alarm(self._queue(event), trouble.id, relapses)
            if trouble.ended is not None:
                self.end(trouble)

    def end(self, trouble: Trouble) -> None:
        """If it was raised. One that has no outcome ends without a word."""
        with self.lock:
            event = _event(trouble, raised=False)
            alarm = self.state.alarms.get(event.key)
            if alarm and alarm.last.raised and not alarm.ending:
                if trouble.outcome:
                    alarm.ending, self._unsaved = event, True
                    self._end_if_calm(alarm)
                else:
                    self.forget(event.key)

    def forget(self, key: str) -> None:
        with self.lock:
            self.state.alarms.pop(key, None)
            self._calm_since.pop(key, None)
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

    def drop(self, recipient: str, events: Iterable[Event]) -> None:
        """They were told, or can never be."""
        with self.lock:
            queue = self.state.queues[recipient]
            for event in events:
                if later := [e for e in queue.pop(event.key, ()) if e != event]:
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
