"""A SensorThings service as a source: when to poll, sweep and backfill, and when to give up."""

import logging
import math
import random
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from time import monotonic

from pqcity_core.errors import PqcityError

from ...capture import Sink
from ..handover import Stopped
from .client import Client, Denied, Refused
from .config import SourceConfig, seconds
from .datastreams import catalogue
from .dialect import BY_ID, BY_TIME, discover, sample
from .expansion import FalseExpansion
from .feed import Feed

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
        self._interval = config.poll_seconds
        self._poll_due = self._sweep_due = self._glance_due = 0.0
        self._glanced = math.inf  # what the newest time was at the last glance
        self._failing_since: float | None = None

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        self._client.stop = stop
        feed, made, progress = None, 0.0, None
        with closing(self._client), suppress(Stopped):
            while not stop.is_set():
                try:
                    # Made anew now and then, since services and their Datastreams change.
                    if feed is None or (not once and monotonic() > made + SWEEP_SECONDS):
                        feed, made = Feed(self.name, self._config, self._client, sink), monotonic()
                    if feed.strangers:
                        feed.describe()
                    (self._finish if once else self._turn)(feed, sink, stop)
                    sink.report(self.name, None)
                    self._failing_since = None
                    if once:
                        return
                    stop.wait(self._poll_due - monotonic())
                except FalseExpansion:
                    if feed:
                        feed.rewind()
                        feed.strangers = True
                except PqcityError as error:
                    sink.report(self.name, str(error))
                    if feed:
                        feed.rewind()
                    if isinstance(error, Refused | Denied):
                        feed = None
                    if once and progress != (progress := sink.cursor(self.name)):
                        self._failing_since = None
                    stop.wait(self._back_off(error, once))

    def _back_off(self, error: PqcityError, once: bool) -> float:
        failing = monotonic() - (self._failing_since or monotonic())
        if once and (isinstance(error, Denied) or failing >= ONCE_SECONDS):
            raise PqcityError(f"{self.name}: {error}") from None
        if self._failing_since is None:
            log.warning("%s: %s", self.name, error)
            self._failing_since = monotonic()
        longest = 5 if once else MAX_BACK_OFF_SECONDS
        return min(0.5 + failing / 2, longest) * random.uniform(0.7, 1)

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

    def _turn(self, feed: Feed, sink: Sink, stop: Event) -> None:
        began = monotonic()
        feed.poll()
        rest = 0 if feed.dialect.filters else 4 * (monotonic() - began)
        if began >= self._sweep_due and not feed.cursor.backfill:
            self._sweep(feed)
        elif began >= self._glance_due:
            newest = feed.cursor.newest
            feed.look_back(min(self._glanced, newest) - GLANCE_SECONDS)
            self._glanced, self._glance_due = newest, began + GLANCE_SECONDS
        self._poll_due = began + max(self._interval, rest)
        self._backfill(feed, sink, stop, self._poll_due)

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
