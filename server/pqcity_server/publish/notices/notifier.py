"""Follows the stored troubles, and tells each recipient when one begins and when it ends."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.zones import zone_named

from ... import store
from ...config import ServerConfig
from ...query import limits, mutes, troubles, watch
from ...query.kinds import OF_MEANS
from ...query.troubles import Trouble
from ...store import Database, hearing, reports
from ...store.troubles import generation
from .alarms import Alarms, Event, key_of
from .courier import Courier
from .recipient import Recipient

LOOK_SECONDS = 0.5
ROWS = 2000  # a step
# How long ago a trouble may have ended and still be told: at first, and after `notify` was off.
FIRST_SECONDS, RESUME_SECONDS = 3600, 7 * 86_400


class Notifier:
    """Each chore has a thread and a connection, and returns the seconds until it is due again."""

    def __init__(
        self,
        folder: Path,
        settings: ServerConfig,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._db: Callable[[object], Database] = cache(lambda _: store.open_store(folder))
        numbered = [Recipient(*each) for each in enumerate(settings.recipients, 1)]
        self._rules, self._muted_by = settings.limit, list[int]()
        recipients = {each.key: each for each in numbered}
        # The URLs that only limits name, by their recipients' keys.
        further = [*zip(numbered, settings.recipients, strict=True)][len(settings.notify) :]
        self._of_limits = {each.key: url for each, url in further}
        self._alarms = Alarms(folder, recipients, monotonic)
        self._couriers = [
            Courier(each, self._alarms, zone_named(settings.zone), partial(self._read, each))
            for each in recipients.values()
        ]
        self._is_in_step, self._worked = False, monotonic()
        # The one trouble that cannot be stored.
        self._database = Trouble("database", "It cannot use its database.", wall())
        self.chores: list[Callable[[], float]] = [self._follow]
        self.chores += [partial(self._deliver, courier) for courier in self._couriers]

    def close(self) -> None:
        """Withdraws its own trouble, since `notify` may be gone at the next start."""
        self._alarms.save()
        with suppress(PqcityError):
            reports.report(self._db(self), "notices", None, self._wall())

    def _follow(self) -> float:
        now, more = self._wall(), False
        try:
            db = self._db(None)
            more = self._take_changes(db, now)
            failures = " ".join(each.error for each in self._couriers if each.error)
            reports.report(db, "notices", failures, now)
            failure = "" if watch.is_watched(db, now) else "its watcher writes nothing"
        except (PqcityError, OSError) as error:
            failure = str(error)
        self._track_database_outage(failure, now)
        self._alarms.tick(now)
        return 0 if more else LOOK_SECONDS

    def _take_changes(self, db: Database, now: float) -> bool:
        """Whether more are waiting."""
        alarms, state, watcher = self._alarms, self._alarms.state, hearing.read(db)
        if not watcher:
            return False
        if self._muted_by != (ids := mutes.ids_in_view(db)):
            self._muted_by, self._is_in_step = ids, False
        if not self._is_in_step or state.generation != generation(db):
            self._start_over(db, watcher.turn, now)
        changed, turn = troubles.changed(db, state.turn, ROWS)
        with alarms.lock:
            for each in changed:
                alarms.observe(each)
            state.turn = turn
        return len(changed) == ROWS

    def _start_over(self, db: Database, last_turn: int, now: float) -> None:
        """At a start, when a mute begins or ends, and after an erasure or a restore, which remove
        troubles without an end."""
        alarms, state, current = self._alarms, self._alarms.state, generation(db)
        standing = troubles.select(db, "ended IS NULL AND id > 0")
        if state.generation and state.generation.store != current.store:
            turn = last_turn  # another store, whose past was told when it happened
            alarms.note_restore(standing)
        else:
            since = now - (RESUME_SECONDS if state.generation else FIRST_SECONDS)
            turn = max(min(state.turn, last_turn), troubles.last_turn_before(db, since))
        raised = alarms.raised()
        known = troubles.by_id(db, [event.trouble for event in raised])
        later = {each.id for each in troubles.changed(db, turn, last_turn)[0]}
        with alarms.lock:
            for event in (each for each in raised if each.trouble):
                trouble = known.get(event.trouble)
                if not trouble or key_of(trouble) != event.key:
                    alarms.forget(event.key)
                elif trouble.id not in later:
                    alarms.observe(trouble)
            for trouble in (each for each in standing if each.id not in later):
                alarms.observe(trouble)
            state.turn, state.generation, self._is_in_step = turn, current, True

    def _track_database_outage(self, failure: str, now: float) -> None:
        trouble, tick = self._database, self._monotonic()
        if not failure:
            self._worked = tick
            if trouble.ended is None:
                trouble.ended, trouble.outcome = now, trouble.usual_outcome
            self._alarms.end(trouble)
        elif tick - self._worked > hearing.OUTAGE_SECONDS:
            cause = f"It cannot use its database: {failure}"
            self._database = Trouble("database", cause, now - (tick - self._worked))
            self._alarms.observe(self._database)

    def _read(self, recipient: Recipient, events: Sequence[Event]) -> dict[int, Trouble | None]:
        """The troubles that these tell of, by id: None if it is gone or is not for this recipient,
        and absent if unknown."""
        url = self._of_limits.get(recipient.key)
        found: dict[int, Trouble | None] = {0: None if url else self._database}
        ids = [event.trouble for event in events if event.trouble]
        with suppress(PqcityError):
            held = troubles.by_id(db := self._db(recipient), ids)
            if url:
                held = {id: each for id, each in held.items() if each.kind in OF_MEANS}
                by_line = limits.of_lines(db, self._rules) if held else {}
                held = {id: each for id, each in held.items() if _is_for_url(by_line, each, url)}
            found |= {id: held.get(id) for id in ids}
        return found

    def _deliver(self, courier: Courier) -> float:
        courier.step(self._monotonic())
        return LOOK_SECONDS


def _is_for_url(by_line: dict[int, list[limits.Limit]], trouble: Trouble, url: str) -> bool:
    """Whether the limit that the trouble is about has this URL."""
    own = by_line.get(trouble.series_id or 0, ())
    return any(url in each.notify and each.subject == trouble.subject for each in own)
