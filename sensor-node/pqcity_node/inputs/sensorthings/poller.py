"""A SensorThings service as a source: when to poll, sweep and backfill, and when to give up.

A poll reads from the newest time seen, and every 10 minutes from 10 minutes earlier. A sweep reads
from `look_back` before the last sweep. A row that is dated in the future is delivered, and does not
move the cursor.
"""

import logging
import math
import random
from contextlib import closing, suppress
from pathlib import Path
from threading import Event
from time import monotonic

from pqcity_core.errors import PqcityError

from ...outbox.sink import Sink
from ...readings.durations import seconds
from ..base.handover import Stopped
from . import resets
from .client import Client, Denied, Refused
from .datastreams import catalogue
from .dialect import BY_ID, BY_TIME, discover, sample
from .expansion import FalseExpansion
from .feed import Feed
from .rhythm import Rhythm
from .settings import SensorThingsSettings

log = logging.getLogger(__name__)

SWEEP_SECONDS = 12 * 3600
RECENT_SECONDS = 600  # how often a poll reads the recent past again, and how much of it
BUSY_SWEEP_ROWS = 100  # new ones
MODEST_BACKLOG = 20_000  # readings; backfill waits above this
ONCE_SECONDS = 30  # of faults with no progress, before `once` gives up
MAX_BACK_OFF_SECONDS = 300


class Poller:
    def __init__(self, config: SensorThingsSettings, folder: Path) -> None:
        self._config = config
        self._client = Client(config, folder)
        self.name = config.name or self._client.address.service
        self._interval = config.poll_seconds
        self._rhythm = Rhythm()
        self._poll_due = self._sweep_due = self._recent_due = 0.0
        self._recent_until = math.inf  # the newest time when the recent past was last read
        self._last_found, self._last_sweep = monotonic(), -math.inf
        self._busy_sweeps = 0  # in a row
        self._warning: str | None = None
        self._failing_since: float | None = None

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        self._client.stop = stop
        feed, made, progress, false_expansion = None, 0.0, None, False
        with closing(self._client), suppress(Stopped):
            while not stop.is_set():
                try:
                    # Made anew now and then, since services and their Datastreams change.
                    if feed is None or (not once and monotonic() > made + SWEEP_SECONDS):
                        feed = Feed(self.name, self._config, self._client, sink, self._rhythm)
                        made = monotonic()
                    if false_expansion:
                        feed.describe()
                        false_expansion = False
                    (self._finish if once else self._turn)(feed, sink, stop)
                    self._warn(sink, feed.warning())
                    self._failing_since = None
                    if once:
                        return
                    stop.wait(self._poll_due - monotonic())
                except resets.IdsWereReset:
                    feed, self._sweep_due = None, 0
                except FalseExpansion:
                    if feed:
                        feed.rewind()
                        false_expansion = True
                except PqcityError as error:
                    sink.report(self.name, str(error))
                    if feed:
                        feed.rewind()
                    if isinstance(error, Refused | Denied):
                        feed = None
                    if once and progress != (progress := self._progress(sink)):
                        self._failing_since = None
                    stop.wait(self._back_off(error, once))

    def _progress(self, sink: Sink) -> bytes | None:
        return sink.cursor(resets.names(self.name, sink).present)

    def _warn(self, sink: Sink, warning: str | None) -> None:
        if warning and warning != self._warning:
            log.warning("%s: %s", self.name, warning)
        self._warning = warning
        sink.report(self.name, warning)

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
                    found = catalogue(client, dialect, ids, config.filter) or {}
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
        feed.find_long_intervals()
        for _ in range(3):  # a walk by nextLinks misses what is inserted behind it
            if not feed.sweep() or feed.dialect.order == BY_TIME:
                break
        if feed.selection.retry_catalogue:
            feed.describe()
        if feed.selection.is_empty:
            raise Denied(feed.warning())
        if feed.cursor.newest <= feed.cursor.start and self._config.since is None:
            log.warning("%s has no recent observations. For older ones, use --since.", self.name)

    def _turn(self, feed: Feed, sink: Sink, stop: Event) -> None:
        began, is_loopback = monotonic(), self._client.address.loopback
        if found := self._poll(feed, began):
            self._last_found = began
        rest = 0 if feed.dialect.filters else 4 * (monotonic() - began)
        if began >= self._sweep_due and not feed.cursor.backfill:
            self._sweep(feed)
        follows_rhythm = self._config.interval is None and not is_loopback
        wait = self._rhythm.wait(found > 0) if follows_rhythm else self._interval
        self._poll_due = began + max(wait, rest)
        self._backfill(feed, sink, stop, self._poll_due)

    def _poll(self, feed: Feed, now: float) -> int:
        """Now and then it takes in the recent past, unless that costs data and is unchanged."""
        if now < self._recent_due:
            return feed.poll()
        if feed.selection.retry_catalogue:
            self._recent_due = now + RECENT_SECONDS
            feed.describe()
        newest = feed.cursor.newest
        if newest == self._recent_until and not self._client.address.loopback:
            return feed.poll()
        found = feed.poll(min(self._recent_until, newest) - RECENT_SECONDS)
        self._recent_until, self._recent_due = feed.cursor.newest, now + RECENT_SECONDS
        return found

    def _sweep(self, feed: Feed) -> None:
        began, config = monotonic(), self._config
        self._sweep_due = began + RECENT_SECONDS  # if it fails, it must not starve the polls
        feed.find_long_intervals()
        is_default = config.sweep is None and not self._client.address.loopback
        # Once a sweep has come `look_back` after the last new row, no row may change any more.
        settled = self._last_sweep > self._last_found + seconds(config.look_back)
        found = 0 if is_default and settled else feed.sweep()
        self._last_sweep, self._last_found = began, began if found else self._last_found
        # Sweeps that are always busy are sending rows whose keys the outbox has no room for.
        self._busy_sweeps = min(self._busy_sweeps + 1, 10) if found >= BUSY_SWEEP_ROWS else 0
        if config.sweep is not None:
            self._sweep_due = began + seconds(config.sweep)
        elif is_default:
            self._sweep_due = began + SWEEP_SECONDS
        else:  # asking is free, so only the processor's time counts
            rest = 50 * (monotonic() - began) * 4 ** max(0, self._busy_sweeps - 1)
            self._sweep_due = began + min(rest, SWEEP_SECONDS)

    def _backfill(self, feed: Feed, sink: Sink, stop: Event, due: float) -> None:
        """Until the next poll is due, but a page at least if there is room."""
        while feed.cursor.backfill:
            if sink.backlog() < MODEST_BACKLOG:
                feed.backfill()
            elif stop.wait(0.05):
                raise Stopped
            if monotonic() >= due:
                return
