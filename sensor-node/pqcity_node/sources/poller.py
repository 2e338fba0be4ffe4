"""A SensorThings service as a source: when to poll, sweep and backfill, and when to give up."""

import logging
import random
from contextlib import closing
from pathlib import Path
from threading import Event
from time import monotonic

from pqcity_core.errors import PqcityError

from ..capture import Sink
from .client import Client, Denied
from .config import SourceConfig, seconds
from .datastreams import catalogue
from .dialect import BY_ID, BY_TIME, discover, sample
from .feed import Feed
from .handover import Stopped

log = logging.getLogger(__name__)

SWEEP_SECONDS = 12 * 3600
GLANCE_SECONDS = 600  # how often the recent past is read again, and how much of it
MODEST_BACKLOG = 20_000  # readings; backfill waits above this
ONCE_SECONDS = 30  # of faults with no progress, before `once` gives up
MAX_BACK_OFF_SECONDS = 300


class Poller:
    def __init__(self, config: SourceConfig, folder: Path) -> None:
        self._config = config
        self._client = Client(config, folder)
        self.name = config.name or self._client.address.service
        self._interval = seconds(config.interval)
        self._sweep_due = 0.0
        self._failing_since: float | None = None

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        self._client.stop = stop
        reported, progress = "", None
        with closing(self._client):
            while not stop.is_set():
                try:
                    with closing(Feed(self.name, self._config, self._client, sink)) as feed:
                        (self._finish if once else self._follow)(feed, sink, stop)
                    sink.report(self.name, None)
                    return
                except Stopped:
                    return
                except PqcityError as error:
                    if self._failing_since is None or str(error) != reported:
                        log.warning("%s: %s", self.name, reported := str(error))
                    sink.report(self.name, reported)
                    if progress != (progress := sink.cursor(self.name)) or not self._failing_since:
                        self._failing_since = monotonic()
                    failing = monotonic() - self._failing_since
                    if once and (isinstance(error, Denied) or failing >= ONCE_SECONDS):
                        raise PqcityError(f"{self.name}: {error}") from None
                    wait = min(0.5 + failing / 2, 5 if once else MAX_BACK_OFF_SECONDS)
                    stop.wait(wait * random.uniform(0.7, 1))

    def check(self) -> str:
        client, config = self._client, self._config
        with closing(client):
            try:
                dialect = discover(client, set())
                if not sample(client, dialect.target(top=min(dialect.top, 1))):
                    return f"{self.name} answers, but has no observations yet"
                ids = list(map(str, config.datastreams))
                if ids or config.filter:
                    found = catalogue(client, dialect, ids, config.filter)
                    if not found or (not config.filter and len(found) < len(set(ids))):
                        missing = ", ".join(id for id in ids if id not in found)
                        raise Denied(
                            f"No Datastream matches {config.filter or missing}. Correct it."
                        )
            except PqcityError as error:
                raise PqcityError(f"{self.name}: {error}") from None
        if not dialect.filters:
            return f"{self.name} serves observations but cannot filter, so every poll is a long one"
        paging = {BY_TIME: "time", BY_ID: "id"}.get(dialect.order, "nextLink")
        return f"{self.name} serves observations, filtered by time and paged by {paging}"

    def _finish(self, feed: Feed, sink: Sink, stop: Event) -> None:
        while feed.cursor.backfill:
            if feed.dialect.filters:
                feed.poll()
            self._backfill(feed, sink, stop, monotonic() + self._interval)
        for _ in range(3):  # a walk by nextLinks misses what is inserted behind it
            if not feed.sweep() or feed.dialect.order == BY_TIME:
                break
        if feed.strangers:
            feed.describe()
        if feed.cursor.newest <= feed.cursor.start and self._config.since is None:
            log.warning("%s has no recent observations. For older ones, use --since.", self.name)

    def _follow(self, feed: Feed, sink: Sink, stop: Event) -> None:
        glanced, glance_due = feed.cursor.newest, monotonic() + GLANCE_SECONDS
        described = monotonic()
        while True:
            began = monotonic()
            feed.poll()
            rest = self._interval if feed.dialect.filters else 4 * (monotonic() - began)
            if began >= self._sweep_due and not feed.cursor.backfill:
                self._sweep(feed)
            elif began >= glance_due:
                mark, glanced = glanced, feed.cursor.newest
                feed.look_back(mark - GLANCE_SECONDS)
                glance_due = began + GLANCE_SECONDS
            if feed.strangers or began > described + SWEEP_SECONDS:
                feed.describe()
                described = began
            sink.report(self.name, None)
            self._failing_since = None
            due = began + max(self._interval, rest)
            self._backfill(feed, sink, stop, due)
            if stop.wait(due - monotonic()):
                raise Stopped

    def _sweep(self, feed: Feed) -> None:
        began = monotonic()
        self._sweep_due = began + GLANCE_SECONDS  # if it fails, it must not starve the polls
        feed.sweep()
        if self._config.sweep is not None:
            self._sweep_due = began + seconds(self._config.sweep)
        elif self._client.address.loopback:  # asking is free, so only the processor's time counts
            self._sweep_due = began + min(50 * (monotonic() - began), SWEEP_SECONDS)
        else:
            self._sweep_due = began + SWEEP_SECONDS

    def _backfill(self, feed: Feed, sink: Sink, stop: Event, due: float) -> None:
        """Until the next poll is due, but a page at least if there is room."""
        while feed.cursor.backfill:
            if sink.backlog() < MODEST_BACKLOG:
                feed.backfill()
            elif stop.wait(0.05):
                raise Stopped
            if monotonic() >= due:
                return
