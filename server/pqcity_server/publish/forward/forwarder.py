"""Follows the feed for one target. Its cursor moves only over what the target has answered for."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from msgspec import structs

from pqcity_core.rate import Bucket
from pqcity_core.transport import pauses

from ... import store
from ...config.forward import Target
from ...query import feed
from ...store import Database, cursors
from ..background import describe
from .influx import Influx
from .mqtt import Mqtt
from .sender import Failed, InternalError, Item, Outcome, Sender
from .sensorthings import SensorThings
from .webhook import Webhook

log = logging.getLogger(__name__)
SENDERS: dict[str, Callable[[Target], Sender]] = {
    "webhook": Webhook,
    "influx": Influx,
    "mqtt": Mqtt,
    "sensorthings": SensorThings,
}
PAGE_ROWS = 1000
PAGE_BYTES = 500_000  # of readings' text, unless one alone is larger
LOOK_SECONDS = 0.5
SAVE_SECONDS = 1  # of sending, after which the cursor is saved
IDLE_SECONDS = 30  # after which the connection is closed
# Which tries are of the suspect reading. The order is uneven, so that a balancer that takes turns
# between a sound and a broken server cannot pass for a fault in the reading.
SUSPECT_TRIES = [each == "s" for each in "-ss--s-sss--s-ss-s"]


class Forwarder:
    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._certificate = folder, None
        if target.certificate:
            self._certificate = folder / target.certificate
            target = structs.replace(target, certificate=str(self._certificate))
        self._name, self._sender = target.name, SENDERS[target.type](target)
        self._settled = 0
        self._rows = PAGE_ROWS  # falls to 1 at a failure, and doubles with each success
        self._used, self._error = time.monotonic(), ""
        self._warnings = Bucket(burst=3, per_second=1 / 600)

    def run(self, stop: Event) -> None:
        db, waits = None, pauses()
        while not stop.is_set():
            try:
                db = db or store.open_store(self._folder)
                if not self.step(db):
                    stop.wait(LOOK_SECONDS)
                waits = pauses()
            except Exception as error:
                self.note_failure(db, error)
                stop.wait(next(waits))

    def step(self, db: Database) -> bool:
        """Sends one page. False if there was nothing to send."""
        if time.monotonic() - self._used > IDLE_SECONDS:
            self._sender.close()
        if (start := cursors.position(db, self._name)) is None:
            return False
        if start >= self._settled:
            self._settled = feed.settled(db, start)
            if start >= self._settled:
                return False
        items, end = self._page(db, start, self._rows)
        outcomes: list[Outcome] = []
        try:
            if items:
                self._send(db, items, outcomes)
        finally:
            done = sum(len(each.items) for each in outcomes)
            if done or not items:
                self._save(db, start, items[done].entry.id - 1 if items[done:] else end, outcomes)
        self._rows = min(PAGE_ROWS, 2 * (done if items[done:] else self._rows))
        return end < self._settled or done < len(items)

    def note_failure(self, db: Database | None, error: Exception) -> None:
        self._rows, self._settled = 1, 0
        self._sender.close()
        reason = describe(error)
        if reason != self._error and self._warnings.take(time.monotonic()):
            log.warning("forwarding to %s fails, and will be tried again: %s", self._name, reason)
        self._error = reason
        if db:
            with suppress(Exception):  # the database may be what failed
                cursors.note_error(db, self._name, reason)

    def _page(self, db: Database, after: int, rows: int) -> tuple[list[Item], int]:
        """The next items, and the id up to which there are no others."""
        pairs, end = feed.page(db, after, self._settled, rows, PAGE_BYTES)
        return [Item(*each) for each in pairs], end

    def _send(self, db: Database, items: Sequence[Item], outcomes: list[Outcome]) -> None:
        if self._certificate and not self._certificate.is_file():
            raise Failed(f"its `certificate`, {self._certificate}, is missing")
        deadline = time.monotonic() + SAVE_SECONDS
        try:
            for outcome in self._sender.send(db, items):
                outcomes.append(outcome)
                if time.monotonic() > deadline:
                    break
        except InternalError as error:
            if len(items) > 1 or not self._fails_alone(db, items[0]):
                raise
            outcomes.append(Outcome(items, str(error)))
        self._used = time.monotonic()

    def _fails_alone(self, db: Database, suspect: Item) -> bool:
        """Whether the target keeps failing on this reading while it keeps taking a later one."""
        later = self._page(db, suspect.entry.id, PAGE_ROWS)[0]
        # A correction must not overtake the version that it corrects.
        if not (others := [item for item in later if not item.entry.is_correction]):
            return False
        other = random.choice(others)

        def fails(item: Item) -> bool:
            try:
                return bool(next(self._sender.send(db, [item])).refusal)
            except InternalError:
                return True

        return all(fails(suspect if each else other) == each for each in SUSPECT_TRIES)

    def _save(self, db: Database, start: int, end: int, outcomes: list[Outcome]) -> None:
        sent = sum(len(each.items) for each in outcomes if not each.refusal)
        refusals = [
            f"reading {r.observation_id!r} of {r.series.node}, series {r.series.series!r}:"
            f" {each.refusal}"
            for each in outcomes
            for r, _ in (each.items if each.refusal else ())
        ]
        cursors.advance(db, self._name, start, end, sent, refusals)
        if refusals and self._warnings.take(time.monotonic()):
            log.warning("%s refused %s", self._name, refusals[-1])
        if self._error and outcomes:
            self._error = ""
            log.info("forwarding to %s works again", self._name)
