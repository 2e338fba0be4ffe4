"""The one watcher, which stores each trouble when it begins and when it ends.

It has a process of its own, so that it cannot hold up ingest and can tell when ingest hangs. Run as
a module, it takes the server's folder, and the address and port of its `/healthz`.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from threading import Event

from pqcity_core.errors import PqcityError

from . import store
from .config import ServerConfig
from .control.clock import SystemClocks
from .publish import background
from .query import feed, server, troubles
from .query.limits import settings_of
from .query.watch import exceedances, fleet, limits, series, stuck
from .query.watch.book import Book
from .store import Database, hearing, mutes, names, reports
from .store import troubles as table

HEARING_SECONDS, RETRY_SECONDS = 5, 1
DEAF_SECONDS = 10  # before the server is blamed, which leaves a broker time to start
FEED_SECONDS, FLEET_SECONDS, SERIES_SECONDS = 0.5, 2, 5
STUCK_SECONDS = 60
SHARE = 0.05  # of a core at most for each survey, which spaces those of a large city further
FEW_LIMITS = 2000  # with more, they are not reviewed at every step
POSITION_SECONDS = 60  # between writes of the place in the feed, while no trouble changes


def note_start(db: Database, now: float, *, after_a_pause: bool = True) -> None:
    """Inside a transaction: the server runs. A long stop before goes in the history."""
    outage = troubles.outage(db) if after_a_pause else None
    hearing.note_running(db, now)
    if outage and outage.alarm:
        outage.ended, outage.outcome = max(now, outage.since), outage.usual_outcome
        table.write(db, [outage])


class Watcher:
    """Each chore has a thread and a connection, and returns the seconds until it is due again."""

    def __init__(
        self, folder: Path, ingest_fault: Callable[[], str], clocks: SystemClocks | None = None
    ) -> None:
        self._folder, self._ingest_fault = folder, ingest_fault
        self._wall, self._monotonic = clocks or SystemClocks()
        self._connections: list[Database] = []
        self._db = cache(self._connect)
        self._looked = self._heard = self._position_due = self._monotonic()
        self._review_due, self._was_hearing = 0.0, False
        self._limits: limits.Limits | None = None
        self._means: tuple[table.Generation, exceedances.Exceedances] | None = None
        self._generation: table.Generation | None = None
        with (db := self._db("hearing")).transaction():
            note_start(db, self._wall())
        self.chores = [self.listen, self.look_at_fleet, self.look_at_series, self.follow_readings]
        self.chores += [self.look_at_means, self.look_for_stuck]

    def note_stop(self) -> None:
        with suppress(PqcityError):
            hearing.note_stop(self._db("stop"), self._wall())

    def close(self) -> None:
        for db in self._connections:
            db.close()

    def listen(self) -> float:
        """Finds out whether the server can hear its nodes."""
        fault, db = self._ingest_fault(), self._db("hearing")
        now, tick = self._wall(), self._monotonic()
        paused = tick - self._looked > hearing.LATE_SECONDS  # itself, or its database
        deaf_for = 0 if paused else tick - self._heard
        with db.transaction():
            note_start(db, now, after_a_pause=paused)
            mutes.count_down(db, tick - self._looked, now)
            if not fault:
                hearing.note_hearing(db, now, unbroken=self._was_hearing)
            if not fault or deaf_for >= DEAF_SECONDS:
                _report_ingest(db, fault, now - deaf_for)
        self._looked, self._was_hearing = tick, not fault
        if not fault or paused:
            self._heard = tick
        return RETRY_SECONDS if fault else HEARING_SECONDS

    def look_at_fleet(self) -> float:
        began, db, now = time.monotonic(), self._db("fleet"), self._wall()
        if self._is_in_step(db, now):
            reports.report_forwarding_losses(db, now)
            fleet.look(db, book := Book(db, fleet.TROUBLES), self._folder, now)
            _save(db, book)
        return max(FLEET_SECONDS, (time.monotonic() - began) / SHARE)

    def look_at_series(self) -> float:
        began, db, now = time.monotonic(), self._db("series"), self._wall()
        if self._is_in_step(db, now):
            series.look(db, book := Book(db, series.TROUBLES), now)
            _save(db, book)
        return max(SERIES_SECONDS, (time.monotonic() - began) / SHARE)

    def look_for_stuck(self) -> float:
        began, db, now = time.monotonic(), self._db("stuck"), self._wall()
        if self._is_in_step(db, now):
            stuck.look(db, book := Book(db, stuck.TROUBLES), now)
            _save(db, book)
        return max(STUCK_SECONDS, (time.monotonic() - began) / SHARE)

    def look_at_means(self) -> float:
        began, db, now = time.monotonic(), self._db("means"), self._wall()
        if not (self._is_in_step(db, now) and (settings := self._settings_taken_up(db))):
            return SERIES_SECONDS
        book = Book(db, exceedances.TROUBLES)
        # What is in memory is kept only if the look is stored whole.
        kept, self._means = self._means, None
        means = kept[1] if kept and kept[0] == book.generation else exceedances.Exceedances()
        more = means.look(db, book, settings, now)
        if settings_of(self._folder) is not settings:
            return 0
        _save(db, book)
        self._means = book.generation, means
        return 0 if more else max(SERIES_SECONDS, min((time.monotonic() - began) / SHARE, 60))

    def follow_readings(self) -> float:
        db, now, tick = self._db("limits"), self._wall(), self._monotonic()
        # What is in memory is kept only if the step is stored whole.
        gauges, self._limits = self._limits, None
        if not gauges or self._generation != table.generation(db):
            self._generation, self._review_due = table.generation(db), tick
            gauges = limits.Limits(row.position if (row := hearing.read(db)) else 0)
        # Waiting for other workers' commits holds them up, which a city without limits is spared.
        end = feed.newest(db) if gauges.count == 0 else feed.settled(db, gauges.position)
        if end > gauges.position or tick >= self._review_due:
            book = Book(db, limits.TROUBLES)
            if tick >= self._review_due:
                began = time.monotonic()
                gauges.review(db, book, now)
                took = time.monotonic() - began
                self._review_due = tick + took / SHARE * ((gauges.count or 0) > FEW_LIMITS)
            moves = end > gauges.position
            if moves:
                gauges.follow(db, book, end, now)
            if book.generation != self._generation:
                return 0
            if book.has_changes or (moves and tick >= self._position_due):
                with db.transaction():
                    if not book.save(db):
                        return 0
                    hearing.note_position(db, gauges.position)
                self._position_due = tick + POSITION_SECONDS
        self._limits = gauges
        return 0 if gauges.position < end else FEED_SECONDS

    def _settings_taken_up(self, db: Database) -> ServerConfig | None:
        """None until ingest has taken up a saved file. A limit that is saved together with a
        calibration, a unit or `no_data` must not judge the values as they were before."""
        settings = settings_of(self._folder)
        return settings if settings and names.are_labelled(db, settings) else None

    def _is_in_step(self, db: Database, now: float) -> bool:
        """False from a step back of the clock until `listen` has taken it out of the silences."""
        row = hearing.read(db)
        return bool(row and row.looked <= now + hearing.LATE_SECONDS)

    def _connect(self, chore: str) -> Database:
        self._connections.append(store.open_store(self._folder))
        return self._connections[-1]


def _save(db: Database, book: Book) -> None:
    if book.has_changes:
        with db.transaction():
            book.save(db)


def _report_ingest(db: Database, fault: str, since: float) -> None:
    broker = "Its broker is down or hung, so no node is heard through it. Restart the broker."
    other = f"It is running, but not storing readings: {fault}. Its log says more."
    reports.report(db, "broker", broker * (fault == server.HUNG_BROKER), since)
    reports.report(db, "ingest", other * (fault not in ("", server.HUNG_BROKER)), since)


def _run(folder: Path, _: ServerConfig, stop: Event) -> None:
    watcher = Watcher(folder, partial(server.ingest_fault, sys.argv[2], int(sys.argv[3])))
    background.run_chores("watcher", watcher.chores, stop)
    watcher.note_stop()


if __name__ == "__main__":
    background.main("watcher", _run)
