"""Sends batches until each is receipted. It takes frames and the time, and gives frames back.

A batch is sealed afresh for every try, under whatever the last sync settled. Only an authentic
receipt lets go of it.
"""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.compact import HEAD_BYTES, derive_seed
from pqcity_core.protocol.frames import Reason, Refused, Type, type_of
from pqcity_core.protocol.limits import FIRST_HEARTBEAT
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.receipt import Outcome, Receipt, hinted_reason, reference_in, reference_to
from pqcity_core.protocol.records import NODE_SOURCE, Kind, Record
from pqcity_core.protocol.sync import Terms
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from ..outbox import Outbox, Settled, State
from ..outbox.sink import OutboxFull
from .checkpoints import Checkpoints
from .pace import MAX_WINDOW, WINDOW_BYTES, Allowance, Pace
from .sealing import Sealed, Sealer, message_overhead
from .session import Session
from .settings import UplinkSettings

log = logging.getLogger(__name__)
FAILURES_BEFORE_SYNC = 2
TRIES_IN_TURN = 3  # then later batches go first, in case only this one cannot get through
# After this much, what is sealed leaves, so that the server works while the rest is sealed.
BURST_FRAMES, SIGNING_SECONDS = 8, 0.5
HEARTBEAT = 0  # heartbeats are never in the outbox, so they use its sequence 0


class Flight(NamedTuple):
    """One try of one batch."""

    sequence: int
    source: str
    sealed: Sealed  # with no more of the frame than its head
    reference: bytes  # by which a hint names it
    suite: Suite
    sent: float
    deadline: float
    wire_bytes: int


class Sender:
    def __init__(self, session: Session, outbox: Outbox, config: UplinkSettings) -> None:
        self.session, self.config, self.pace = session, config, Pace()
        self.answered: float | None = None  # when something authentic last came
        self.hinted: Reason | None = None  # unauthenticated; for advice only
        self.unnoted_bytes = 0  # sent since the outbox last noted any
        self.stopping = False  # if set, only checkpoints are sent
        # If set, it sees every receipt, and receipts for messages carry the server's step times.
        self.watch: Callable[[Flight, Receipt, float], None] | None = None
        self._outbox, self._sealer = outbox, Sealer(session, outbox.seed_key)
        self._checkpoints, self._allowance = Checkpoints(outbox), Allowance()
        self._active: dict[int, Flight] = {}
        self._tries: dict[bytes, Flight] = {}  # recent ones, since a late receipt still counts
        self._unanswered_tries: Counter[int] = Counter()
        self._settled: dict[int, Settled] = {}  # until the outbox has them
        self._terms: Terms | None = None  # until the outbox has them
        self._sync_reference = self._sign_reference = b""
        self._news: deque[bytes] = deque(maxlen=64)  # that has been acted on
        self._heartbeat: Record | None = None
        self._heartbeats, self._sign_of_life = FIRST_HEARTBEAT, False
        session.receipted = outbox.receipted

    def beat(self, status: bytes) -> None:
        """Replaces any heartbeat that is still waiting."""
        # Every try is the same batch, so a late receipt counts, and one for an earlier beat cannot.
        self._heartbeat, self._heartbeats = Record(Kind.STATUS, "", status), self._heartbeats + 1

    def show_life(self) -> None:
        """Sends an empty frame on the channel. The server answers only if it has news."""
        self._sign_of_life = True

    def reconnected(self) -> None:
        """What was in flight is gone, so it is sent again at once, a bounded number of times."""
        if self._allowance.may_hurry():
            self._active.clear()
            self.session.reconnected()
            self.pace.failures = self.session.pace.failures = 0

    @property
    def waiting(self) -> bool:
        return bool(self._active) or self.session.waiting

    @property
    def heartbeat_waits(self) -> bool:
        return self._heartbeat is not None

    @property
    def transit(self) -> float:
        """Seconds that a slow link needs for the largest exchange that is still open."""
        largest = max((flight.wire_bytes for flight in self._active.values()), default=0)
        return largest / SLOW_BYTES_A_SECOND + self.session.transit

    def drained(self) -> bool:
        """Whether the node has synced, and all that it is to send is receipted and proved."""
        busy = self._active or self._settled or self._terms or not self.session.suite
        return not (busy or self._ready(1, flush=True) or self._outbox.unproved())

    def poll(self, now: float, *, flush: bool = False) -> list[bytes]:
        """Frames to send now; if any, poll again. With `flush`, nothing waits for its interval."""
        self._expire(now)
        with suppress(OutboxFull):  # on a full disk the backlog must still go out
            self._write_down(now, flush)
        frames = []
        if sync := self.session.poll(now):
            self._sync_reference = reference_to(sync)
            frames.append(sync)
        if suite := self.session.suite:
            with suppress(OutboxFull):
                self._fill_window(suite, now, flush, frames)
            if self._sign_of_life and (channel := self.session.channel_for(now)):
                frames.append(channel.seal(b"")[0])
                self._sign_of_life, self._sign_reference = False, reference_to(frames[-1])
        self.unnoted_bytes += sum(map(len, frames))
        return frames

    def receive(self, frame: bytes, now: float) -> None:
        """Ignores anything that is not an answer to this node."""
        with suppress(Refused):
            kind = type_of(frame)
            if kind is Type.TERMS:
                self._synced(self.session.receive(frame, now), now)
            elif kind is Type.COMPACT_RECEIPT:
                self._compact_receipt(frame, now)
            elif kind is Type.HINT:
                self._hinted(reference_in(frame), hinted_reason(frame))
            elif (flight := self._tries.get(reference_in(frame))) and flight.sealed.ticket:
                self._receipted(reference_in(frame), flight.sealed.ticket.open(frame), now)

    def _synced(self, terms: Terms | None, now: float) -> None:
        self._heard(now)
        if terms:
            self._terms = terms
            self._sealer.start_over()
            self._active = {n: f for n, f in self._active.items() if f.suite.epoch == terms.epoch}

    def _compact_receipt(self, frame: bytes, now: float) -> None:
        channel, (receipt, counters) = self.session.open_receipt(frame)
        if receipt.outcome is not Outcome.NEWS:
            for key in (channel.head(counter) for counter in counters):
                if key in self._tries:
                    self._receipted(key, receipt, now)
        elif frame not in self._news and channel is self.session.channel:
            self._news.append(frame)
            self._act_on_flags(receipt)

    def _hinted(self, reference: bytes, reason: Reason | None) -> None:
        flight = next((f for f in self._tries.values() if f.reference == reference), None)
        if reference == self._sync_reference:
            self.hinted = reason
            self.session.hinted(reason)
        elif flight or reference == self._sign_reference:
            self.hinted = reason
            if reason is not Reason.BUSY and (not flight or self._is_current(flight)):
                self.session.prompt()

    def _receipted(self, key: bytes, receipt: Receipt, now: float) -> None:
        if receipt.outcome is Outcome.NEWS:
            return
        flight = self._tries.pop(key)
        sealed, sequence = flight.sealed, flight.sequence
        self._active.pop(sequence, None)
        self._unanswered_tries.pop(sequence, None)
        self._heard(now)
        self.pace.answered(now - flight.sent)
        if self.watch:
            self.watch(flight, receipt, now)
        if self._is_current(flight):
            self._act_on_flags(receipt)
        if receipt.outcome is Outcome.REJECTED:
            log.error("the server rejected batch %d; it is quarantined", sequence)
            settled = Settled(State.REJECTED)
        else:
            chained = self.session.protocol > 1 or not sealed.steps
            unproved = sealed.id if chained and flight.source != NODE_SOURCE else None
            settled = Settled(State.KEPT, unproved, receipt.outcome is Outcome.UNMATCHED)
            if sealed.starts and self._is_current(flight):
                self._sealer.receipted(sealed, flight.suite)
        if sequence != HEARTBEAT:
            self._settled[sequence] = settled
            self._allowance.receipted(flight.wire_bytes)
            self._checkpoints.channel_bytes += 0 if sealed.steps else flight.wire_bytes
        elif sealed.id.sequence == self._heartbeats:
            self._heartbeat = None

    def _act_on_flags(self, receipt: Receipt) -> None:
        self._checkpoints.requested |= receipt.wants_checkpoint
        if receipt.stale or receipt.outcome is Outcome.UNMATCHED:
            self.session.prompt()

    def _heard(self, now: float) -> None:
        self.answered, self.hinted = now, None
        self._allowance.answered()

    def _is_current(self, flight: Flight) -> bool:
        """Whether it was sealed under the terms that are in force."""
        return flight.suite is self.session.suite

    def _expire(self, now: float) -> None:
        late = [flight for flight in self._active.values() if flight.deadline <= now]
        if late and (self.answered or -math.inf) < max(flight.sent for flight in late):
            self._active.clear()  # nothing is coming back, so try one at a time
            self.pace.unanswered()
            if self.pace.failures >= FAILURES_BEFORE_SYNC:
                self.session.prompt()
        for flight in late:
            self._active.pop(flight.sequence, None)
            if len(self._unanswered_tries) >= MAX_WINDOW:
                self._unanswered_tries.clear()
            self._unanswered_tries[flight.sequence] += 1

    def _write_down(self, now: float, flush: bool) -> None:
        # While many receipts are due, one commit serves them all. A crash only sends those again.
        gathering = len(self._active) >= BURST_FRAMES and len(self._settled) < MAX_WINDOW
        if self._settled and (self._terms or not gathering):
            self._outbox.settle(self._settled, self.unnoted_bytes)
            self._settled, self.unnoted_bytes = {}, 0
        if self._terms:
            if self._outbox.synced(self._terms.epoch, self._terms.store):
                self._active.clear()
                self._tries.clear()  # a receipt from the store that is gone proves nothing
            self._terms = None
        if (suite := self.session.suite) and not self._settled:
            if flush and not self._active and not self._ready(1, flush=True):
                self._checkpoints.requested = True
            interval, chained = self.config.checkpoint_interval, self.session.protocol > 1
            self._checkpoints.queue_if_due(now, interval, message_overhead(suite), chained=chained)

    def _ready(self, limit: int, *, flush: bool) -> list[int]:
        return self._outbox.ready(limit, flush=flush, only_own=self.stopping)

    def _fill_window(self, suite: Suite, now: float, flush: bool, frames: list[bytes]) -> None:
        if not self._room():
            return
        limit = self.pace.window + len(self._settled) + len(self._unanswered_tries)
        waiting = self._ready(limit, flush=flush) if self._allowance.may_send(now) else []
        if self._heartbeat and not self.stopping:
            waiting.insert(0, HEARTBEAT)
        due = [n for n in waiting if n not in self._active and n not in self._settled]
        due.sort(key=lambda sequence: self._unanswered_tries[sequence] // TRIES_IN_TURN)
        del due[min(BURST_FRAMES, self.pace.window - len(self._active)) :]
        self._sealer.flags, signing = message.TIMED_RECEIPT * bool(self.watch), 0.0
        starting = {f.sealed.starts_name for f in self._active.values() if f.sealed.starts}
        # All are taken first, so that sealing goes on while a source holds the outbox.
        for sequence, batch in [(n, self._take(n, suite)) for n in due]:
            if not self._room() or signing > SIGNING_SECONDS:
                return
            if batch and (sealed := self._sealer.seal(batch, suite, now, starting)):
                frames.append(sealed.frame)
                signing += self._launch(sequence, batch.source, sealed, suite, now)
                starting.add(sealed.starts_name)

    def _room(self) -> bool:
        sizes = [flight.wire_bytes for flight in self._active.values()]
        return len(sizes) < self.pace.window and sum(sizes) < WINDOW_BYTES

    def _take(self, sequence: int, suite: Suite) -> Batch | None:
        if sequence != HEARTBEAT or not self._heartbeat:
            return self._outbox.take(sequence)
        seed = derive_seed(self._outbox.seed_key, self._heartbeats)
        return Batch(NODE_SOURCE, suite.epoch, self._heartbeats, seed, [self._heartbeat])

    def _launch(
        self, sequence: int, source: str, sealed: Sealed, suite: Suite, now: float
    ) -> float:
        """Returns the seconds that signing took, which for some algorithms on a Pi is many."""
        size, signing = len(sealed.frame), ((sealed.steps and sealed.steps.sign) or 0) / 1e9
        reference = sealed.ticket.reference if sealed.ticket else reference_to(sealed.frame)
        head = sealed._replace(frame=sealed.frame[:HEAD_BYTES])
        deadline = now + signing + self.pace.wait() + size / SLOW_BYTES_A_SECOND
        flight = Flight(sequence, source, head, reference, suite, now, deadline, size)
        self._active[sequence] = self._tries[reference if sealed.ticket else head.frame] = flight
        if len(self._tries) > 4 * MAX_WINDOW:
            del self._tries[next(iter(self._tries))]
        self._allowance.sent(size if sequence != HEARTBEAT else 0)
        return signing
