"""Chooses how each batch travels, as a signed message or on a channel, and seals it."""

from collections.abc import Collection
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.compact import OVERHEAD_BYTES, CompactChannel, Context, Form
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.limits import MAX_CONTEXT_BYTES, MAX_CONTEXTS
from pqcity_core.protocol.message import Suite, Trailer
from pqcity_core.protocol.receipt import Ticket
from pqcity_core.protocol.records import NODE_SOURCE, Kind

from .session import Session

HEADER_BYTES = 300  # what a message takes beside its capsule, its batch and its signature
# Under "auto", a message may take this share of its plaintext. At one reading an hour, the day's
# checkpoint and heartbeats need most of the rest.
MESSAGE_SHARE = 0.25
CONTEXTS_A_SOURCE = 16  # further series are coded against the source's first

ContextKey = tuple[str, int, int, str]  # source, epoch, and the first record's kind and series


class Sealed(NamedTuple):
    frame: bytes
    id: BatchId
    ticket: Ticket | None  # None on a channel, whose receipts list counters
    steps: Trailer | None = None  # None on a channel
    # What its receipt lets later frames build on, and the name by which they wait for that.
    starts: CompactChannel | Context | None = None
    starts_name: object = None

    @property
    def signing_seconds(self) -> float:
        """For some algorithms on a Pi, they are many."""
        return ((self.steps and self.steps.sign) or 0) / 1e9


def message_overhead(suite: Suite) -> int:
    names = suite.kem.algorithm, suite.signer.public.algorithm
    return HEADER_BYTES + sum(crypto.algorithm(name).output_bytes for name in names)


class Sealer:
    def __init__(self, session: Session, seed_key: bytes) -> None:
        self._session, self._seed_key = session, seed_key
        self.flags = 0  # for every message
        self._contexts: dict[ContextKey, Context] = {}

    def forget_contexts(self) -> None:
        """After a sync. The server may have lost what was built on."""
        self._contexts.clear()

    def seal(
        self, batch: Batch, suite: Suite, now: float, starting: Collection[object]
    ) -> Sealed | None:
        """None if the batch should wait for a channel that is among those `starting`."""
        (signed, packed), channels = self._needs_message(batch, suite), self._session.channels
        if not signed and (channel := channels.for_batches(now)):
            return self._on_channel(batch, channel, starting)
        is_opening = CompactChannel in starting
        if not signed and is_opening:
            return None
        opens = channels.need_renewal(now) and not is_opening
        return self._as_message(batch, suite, packed, opens=opens)

    def receipted(self, sealed: Sealed, suite: Suite) -> None:
        """`suite` is the one that it was sealed under, and is still in force."""
        match sealed.starts:
            case CompactChannel():
                self._session.channels.replace(sealed.starts, suite.kem.id)
                self._contexts.clear()
            case Context() if (channel := self._session.channel) and channel.sealed(sealed.frame):
                self._contexts[_context_key(sealed.starts)] = sealed.starts

    def _needs_message(self, batch: Batch, suite: Suite) -> tuple[bool, bytes]:
        """With the compressed batch, if it took that to decide."""
        mode = self._session.mode
        is_checkpoint = batch.source == NODE_SOURCE and batch.records[0].kind != Kind.STATUS
        if mode != "auto" or is_checkpoint:
            return mode == "message" or is_checkpoint, b""
        room = MESSAGE_SHARE * sum([len(r.body) for r in batch.records]) - message_overhead(suite)
        packed = suite.codec.compress(encode(batch)) if room > 0 else b""
        return 0 < len(packed) < room, packed

    def _as_message(self, batch: Batch, suite: Suite, packed: bytes, *, opens: bool) -> Sealed:
        flags, seed_key = (message.OPENS_COMPACT, self._seed_key) if opens else (0, b"")
        made = message.seal(batch, suite, flags | self.flags, seed_key, packed=packed)
        sealed = Sealed(made.frame, made.batch, made.ticket, made.steps)
        if not opens:
            return sealed
        channel = CompactChannel(made.keys, suite.cipher, suite.codec.name, seed_key)
        return sealed._replace(starts=channel, starts_name=CompactChannel)

    def _on_channel(
        self, batch: Batch, channel: CompactChannel, starting: Collection[object]
    ) -> Sealed:
        first = batch.records[0]
        key = batch.source, batch.epoch, first.kind, first.series
        context, room = self._contexts.get(key), False
        if not context:
            others = [each for held, each in self._contexts.items() if held[:2] == key[:2]]
            room = len(others) < CONTEXTS_A_SOURCE and len(self._contexts) < MAX_CONTEXTS // 2
            alike = (each for each in others if each.differences(first))
            context = next(alike, others[0] if others and (not room or key in starting) else None)
        if context:
            return Sealed(channel.seal(channel.pack_against(batch, context))[0], batch.id(), None)
        payload = channel.pack(batch)
        if not room or key in starting or len(payload) + OVERHEAD_BYTES > MAX_CONTEXT_BYTES:
            return Sealed(channel.seal(payload)[0], batch.id(), None)
        frame, counter = channel.seal(bytes((Form.CONTEXT,)) + payload[1:])
        return Sealed(
            frame, batch.id(), None, None, Context(counter, batch, channel.codec.name), key
        )


def _context_key(context: Context) -> ContextKey:
    return context.source, context.epoch, context.kind, context.series
