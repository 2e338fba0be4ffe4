"""Follows the feed for one target. Its cursor moves only over what the target has answered for."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event
from urllib.parse import parse_qs, urlsplit

from msgspec import structs

from pqcity_core.rate import Bucket
from pqcity_core.transport import pauses

from ... import store
from ...config.forward import Target
from ...query import feed
from ...store import Database, cursors, resends
from ..background import describe
from . import refusals
from .choice import Choice
from .influx import Influx
from .mqtt import Mqtt
from .sender import AllRefused, Failed, InternalError, Item, Outcome, Sender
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
DOUBT_ROWS = 16  # of a page, after one that was refused from its start


class Forwarder:
    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._certificate = folder, None
        if target.certificate:
            self._certificate = folder / target.certificate
            target = structs.replace(target, certificate=str(self._certificate))
        self._advice = _advice(target)
        self._name, self._sender = target.name, SENDERS[target.type](target)
        self._settled, self._choose = 0, Choice(target.selection()).among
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
        """Sends one page of new readings, and one of those whose values have changed. False if
        there was nothing to send."""
        if time.monotonic() - self._used > IDLE_SECONDS:
            self._sender.close()
        if (start := cursors.position(db, self._name)) is None:
            return False
        has_more = self._send_new(db, start)
        return self._send_again(db, start) or has_more

    def _send_again(self, db: Database, position: int) -> bool:
        if not (resend := resends.due(db, self._name, position, self._rows)):
            return False
        if resend.series_id not in self._choose(db, [resend.series_id]):
            resends.drop(db, resend.id)
            return True
        items = [
            Item(*each, resend.turn) for each in feed.again(db, [*resend.readings], PAGE_BYTES)
        ]
        settled: list[Outcome] = []
        try:
            if items:
                self._send(db, items, settled)
        finally:
            if done := [item.entry.id for each in settled for item in each.items]:
                resends.advance(db, resend, done[-1], *self._tally(settled))
        self._rows = min(PAGE_ROWS, max(DOUBT_ROWS, 2 * len(done)))
        return True

    def _send_new(self, db: Database, start: int) -> bool:
        if start >= self._settled:
            self._settled = feed.settled(db, start)
            if start >= self._settled:
                return False
        items, end = self._page(db, start, self._rows)
        if not items:
            self._save(db, start, end, [])
            self._rows = min(PAGE_ROWS, 2 * self._rows)
            return end < self._settled
        settled: list[Outcome] = []
        try:
            self._send(db, items, settled)
        finally:
            if done := sum(len(each.items) for each in settled):
                self._save(db, start, items[done].entry.id - 1 if items[done:] else end, settled)
        self._rows = min(PAGE_ROWS, max(DOUBT_ROWS, 2 * done) if items[done:] else 2 * self._rows)
        return end < self._settled or done < len(items)

    def note_failure(self, db: Database | None, error: Exception) -> None:
        self._rows, self._settled = DOUBT_ROWS if isinstance(error, AllRefused) else 1, 0
        self._sender.close()
        if (reason := describe(error)).startswith(("HTTP 400", "Connection reset")):
            reason += self._advice
        if reason != self._error and self._warnings.take(time.monotonic()):
            log.warning("forwarding to %s fails, and will be tried again: %s", self._name, reason)
        self._error = reason
        if db:
            with suppress(Exception):  # the database may be what failed
                cursors.note_error(db, self._name, reason)

    def _page(self, db: Database, after: int, rows: int) -> tuple[list[Item], int]:
        """The next items, and the id up to which there are no others."""
        pairs, end = feed.page(db, after, self._settled, rows, PAGE_BYTES, self._choose)
        return [Item(*each) for each in pairs], end

    def _send(self, db: Database, items: Sequence[Item], settled: list[Outcome]) -> None:
        """Fills `settled` with what the cursor may pass, which counts even if this raises."""
        if self._certificate and not self._certificate.is_file():
            raise Failed(f"its `certificate`, {self._certificate}, is missing")
        outcomes: list[Outcome] = []
        deadline = time.monotonic() + SAVE_SECONDS
        try:
            for outcome in self._sender.send(items):
                outcomes.append(outcome)
                if time.monotonic() > deadline:
                    break
        except InternalError as error:
            later = self._some_after(db, items[0])
            if len(items) > 1 or not refusals.fails_alone(self._sender, items[0], later):
                raise
            settled.append(Outcome(items, str(error)))
            return
        finally:
            settled += refusals.before_any_refusal(outcomes)
            self._used = time.monotonic()
        later = self._some_after(db, outcomes[-1].items[-1])
        settled[:] = refusals.confirmed(self._sender, outcomes, later)
        if not settled:
            raise AllRefused(f"{outcomes[0].refusal}, and it takes no later reading")

    def _some_after(self, db: Database, item: Item) -> Iterator[Item]:
        """The newest reading, in case only old ones are refused, and then any of the next page.
        A correction must not overtake the version that it corrects, so it is neither. Nor may a
        version follow its correction, as it would behind a reading that goes again."""

        def originals(after: int) -> list[Item]:
            page: list[Item] = []
            while not page and after < self._settled:  # past the series that are not chosen
                page, after = self._page(db, after, PAGE_ROWS)
            sound = (each for each in page if each.reading.is_current or not item.turn)
            return [each for each in sound if not each.entry.is_correction]

        newest = feed.before_last(db, self._settled, DOUBT_ROWS)
        yield from originals(max(item.entry.id, newest))[-1:]
        if following := originals(item.entry.id):
            yield random.choice(following)

    def _save(self, db: Database, start: int, end: int, outcomes: list[Outcome]) -> None:
        cursors.advance(db, self._name, start, end, *self._tally(outcomes))

    def _tally(self, outcomes: list[Outcome]) -> tuple[int, list[str]]:
        """How many readings were taken, and why each other one was not, which it also logs."""
        sent = sum(len(each.items) for each in outcomes if not each.refusal)
        refused = [
            f"reading {r.observation_id!r} of {r.series.node}, series {r.series.series!r}:"
            f" {each.refusal}"
            for each in outcomes
            for r, *_ in (each.items if each.refusal else ())
        ]
        if refused and self._warnings.take(time.monotonic()):
            log.warning("%s refused %s", self._name, refused[-1])
        if self._error and outcomes:
            self._error = ""
            log.info("forwarding to %s works again", self._name)
        return sent, refused


def _advice(target: Target) -> str:
    """The usual causes of a 400 to everything. After it, a TLS port may reset the connection."""
    url, causes = urlsplit(target.url), []
    if url.scheme == "http":
        causes.append("https://")
    if "/api/v2/" in url.path and not {"org", "orgID"} & parse_qs(url.query).keys():
        causes.append("an org= parameter")
    return f". Its `url` may need {' or '.join(causes)}" if causes else ""
