"""All that the notices do, as chores. Each has a thread, so that none waits for another."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.zones import zone_named

from ... import store
from ...config import ServerConfig
from . import crossings
from .alarms import Alarms
from .faults import TASK, Faults
from .recipient import Courier, Recipient

LOOK_SECONDS = 0.5
SURVEY_SECONDS, SERIES_SECONDS = 2, 60
SURVEY_SHARE = 0.05  # of a core at most, which spaces the surveys of a large fleet further


class Watch:
    def __init__(
        self,
        folder: Path,
        settings: ServerConfig,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._connect = partial(store.open_store, folder)
        numbered = [Recipient(*each) for each in enumerate(settings.notify, 1)]
        recipients = {each.key: each for each in numbered}
        self._alarms = alarms = Alarms(folder, recipients, monotonic)
        zone = zone_named(settings.zone)
        self._couriers = [Courier(each, alarms, zone) for each in recipients.values()]
        self._crossings = crossings.Crossings(alarms)
        self._faults = Faults(folder, alarms, monotonic)
        self._series_due = monotonic()
        # Each returns the seconds until it is due again.
        self.chores: list[Callable[[], float]] = [self._follow, self._survey]
        self.chores += [partial(self._deliver, courier) for courier in self._couriers]

    def close(self) -> None:
        """Clears the failure from `server status`, since `notify` may be gone at the next start."""
        self._alarms.save()
        self._show_failure("")

    @cached_property
    def _feed_db(self) -> store.Database:
        """Not read-only, or PostgreSQL would take its snapshot before the barrier."""
        return self._connect()

    @cached_property
    def _survey_db(self) -> store.Database:
        return self._connect()

    def _follow(self) -> float:
        more = False
        with suppress(PqcityError):  # the survey reports the database
            more = self._crossings.step(self._feed_db, self._wall())
        self._alarms.tick(self._wall())
        return 0 if more else LOOK_SECONDS

    def _survey(self) -> float:
        began = time.monotonic()
        try:
            self._faults.survey(self._survey_db, self._wall())
            self._crossings.end_unwatched(self._survey_db, self._wall())
            took = time.monotonic() - began
            if self._monotonic() >= self._series_due:
                self._faults.survey_series(self._survey_db)
                pause = (time.monotonic() - began) / SURVEY_SHARE
                self._series_due = self._monotonic() + max(SERIES_SECONDS, pause)
        except (PqcityError, OSError) as error:
            self._faults.database_failed(str(error), self._wall())
            return SURVEY_SECONDS
        self._show_failure(" ".join(each.error for each in self._couriers if each.error))
        return max(SURVEY_SECONDS, took / SURVEY_SHARE)

    def _deliver(self, courier: Courier) -> float:
        courier.step(self._monotonic())
        return LOOK_SECONDS

    def _show_failure(self, failure: str) -> None:
        with suppress(PqcityError):
            db = self._survey_db
            if failure != (db.value("SELECT detail FROM task WHERE name = ?", TASK) or ""):
                db.note_task(TASK, self._wall(), not failure, failure)
