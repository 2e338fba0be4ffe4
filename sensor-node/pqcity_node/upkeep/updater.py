"""Follows the server's offer of a release, and keeps true what the node reports of it.

The attempt in hand is on the card. So a download resumes after a restart, a return is reported by
the version that came back, and a release that failed is not fetched again until the operator
orders another attempt.
"""

import errno
import logging
import math
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.update_report import (
    MAX_REASON_CHARACTERS,
    Stage,
    UpdateOffer,
    UpdateReport,
)
from pqcity_core.rate import Bucket

from ..outbox import Outbox
from ..outbox.sink import OutboxFull
from ..uplink.session import Session
from .versions import layout
from .versions.updates import NOT_PACKAGED, Updates

if TYPE_CHECKING:
    from .fetcher import Fetcher

log = logging.getLogger(__name__)
FILE = "update.json"
LOOK_SECONDS, IDLE_LOOK_SECONDS = 1, 30  # at root's files, with and without an attempt under way
KEPT_SECONDS = 3 * 86_400  # for which a download waits for its offer to come back
LOW_DISK_BYTES = 100_000_000  # or until less than this is free
ATTEMPTS, ATTEMPTS_A_DAY = 10, 4  # at once, and from then on, whatever a stolen server offers
TOO_MANY = "It has been offered too many releases. Try again in six hours."
DISK_FULL = "The disk is too full: it filled up during the download."
_FAILURES = {layout.Stage.REFUSED: Stage.REFUSED, layout.Stage.RETURNED: Stage.RETURNED}


class Attempt(Struct, frozen=True):
    """One version writes it and another reads it, so it may only gain optional fields."""

    offer: UpdateOffer
    earlier_request: str | None = None  # the helper's last, when the node first asked to switch
    failure: str = ""  # a `Stage`
    reason: str = ""
    attempts_left: float = ATTEMPTS  # so that the restarts of a probation earn none

    def covers(self, offer: UpdateOffer) -> bool:
        """A server that was restored from a backup may offer an earlier attempt."""
        is_earlier = self.failure and offer.release == self.offer.release
        return offer.attempt <= self.offer.attempt if is_earlier else offer == self.offer


class Updater:
    def __init__(
        self,
        folder: Path,
        updates: Updates,
        session: Session,
        outbox: Outbox,
        wake: Callable[[], None],
        now: float,
    ) -> None:
        """`wake` may be called on any thread."""
        self._folder, self._updates, self._session, self._wake = folder, updates, session, wake
        self._exchange, self._outbox = session.updates, outbox
        self._idle = _idle_report(updates)
        self._attempt: Attempt | None = None
        with suppress(OSError, PqcityError):
            self._attempt = files.load(folder / FILE, Attempt)
        self.fetcher: Fetcher | None = None
        self._blocked_by = Stage.IDLE  # or why it can fetch nothing now
        self._looked = -math.inf
        self._unoffered_since: float | None = None
        self._attempts = Bucket(ATTEMPTS, ATTEMPTS_A_DAY / 86_400)
        self._attempts.take(now, ATTEMPTS - self._attempt.attempts_left if self._attempt else 0)
        self.poll(now, 0)  # so that the first sync is true

    def poll(self, now: float, largest_frame: int) -> list[bytes]:
        """A fetch, if one is due. No failure of an update stops the node."""
        frames = list[bytes]()
        try:
            self._look(now)
            if fetcher := self._follow_offer(now):
                frames = fetcher.poll(now, largest_frame)
            self._switch_if_cleared()
        except Exception as error:
            self._refuse(error)
        self._exchange.report = self._report()
        return frames

    def receive(self, frame: bytes, now: float) -> None:
        if self.fetcher:
            self.fetcher.receive(frame, now)

    def close(self) -> None:
        if self.fetcher:
            self.fetcher.close()
        self.fetcher = None

    @property
    def _is_offered(self) -> bool:
        attempt = self._attempt
        return bool(attempt and not attempt.failure and attempt.offer == self._exchange.offer)

    def _look(self, now: float) -> None:
        """At what root has decided, and at whether a download is still worth keeping."""
        attempt, updates = self._attempt, self._updates
        is_under_way = updates.on_probation or (attempt and not attempt.failure)
        if now < self._looked + (LOOK_SECONDS if is_under_way else IDLE_LOOK_SECONDS):
            return
        self._looked, self._blocked_by = now, _blocked_by(updates)
        if not attempt or self._blocked_by:
            return
        if attempt.offer.version == self._idle.version:
            self._end(None)
        elif not attempt.failure:
            if verdict := self._verdict(attempt):
                if verdict.failure == Stage.RETURNED:
                    with suppress(OutboxFull):  # the fault may have been in how it sent them
                        self._outbox.release()
                self._end(verdict)
            elif self._is_abandoned(now):
                self._end(None)

    def _verdict(self, attempt: Attempt) -> Attempt | None:
        outcome = None if attempt.earlier_request is None else self._updates.outcome()
        if outcome and outcome.request != attempt.earlier_request and outcome.stage in _FAILURES:
            return structs.replace(attempt, failure=_FAILURES[outcome.stage], reason=outcome.reason)
        return None

    def _is_abandoned(self, now: float) -> bool:
        if self._is_offered or not self._exchange.told:
            self._unoffered_since = None
            return False
        if self._unoffered_since is None:
            self._unoffered_since = now
        is_short_of_room = shutil.disk_usage(self._folder).free < LOW_DISK_BYTES
        return is_short_of_room or now - self._unoffered_since > KEPT_SECONDS

    def _follow_offer(self, now: float) -> "Fetcher | None":
        """The fetcher, if it is to go on."""
        offer, attempt = self._exchange.offer, self._attempt
        if not offer or self._blocked_by or offer.version == self._idle.version:
            return None
        if not (attempt and attempt.covers(offer)):
            self.close()
            if not (attempt and attempt.offer.release == offer.release):
                self._updates.staging().clear()
            if not self._attempts.take(now):  # the card is spared
                self._attempt = Attempt(offer, failure=Stage.REFUSED, reason=TOO_MANY)
                return None
            self._attempt = Attempt(offer, attempts_left=self._attempts.tokens)
            files.save(self._folder / FILE, self._attempt)
            log.info("fetching version %s", offer.version)
        if not self._is_offered:
            return None
        if not self.fetcher:
            from .fetcher import Fetcher

            staging = self._updates.staging()
            self.fetcher = Fetcher(self._folder, staging, self._session, offer, self._wake)
        return self.fetcher

    def _switch_if_cleared(self) -> None:
        """Only once the server has heard that the node is ready, and has repeated its offer."""
        attempt, told = self._attempt, self._exchange.told
        is_told = attempt and told and (told.stage, told.offer) == (Stage.READY, attempt.offer)
        staged = self.fetcher.staged if self.fetcher and is_told and self._is_offered else None
        if attempt and staged and attempt.earlier_request is None:
            last = self._updates.outcome()
            self._attempt = structs.replace(attempt, earlier_request=last.request if last else "")
            files.save(self._folder / FILE, self._attempt)
        self._updates.switch(staged)

    def _report(self) -> UpdateReport:
        attempt = self._attempt
        if self._blocked_by or not attempt:
            return structs.replace(self._idle, stage=self._blocked_by)
        if attempt.failure:
            reason = attempt.reason[:MAX_REASON_CHARACTERS]
            stage, offer = attempt.failure, attempt.offer
            return structs.replace(self._idle, stage=stage, offer=offer, reason=reason)
        if self._exchange.told and not self._is_offered:
            return self._idle
        stage = Stage.READY if self.fetcher and self.fetcher.staged else Stage.FETCHING
        return structs.replace(self._idle, stage=stage, offer=attempt.offer)

    def _refuse(self, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = DISK_FULL
        elif isinstance(error, PqcityError):
            reason = str(error)
        else:
            reason = self._updates.hide(f"The update failed: {error}")
        if (attempt := self._attempt) and not attempt.failure and not self._updates.on_probation:
            self._end(structs.replace(attempt, failure=Stage.REFUSED, reason=reason))
        else:
            log.warning("%s", reason)

    def _end(self, failed: Attempt | None) -> None:
        """The download goes first, so that there is room to note why."""
        self.close()
        self._attempt = failed
        self._updates.switch(None)
        if failed:
            log.warning("version %s %s: %s", failed.offer.version, failed.failure, failed.reason)
        with suppress(OSError):
            self._updates.staging().clear()
            if failed:
                files.save(self._folder / FILE, failed)
            else:
                (self._folder / FILE).unlink()


def _blocked_by(updates: Updates) -> Stage:
    if updates.on_probation:
        return Stage.PROBATION
    if obstacle := updates.obstacle():
        return Stage.NO_PACKAGE if obstacle == NOT_PACKAGED else Stage.NO_KEY
    return Stage.IDLE


def _idle_report(updates: Updates) -> UpdateReport:
    if build := updates.build:
        return UpdateReport(build.architecture, build.version)
    return UpdateReport("", machine.version())
