"""Sends batches until each is receipted. It takes frames and the time, and gives frames back.

A batch is sealed afresh for every try, under whatever the last sync settled. Only an authentic
receipt lets go of it.
"""

import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.channel import Channel
from pqcity_core.protocol.frames import Reason, Refused, Type, type_of
from pqcity_core.protocol.message import NodeSteps, Suite
from pqcity_core.protocol.receipt import (
    Outcome,
    Receipt,
    Ticket,
    hinted_reason,
    reference_in,
    reference_to,
)
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.sync import Terms
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from .capture import OutboxFull
from .config import NodeConfig
from .outbox import CHECKPOINT_BATCHES, NODE_SOURCE, Outbox, State
from .pace import MAX_WINDOW, WINDOW_BYTES, Pace
from .session import Session

log = logging.getLogger(__name__)
CHANNEL_RENEWAL_FRAMES = 100_000  # and at every sync, so daily
FAILURES_BEFORE_SYNC = 2
# After this much, what is sealed leaves, so that the server works while the rest is sealed.
BURST_FRAMES, SIGNING_SECONDS = 8, 0.5
HEARTBEAT = 0  # stands for its sequence, as it is never in the outbox


class Flight(NamedTuple):
    """One try of one batch."""

    sequence: int
    source: str
    id: BatchId
    ticket: Ticket
    epoch: int
    sent: float
    deadline: float
    wire_bytes: int
    steps: NodeSteps | None  # None on a channel
    opens: Channel | None


class Sender:
    def __init__(self, session: Session, outbox: Outbox, config: NodeConfig) -> None:
        self.session, self.config, self.pace = session, config, Pace()
        self.answered: float | None = None  # when something authentic last came
        self.hinted: Reason | None = None  # unauthenticated; for advice only
        self.unnoted_bytes = 0  # sent since the outbox last noted any
        # If set, it sees every receipt, and receipts for messages carry the server's step times.
        self.watch: Callable[[Flight, Receipt, float], None] | None = None
        self._outbox = outbox
        self._active: dict[int, Flight] = {}
        self._tries: dict[bytes, Flight] = {}  # recent ones, since a late receipt still counts
        self._settled: dict[int, tuple[State, BatchId | None]] = {}  # until the outbox has them
        self._channels: dict[str, Channel] = {}
        self._terms: Terms | None = None  # until the outbox has them
        self._sync_reference = b""
        self._heartbeat: Record | None = None
        self._beats, self._beat_seed = 0, b""
        self._checkpoint_due: float | None = 0.0

    def beat(self, status: bytes) -> None:
        """Replaces any heartbeat that is still waiting."""
        self._heartbeat = Record(Kind.STATUS, "", status)
        # Every try is the same batch, so a late receipt counts, and one for an earlier beat cannot.
        self._beats, self._beat_seed = self._beats + 1, os.urandom(16)

    def reconnected(self, *, hopeful: bool) -> None:
        """What was in flight is gone. If `hopeful`, the back-off starts over too."""
        self._active.clear()
        self.session.reconnected()
        if hopeful:
            self.pace.failures = self.session.pace.failures = 0

    @property
    def waiting(self) -> bool:
        return bool(self._active) or self.session.waiting

    @property
    def transit(self) -> float:
        """Seconds that a slow link needs for the largest exchange that is still open."""
        largest = max((flight.wire_bytes for flight in self._active.values()), default=0)
        return largest / SLOW_BYTES_A_SECOND + self.session.transit

    def drained(self) -> bool:
        """Whether the node has synced, and all that it holds is receipted and proved."""
        busy = self._active or self._terms or not self.session.suite
        return not (busy or self._outbox.ready(1, flush=True) or self._outbox.unproved())

    def poll(self, now: float, *, flush: bool = False) -> list[bytes]:
        """Frames to send now; if any, poll again. With `flush`, nothing waits for its interval."""
        self._expire(now)
        frames = []
        if sync := self.session.poll(now):
            self._sync_reference = reference_to(sync)
            frames.append(sync)
        with suppress(OutboxFull):  # on a full disk the backlog must still go out
            self._write_down(now, flush)
        if suite := self.session.suite:
            with suppress(OutboxFull):
                self._fill_window(suite, now, flush, frames)
        self.unnoted_bytes += sum(map(len, frames))
        return frames

    def receive(self, frame: bytes, now: float) -> None:
        """Passes over anything that is not an answer to this node."""
        with suppress(Refused):
            kind, flight = type_of(frame), self._tries.get(reference_in(frame))
            if kind is Type.TERMS:
                terms = self.session.receive(frame, now)
                self.answered, self.hinted = now, None
                if terms:
                    self._terms = terms
                    self._channels.clear()
                    self._active = {n: f for n, f in self._active.items() if f.epoch == terms.epoch}
            elif kind is Type.RECEIPT and flight:
                self._receipted(flight, flight.ticket.open(frame), now)
            elif kind is Type.HINT and (flight or reference_in(frame) == self._sync_reference):
                self.hinted = hinted_reason(frame)
                if not flight:
                    self.session.hinted()
                elif self._current(flight) and self.hinted is not Reason.BUSY:
                    self.session.prompt()

    def _receipted(self, flight: Flight, receipt: Receipt, now: float) -> None:
        del self._tries[flight.ticket.reference]
        self._active.pop(flight.sequence, None)
        self.answered, self.hinted = now, None
        self.pace.answered(now - flight.sent)
        if self.watch:
            self.watch(flight, receipt, now)
        if receipt.stale and self._current(flight):
            self.session.prompt()
        if receipt.outcome is Outcome.REJECTED:
            log.error("the server rejected batch %d; it is quarantined", flight.sequence)
            outcome: tuple[State, BatchId | None] = (State.REJECTED, None)
        else:
            outcome = (State.KEPT, None) if flight.steps else (State.UNPROVED, flight.id)
            if flight.opens and self._current(flight):
                self._channels[flight.source] = flight.opens
        if flight.sequence != HEARTBEAT:
            self._settled[flight.sequence] = outcome
        elif flight.id.sequence == self._beats:
            self._heartbeat = None

    def _current(self, flight: Flight) -> bool:
        return self.session.suite is not None and flight.epoch == self.session.suite.epoch

    def _expire(self, now: float) -> None:
        late = [flight for flight in self._active.values() if flight.deadline <= now]
        if late and (self.answered or -math.inf) < max(flight.sent for flight in late):
            self._active.clear()  # nothing is coming back, so try one at a time
            self.pace.unanswered()
            if self.pace.failures >= FAILURES_BEFORE_SYNC:
                self.session.prompt()
        for flight in late:
            self._active.pop(flight.sequence, None)

    def _write_down(self, now: float, flush: bool) -> None:
        # While many receipts are due, one commit serves them all. A crash only sends those again.
        gathering = len(self._active) >= BURST_FRAMES and len(self._settled) < MAX_WINDOW
        if self._settled and (self._terms or not gathering):
            self._outbox.settle(self._settled, self.unnoted_bytes)
            self._settled, self.unnoted_bytes = {}, 0
        if self._terms:
            if self._outbox.synced(self._terms.epoch, self._terms.store):
                self._tries.clear()  # a receipt from the store that is gone proves nothing
            self._terms = None
        unproved = self._outbox.unproved()
        if not unproved:
            self._checkpoint_due = None
        elif self._checkpoint_due is None:
            self._checkpoint_due = now + self.config.checkpoint_interval
        last = flush and not self._active and not self._outbox.ready(1, flush=True)
        if unproved and (
            last or unproved >= CHECKPOINT_BATCHES or now >= (self._checkpoint_due or 0)
        ):
            self._outbox.checkpoint()

    def _fill_window(self, suite: Suite, now: float, flush: bool, frames: list[bytes]) -> None:
        if not self._room():
            return
        waiting = self._outbox.ready(self.pace.window + len(self._settled), flush=flush)
        if self._heartbeat:
            waiting.insert(0, (HEARTBEAT, NODE_SOURCE))
        opening = {flight.source for flight in self._active.values() if flight.opens}
        sent, signing = self._active.keys() | self._settled.keys(), 0.0
        due = [n for n, source in waiting if n not in sent and source not in opening]
        del due[min(BURST_FRAMES, self.pace.window - len(self._active)) :]
        # All are taken first, so that sealing goes on while a source holds the outbox.
        for sequence, batch in [(n, self._take(n, suite)) for n in due]:
            if not self._room() or signing > SIGNING_SECONDS:
                return
            if batch and batch.source not in opening:
                frames.append(self._seal(sequence, batch, suite, now))
                signing += _signing(self._active[sequence].steps)
                if self._active[sequence].opens:
                    opening.add(batch.source)

    def _room(self) -> bool:
        sizes = [flight.wire_bytes for flight in self._active.values()]
        return len(sizes) < self.pace.window and sum(sizes) < WINDOW_BYTES

    def _take(self, sequence: int, suite: Suite) -> Batch | None:
        if sequence != HEARTBEAT or not self._heartbeat:
            return self._outbox.take(sequence)
        return Batch(NODE_SOURCE, suite.epoch, self._beats, self._beat_seed, [self._heartbeat])

    def _seal(self, sequence: int, batch: Batch, suite: Suite, now: float) -> bytes:
        kinds = {record.kind for record in batch.records}
        on_channel = self.config.mode == "channel" and Kind.CHECKPOINT not in kinds
        channel, steps, opens = self._channels.get(batch.source), None, None
        if on_channel and channel and channel.used < CHANNEL_RENEWAL_FRAMES:
            (frame, ticket), id = channel.seal(batch), batch.id()
        else:
            # Series metadata would make a poor dictionary for the readings that follow.
            opener = on_channel and batch.records[0].kind != Kind.SERIES
            flags = message.OPENS_CHANNEL * opener | message.TIMED_RECEIPT * bool(self.watch)
            frame, ticket, id, steps, keys, plain = message.seal(batch, suite, flags)
            if opener:
                opens = Channel(keys, suite.cipher, suite.codec.name, plain)
        deadline = now + _signing(steps) + self.pace.wait() + len(frame) / SLOW_BYTES_A_SECOND
        self._active[sequence] = self._tries[ticket.reference] = Flight(
            sequence, batch.source, id, ticket, suite.epoch,
            now, deadline, len(frame), steps, opens,
        )  # fmt: skip
        if len(self._tries) > 4 * MAX_WINDOW:
            del self._tries[next(iter(self._tries))]
        return frame


def _signing(steps: NodeSteps | None) -> float:
    """Seconds, which some signatures do take on a Pi."""
    return ((steps and steps.sign) or 0) / 1e9
