"""Chooses how each batch travels, as a signed message or on a channel, and seals it."""

from collections.abc import Collection
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, BatchId
from pqcity_core.protocol.channel import Channel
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
CHANNEL_RENEWAL_FRAMES = 100_000  # of a version 1 channel, and at every sync
CONTEXTS_A_SOURCE = 16  # further series are coded against the source's first

ContextKey = tuple[str, int, int, str]  # source, epoch, and the first record's kind and series


class Sealed(NamedTuple):
    frame: bytes
    id: BatchId
    ticket: Ticket | None  # None on a compact channel, whose receipts list counters
    steps: Trailer | None = None  # None on a channel
    # What its receipt lets later frames build on, and the name by which they wait for that.
    starts: Channel | CompactChannel | Context | None = None
    starts_name: object = None


def message_overhead(suite: Suite) -> int:
    names = suite.kem.algorithm, suite.signer.public.algorithm
    return HEADER_BYTES + sum(crypto.algorithm(name).output_bytes for name in names)


class Sealer:
    def __init__(self, session: Session, seed_key: bytes) -> None:
        self._session, self._seed_key = session, seed_key
        self.flags = 0  # for every message
        self.start_over()

    def start_over(self) -> None:
        """After a sync. The server may have lost what was built on."""
        self._channels: dict[str, Channel] = {}  # of version 1, by source
        self._contexts: dict[ContextKey, Context] = {}

    def seal(
        self, batch: Batch, suite: Suite, now: float, starting: Collection[object]
    ) -> Sealed | None:
        """None if the batch should wait for a channel that is among those `starting`."""
        signed = self._needs_message(batch, suite)
        if self._session.protocol < 2:
            return self._seal_for_version_1(batch, suite, signed, starting)
        channel, renew = self._session.channel_for(now), self._session.wants_new_channel(now)
        if channel and not signed:
            return self._on_compact(batch, channel, starting)
        if not signed and CompactChannel in starting:
            return None
        if not renew or CompactChannel in starting:
            return Sealed(*self._as_message(batch, suite)[0])
        parts, keys, _ = self._as_message(batch, suite, message.OPENS_COMPACT, self._seed_key)
        opens = CompactChannel(keys, suite.cipher, suite.codec.name, self._seed_key)
        return Sealed(*parts, opens, CompactChannel)

    def receipted(self, sealed: Sealed, suite: Suite) -> None:
        """`suite` is the one that it was sealed under, and is still in force."""
        match sealed.starts:
            case CompactChannel():
                self._session.take_channel(sealed.starts, suite.kem.id)
                self._contexts.clear()
            case Channel():
                self._channels[str(sealed.starts_name)] = sealed.starts
            case Context() if (channel := self._session.channel) and channel.sealed(sealed.frame):
                self._contexts[_context_key(sealed.starts)] = sealed.starts

    def _needs_message(self, batch: Batch, suite: Suite) -> bool:
        mode = self._session.mode
        is_checkpoint = batch.source == NODE_SOURCE and batch.records[0].kind != Kind.STATUS
        if mode != "auto" or is_checkpoint:
            return mode == "message" or is_checkpoint
        room = MESSAGE_SHARE * sum(len(r.body) for r in batch.records) - message_overhead(suite)
        return room > 0 and len(suite.codec.compress(encode(batch))) < room

    def _as_message(
        self, batch: Batch, suite: Suite, flags: int = 0, seed_key: bytes = b""
    ) -> tuple[tuple[bytes, BatchId, Ticket, Trailer], message.Keys, bytes]:
        sealed = message.seal(batch, suite, flags | self.flags, seed_key)
        return (sealed.frame, sealed.batch, sealed.ticket, sealed.steps), sealed.keys, sealed.plain

    def _on_compact(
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

    def _seal_for_version_1(
        self, batch: Batch, suite: Suite, signed: bool, starting: Collection[object]
    ) -> Sealed | None:
        channel = self._channels.get(batch.source)
        if not signed and channel and channel.used < CHANNEL_RENEWAL_FRAMES:
            frame, ticket = channel.seal(batch)
            return Sealed(frame, batch.id(), ticket)
        if not signed and batch.source in starting:
            return None
        # A series' name would make a poor dictionary for the readings that follow.
        if signed or batch.records[0].kind == Kind.SERIES:
            return Sealed(*self._as_message(batch, suite)[0])
        parts, keys, plain = self._as_message(batch, suite, message.OPENS_CHANNEL)
        return Sealed(*parts, Channel(keys, suite.cipher, suite.codec.name, plain), batch.source)


def _context_key(context: Context) -> ContextKey:
    return context.source, context.epoch, context.kind, context.series
