"""Sends batches until each is receipted. It takes frames and the time, and gives frames back.

A batch is sealed afresh for every try, under whatever the last sync settled. Only an authentic
receipt lets go of it.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from pqcity_core.protocol import message
from pqcity_core.protocol.frames import Reason, Refused, Type, type_of
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.receipt import Outcome, Receipt, hinted_reason, reference_in, reference_to
from pqcity_core.protocol.records import NODE_SOURCE
from pqcity_core.protocol.sync import Terms

from ..outbox import Outbox, Settled, State
from ..outbox.sink import OutboxFull
from .checkpoints import Checkpoints
from .heartbeat_slot import HEARTBEAT, HeartbeatSlot
from .pace import MAX_WINDOW, Allowance, Pace
from .sealing import Sealer, message_overhead
from .session import Session
from .settings import UplinkSettings
from .thresholds_exchange import ThresholdsExchange
from .window import Flight, Window

log = logging.getLogger(__name__)
FAILURES_BEFORE_SYNC = 2
# After this much, what is sealed leaves, so that the server works while the rest is sealed.
BURST_FRAMES, SIGNING_SECONDS = 8, 0.5


class Sender:
    def __init__(self, session: Session, outbox: Outbox, config: UplinkSettings) -> None:
        self.session, self.config, self.pace = session, config, Pace()
        self.answered: float | None = None  # when something authentic last came
        self.hinted: Reason | None = None  # unauthenticated; for advice only
        self.unnoted_bytes = 0  # sent since the outbox last noted any
        self.receipts = Counter[str]()  # in this run: "heartbeat", "batch" and "rejected"
        self.stopping = False  # if set, only checkpoints are sent
        # If set, it sees every receipt, and receipts for messages carry the server's step times.
        self.watch: Callable[[Flight, Receipt, float], None] | None = None
        self._outbox, self._window = outbox, Window(self.pace)
        self._sealer = Sealer(session, outbox.seed_key)
        self._heartbeat = HeartbeatSlot(outbox.seed_key)
        self._checkpoints, self._allowance = Checkpoints(outbox), Allowance()
        self._unsaved_receipts: dict[int, Settled] = {}
        self._unsaved_terms: Terms | None = None
        self._sync_reference = self._sign_reference = b""  # by which hints name the last of each
        self._sign_of_life_due = False
        self._news_seen: deque[bytes] = deque(maxlen=64)
        session.receipted, session.thresholds = outbox.receipted, ThresholdsExchange(outbox)
        session.sent_through = lambda: outbox.sent_through

    def beat(self, status: bytes) -> None:
        """Replaces any heartbeat that is still waiting."""
        self._heartbeat.put(status)

    def show_life(self) -> None:
        """Sends an empty frame on the channel. The server answers only if it has news."""
        self._sign_of_life_due = True

    def reconnected(self) -> None:
        """What was in flight is gone, so it is sent again at once, a bounded number of times."""
        if self._allowance.may_skip_back_off():
            self._window.flights.clear()
            self.session.reconnected()
            self.pace.failures = self.session.schedule.pace.failures = 0

    def start_over(self) -> None:
        """At another address, whose server may know neither the channel nor the epoch."""
        self._window.flights.clear()
        self.session.start_over()
        self.pace.failures = self.session.schedule.pace.failures = 0

    @property
    def waiting(self) -> bool:
        return bool(self._window.flights) or self.session.waiting

    @property
    def heartbeat_waits(self) -> bool:
        return self._heartbeat.record is not None

    @property
    def transit(self) -> float:
        """Seconds that a slow link needs for the largest exchange that is still open."""
        return self._window.transit + self.session.schedule.transit

    def drained(self) -> bool:
        """Whether the node has synced, and all that it is to send is receipted and proved."""
        unsaved = self._unsaved_receipts or self._unsaved_terms
        busy = self._window.flights or unsaved or not self.session.suite
        return not (busy or self._ready(1, flush=True) or self._outbox.unproved())

    def poll(self, now: float, *, flush: bool = False) -> list[bytes]:
        """Frames to send now; if any, poll again. With `flush`, nothing waits for its interval."""
        if self._window.expire(now, self.answered) and self.pace.failures >= FAILURES_BEFORE_SYNC:
            self.session.prompt()
        with suppress(OutboxFull):  # on a full disk the backlog must still go out
            self._persist_receipts()
            self._persist_terms()
            self._queue_checkpoint(now, flush)
        frames = []
        if sync := self.session.poll(now):
            self._sync_reference = reference_to(sync)
            frames.append(sync)
        if suite := self.session.suite:
            with suppress(OutboxFull):
                frames += self._fill_window(suite, now, flush)
            if self._sign_of_life_due and (channel := self.session.channels.for_batches(now)):
                sign, _ = channel.seal(b"")
                self._sign_of_life_due, self._sign_reference = False, reference_to(sign)
                frames.append(sign)
        self.unnoted_bytes += sum(map(len, frames))
        return frames

    def receive(self, frame: bytes, now: float) -> None:
        """Ignores anything that is not an answer to this node."""
        with suppress(Refused):
            kind, reference = type_of(frame), reference_in(frame)
            if kind is Type.TERMS:
                self._on_terms(self.session.receive(frame, now), now)
            elif kind is Type.COMPACT_RECEIPT:
                self._on_channel_receipt(frame, now)
            elif kind is Type.HINT:
                self._on_hint(reference, hinted_reason(frame))
            elif (flight := self._window.tries.get(reference)) and flight.sealed.ticket:
                self._on_receipt(reference, flight.sealed.ticket.open(frame), now)

    def _on_terms(self, terms: Terms | None, now: float) -> None:
        self._note_answer(now)
        if terms:
            self._unsaved_terms = terms
            self._sealer.forget_contexts()
            self._window.keep_only(terms.epoch)

    def _on_channel_receipt(self, frame: bytes, now: float) -> None:
        channel, receipt, counters = self.session.channels.open_receipt(frame)
        if receipt.outcome is not Outcome.NEWS:
            for head in map(channel.head, counters):
                if head in self._window.tries:
                    self._on_receipt(head, receipt, now)
        elif frame not in self._news_seen and channel is self.session.channel:
            self._news_seen.append(frame)
            self._act_on_flags(receipt)

    def _on_hint(self, reference: bytes, reason: Reason | None) -> None:
        flight = self._window.named_by(reference)
        if reference == self._sync_reference:
            self.hinted = reason
            self.session.hinted(reason)
        elif flight or reference == self._sign_reference:
            self.hinted = reason
            if reason is not Reason.BUSY and (not flight or self._is_current(flight)):
                self.session.prompt()

    def _on_receipt(self, key: bytes, receipt: Receipt, now: float) -> None:
        if receipt.outcome is Outcome.NEWS:
            return
        flight = self._window.receipted(key, now)
        self._note_answer(now)
        kind = "heartbeat" if flight.sequence == HEARTBEAT else "batch"
        self.receipts["rejected" if receipt.outcome is Outcome.REJECTED else kind] += 1
        if self.watch:
            self.watch(flight, receipt, now)
        if receipt.outcome is Outcome.REJECTED:
            log.error("the server rejected batch %d; it is quarantined", flight.sequence)
        elif self._is_current(flight):
            self._sealer.receipted(flight.sealed, flight.suite)
        if self._is_current(flight):
            self._act_on_flags(receipt)
        if flight.sequence == HEARTBEAT:
            self._heartbeat.receipted(flight.sealed.id.sequence)
        else:
            self._unsaved_receipts[flight.sequence] = _settled(flight, receipt.outcome)
            self._allowance.receipted(flight.wire_bytes)
            self._checkpoints.channel_bytes += 0 if flight.sealed.steps else flight.wire_bytes

    def _act_on_flags(self, receipt: Receipt) -> None:
        self._checkpoints.requested |= receipt.wants_checkpoint
        if receipt.stale or receipt.outcome is Outcome.UNMATCHED:
            self.session.prompt()

    def _note_answer(self, now: float) -> None:
        self.answered, self.hinted = now, None
        self._allowance.answered()

    def _is_current(self, flight: Flight) -> bool:
        """Whether it was sealed under the terms that are in force."""
        return flight.suite is self.session.suite

    def _persist_receipts(self) -> None:
        """While many more are due, one commit serves them all. A crash only sends those again."""
        receipts = self._unsaved_receipts
        more_due = len(self._window.flights) >= BURST_FRAMES and len(receipts) < MAX_WINDOW
        if receipts and (self._unsaved_terms or not more_due):
            self._outbox.settle(receipts, self.unnoted_bytes)
            self._unsaved_receipts, self.unnoted_bytes = {}, 0

    def _persist_terms(self) -> None:
        if terms := self._unsaved_terms:
            if self._outbox.synced(terms.epoch, terms.store, terms.overtaken_until):
                self._window.forget_all()  # a receipt from the store that is gone proves nothing
            self._unsaved_terms = None

    def _queue_checkpoint(self, now: float, flush: bool) -> None:
        if (suite := self.session.suite) and not self._unsaved_receipts:
            if flush and not self._window.flights and not self._ready(1, flush=True):
                self._checkpoints.requested = True
            interval = self.config.checkpoint_interval
            self._checkpoints.queue_if_due(now, interval, message_overhead(suite))

    def _ready(self, limit: int, *, flush: bool) -> list[int]:
        return self._outbox.ready(limit, flush=flush, only_own=self.stopping)

    def _next_sequences(self, now: float, flush: bool) -> list[int]:
        window, receipted = self._window, self._unsaved_receipts
        if not window.room():
            return []
        limit = self.pace.window + len(receipted) + len(window.timeouts)
        waiting = self._ready(limit, flush=flush) if self._allowance.may_send(now) else []
        if self.heartbeat_waits and not self.stopping:
            waiting.insert(0, HEARTBEAT)
        due = window.in_turn([sequence for sequence in waiting if sequence not in receipted])
        return due[: min(BURST_FRAMES, window.room())]

    def _fill_window(self, suite: Suite, now: float, flush: bool) -> list[bytes]:
        # All are taken first, so that sealing goes on while a source holds the outbox.
        batches = {
            n: self._heartbeat.batch(suite.epoch) if n == HEARTBEAT else self._outbox.take(n)
            for n in self._next_sequences(now, flush)
        }
        self._sealer.flags = message.TIMED_RECEIPT if self.watch else 0
        starting = {flight.sealed.starts_name for flight in self._window.flights.values()}
        frames, signing = list[bytes](), 0.0
        for sequence, batch in batches.items():
            if not self._window.room() or signing > SIGNING_SECONDS:
                break
            if batch and (sealed := self._sealer.seal(batch, suite, now, starting)):
                frames.append(sealed.frame)
                self._window.add(sequence, batch.source, sealed, suite, now)
                self._allowance.sent(0 if sequence == HEARTBEAT else len(sealed.frame))
                starting.add(sealed.starts_name)
                signing += sealed.signing_seconds
        return frames


def _settled(flight: Flight, outcome: Outcome) -> Settled:
    if outcome is Outcome.REJECTED:
        return Settled(State.REJECTED)
    unproved = None if flight.source == NODE_SOURCE else flight.sealed.id
    return Settled(State.KEPT, unproved, outcome is Outcome.UNMATCHED)
