"""Runs the trial that the terms order. It takes frames and the time, and gives frames back.

One frame is on its way at a time, and only while no telemetry is. A trial key is made for one pair
of one trial, and never leaves memory.
"""

import logging
import os
import random
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter

import pqcity_crypto as crypto
from pqcity_core.protocol import message, trial
from pqcity_core.protocol.allow import allows
from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.frames import Refused, Type, type_of
from pqcity_core.protocol.keys import Encapsulator, PublicKey, SecretKey, Signer
from pqcity_core.protocol.limits import KEY_PIECE_BYTES
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.receipt import Outcome, Receipt, Ticket, reference_in
from pqcity_core.protocol.trial import Order, Pair, SkipReason, TrialSync, TrialTerms
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from .credentials import Credentials
from .news_poll import NewsPoll
from .pace import Pace
from .sender import Sender
from .server_key import ServerKey
from .trial_cap import TrialCap

log = logging.getLogger(__name__)
TRIES_BEFORE_SYNC, MAX_TRIES = 3, 8  # in a row with no answer


@dataclass
class _Part:
    """One pair of the trial."""

    pair: Pair
    skip_reason: SkipReason | None = None
    signer: Signer | None = None
    server_key: ServerKey = field(default_factory=ServerKey)
    kem: Encapsulator | None = None  # while the server is known to hold the signer's key
    received: int = 0


@dataclass
class _Exchange:
    """The tries of one trial sync or one message. An answer to any of them counts."""

    part: _Part
    sent: float = 0.0
    deadline: float = 0.0
    nonces: set[bytes] = field(default_factory=set)
    tickets: dict[bytes, Ticket] = field(default_factory=dict)  # by reference
    paid_for_terms: int = 0


class Trials:
    def __init__(self, credentials: Credentials, sender: Sender, *, is_pushed_to: bool) -> None:
        """`is_pushed_to` says whether the link brings news unasked."""
        self._credentials, self._sender, self._session = credentials, sender, sender.session
        self._cap, self._pace = TrialCap(credentials.folder), Pace()
        self._order: Order | None = None
        self._parts: list[_Part] = []  # those that are not done
        self._exchange: _Exchange | None = None
        self._news_poll, self._has_tried = None if is_pushed_to else NewsPoll(), False
        self._session.trial_bytes = self._bytes_left

    def poll(self, now: float) -> list[bytes]:
        """After the sender's own poll has given nothing."""
        self._bytes_left(now)
        self._follow_order()
        suite, order, exchange = self._session.suite, self._order, self._exchange
        if suite and not self._parts:
            self._ask_for_news(now)
        if not (suite and order and self._parts) or self._sender.waiting:
            return []
        if exchange and (now < exchange.deadline or not self._tries_again(exchange)):
            return []
        exchange = self._exchange = exchange or _Exchange(self._next_part())
        began, part = perf_counter(), exchange.part
        try:
            frame = self._seal(exchange, order, suite)
        except crypto.CryptoError as error:
            log.warning("%s is left out of the trial: %s", part.pair, error)
            part.skip_reason = SkipReason.FAILED
            frame = self._seal(exchange, order, suite)
        size = len(frame) + exchange.paid_for_terms
        if not self._cap.spend(size + trial.TRANSPORT_BYTES):
            log.warning("The trial ends, since `trial_mb_a_month` is used up or the card is full.")
            self._finish()
            return []
        exchange.sent = now + perf_counter() - began
        exchange.deadline = exchange.sent + self._pace.wait() + size / SLOW_BYTES_A_SECOND
        self._sender.unnoted_bytes += len(frame)
        return [frame]

    def receive(self, frame: bytes, now: float) -> None:
        """Ignores anything that is not an authentic answer to the open exchange."""
        if not (exchange := self._exchange):
            return
        with suppress(Refused):
            kind, known = type_of(frame), self._credentials.membership
            if kind is Type.TRIAL_TERMS:
                terms = trial.open_trial_terms(frame, known.node, exchange.nonces, known.root)
                if self._cap.spend(max(0, len(frame) - exchange.paid_for_terms)):
                    self._answered(exchange, now, self._take_terms(exchange.part, terms, now))
                else:
                    self._finish()
            elif kind is Type.RECEIPT and (ticket := exchange.tickets.get(reference_in(frame))):
                self._answered(exchange, now, self._take_receipt(exchange.part, ticket.open(frame)))

    def _bytes_left(self, now: float) -> int:
        self._cap.tick(self._sender.config.trial_mb_a_month, now)
        return self._cap.left

    def _ask_for_news(self, now: float) -> None:
        """What a trial has brought about counts against the cap."""
        news_poll, answered = self._news_poll, self._sender.answered or 0.0
        is_due = news_poll and self._cap.left and news_poll.is_due(now, answered)
        if is_due and (not self._has_tried or self._cap.spend(trial.TRANSPORT_BYTES)):
            self._sender.show_life()

    def _follow_order(self) -> None:
        order = self._session.trial
        if (order and order.id) == (self._order and self._order.id):
            return
        self._order, self._exchange, self._pace = order, None, Pace()
        self._parts = [_Part(pair) for pair in dict.fromkeys(order.pairs)] if order else []
        if order:
            log.info("the server asks for a trial of %s", ", ".join(map(str, order.pairs)))

    def _next_part(self) -> _Part:
        """All keys come first. Then each round has every pair once, in a new order, so that a slow
        spell of either machine falls on all alike."""
        return min(self._parts, key=lambda part: (bool(part.kem), part.received, random.random()))

    def _tries_again(self, exchange: _Exchange) -> bool:
        self._pace.unanswered()
        if self._pace.failures >= MAX_TRIES:
            self._session.trial = None  # the next terms may order it again
            return False
        if self._pace.failures == TRIES_BEFORE_SYNC:  # a root or a KEM key may have changed
            exchange.part.kem = None
            self._session.prompt()
        return True

    def _seal(self, exchange: _Exchange, order: Order, suite: Suite) -> bytes:
        part = exchange.part
        part.skip_reason = part.skip_reason or self._reason_to_skip(part.pair)
        if part.skip_reason or not (part.kem and part.signer):
            return self._seal_sync(exchange, order)
        suite = suite._replace(signer=part.signer, kem=part.kem, codec=Codec("none"))
        batch = trial.filler(part.received, order.payload_bytes)
        sealed = message.seal(batch, suite, kind=Type.TRIAL_MESSAGE)
        exchange.tickets[sealed.ticket.reference], exchange.paid_for_terms = sealed.ticket, 0
        return sealed.frame

    def _seal_sync(self, exchange: _Exchange, order: Order) -> bytes:
        part, known, backends = exchange.part, self._credentials.membership, self._backends
        (kem, signature), held = part.pair, part.server_key
        key, piece = PublicKey(signature, b""), 0
        if not part.skip_reason:
            if not part.signer:
                scheme = crypto.signature(signature, backends.get(signature))
                part.signer = Signer(SecretKey.generate(scheme), backends.get(signature))
                held.start_with(kem, None)
            missing = max(0, crypto.algorithm(kem).public_bytes - len(held.data))
            key, piece = part.signer.public, min(missing, KEY_PIECE_BYTES)
        sync = TrialSync(
            node=known.node,
            root=known.root.key.fingerprint,
            nonce=os.urandom(16),
            trial=order.id,
            key=key,
            kem=kem,
            kem_key=held.id,
            kem_key_bytes=len(held.data),
            skip_reason=part.skip_reason or "",
        )
        exchange.nonces.add(sync.nonce)
        exchange.paid_for_terms = piece + trial.SIGNATURE_BYTES + trial.FIELD_BYTES
        return trial.seal_trial_sync(sync, self._credentials.identity)

    @property
    def _backends(self) -> dict[str, str]:
        return self._sender.config.backends

    def _reason_to_skip(self, pair: Pair) -> SkipReason | None:
        """Before each frame, since node.toml may change meanwhile."""
        known = {(row.name, str(row.kind)): row for row in crypto.ALGORITHMS}
        for name, kind in zip(pair, Pair._fields, strict=True):
            if (row := known.get((name, kind))) and not allows(self._sender.config.allow, row):
                return SkipReason.NOT_ALLOWED
            if not (row and row.available):
                return SkipReason.NOT_INSTALLED
        return None

    def _take_terms(self, part: _Part, terms: TrialTerms, now: float) -> bool:
        """Whether more of the pair is to come."""
        if part.skip_reason or not terms.is_open:
            return False
        part.received = terms.received
        try:
            part.kem = part.server_key.add_piece(terms, self._backends.get(part.pair.kem), now)
        except Refused:
            part.skip_reason = SkipReason.FAILED
        return True

    def _take_receipt(self, part: _Part, receipt: Receipt) -> bool:
        """Whether more of the pair is to come. A trial's KEM may be weak, so no flag counts."""
        part.received += 1
        return receipt.outcome is Outcome.STORED

    def _answered(self, exchange: _Exchange, now: float, goes_on: bool) -> None:
        self._exchange = None
        self._pace.answered(now - exchange.sent)
        if not (goes_on and self._order and exchange.part.received < self._order.messages):
            self._parts = [part for part in self._parts if part is not exchange.part]
        if not self._parts:
            self._finish(earned_sync=True)

    def _finish(self, *, earned_sync: bool = False) -> None:
        """A sync then tells the server what the cap leaves, and brings any further order."""
        self._parts, self._exchange, self._has_tried = [], None, True
        if self._news_poll:
            self._news_poll.begin_again()
        if earned_sync and self._cap.spend(trial.SIGNATURE_BYTES):
            self._session.schedule.refund_prompt()
        self._session.prompt()
