"""Turns a message or a channel frame into an authentic delivery, or refuses it.

For a message, in this order: sizes, topic, root, the node's registered key, our KEM key, the
allow-list, the signature, decapsulation, decryption, decompression within its cap, the batch's
root. Revocation is checked later, in the transaction that stores the batch.
"""

import time
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, BatchId, read_batch
from pqcity_core.protocol.channel import Channel, channel_id
from pqcity_core.protocol.frames import Reason, Refused, decode
from pqcity_core.protocol.keys import Verifier
from pqcity_core.protocol.limits import CHANNEL_SECONDS
from pqcity_core.protocol.message import NodeSteps, ServerSteps
from pqcity_core.protocol.receipt import Ticket
from pqcity_core.protocol.sync import Sync

from ..listen.inbox import Arrival
from .state import State

RECORD_OVERHEAD = 200
CACHED = 12_000  # signing keys, and channels
_BACKENDS = {"", *(backend for row in crypto.ALGORITHMS for backend in row.backends)}


class Peer(NamedTuple):
    node: int
    name: str
    identity: bytes
    verifier: Verifier


class Origin(NamedTuple):
    """What a signed message established. It holds for the frames of its channel too."""

    peer: Peer
    epoch: int
    kem_key: bytes
    algorithms: tuple[str, str, str]  # KEM, signature, cipher
    backends: tuple[str, ...]  # of those three: the node's, then ours


@dataclass(slots=True)
class Delivery:
    arrival: Arrival
    origin: Origin
    ticket: Ticket
    node_steps: NodeSteps
    server_steps: ServerSteps
    content: tuple[Batch, BatchId] | None = None  # None if the node sealed something unsound
    size: int = 0  # about what storing it takes
    seal: tuple[bytes, bytes, bytes] | None = None  # header, inner hash, signature
    opens: Channel | None = None
    timed: bool = False


class _OpenChannel(NamedTuple):
    channel: Channel
    origin: Origin
    opened: float


class Opener:
    def __init__(self, state: State) -> None:
        self._state = state
        self._peer = lru_cache(CACHED)(self._find_peer)
        self._channel = lru_cache(CACHED)(self._find_channel)

    def forget(self) -> None:
        """Drops channel keys from memory, as when their KEM key has been erased."""
        self._channel.cache_clear()

    def message(self, arrival: Arrival) -> Delivery:
        state, parts = self._state, message.read_message(arrival.frame)
        claim = parts.claim
        arrival.claim(claim.node)
        peer = self._peer(claim.node, claim.signing_key)
        if claim.root not in state.roots.ids:
            raise Refused(Reason.UNKNOWN_ROOT)
        kem = state.kem_keys.get(claim.kem_key).decapsulator
        algorithms = kem.algorithm, peer.verifier.algorithm, claim.cipher
        self._allowed(algorithms)
        cipher = crypto.cipher(claim.cipher, state.config.backends.get(claim.cipher))
        packed, inner, keys, ticket, theirs, ours = message.unseal(
            parts, peer.verifier, kem, cipher
        )
        claimed = theirs.kem_backend, theirs.signature_backend, theirs.cipher_backend
        backends = (
            *(name if name in _BACKENDS else "other" for name in claimed),
            *(kem.backend, peer.verifier.backend, cipher.backend),
        )
        origin = Origin(peer, claim.epoch, claim.kem_key, algorithms, backends)
        delivery = Delivery(arrival, origin, ticket, theirs, ours)
        try:
            batch, id, plain = message.unpack(claim, packed)
        except Refused:
            return delivery
        delivery.content, delivery.size = (batch, id), _size(batch, plain)
        delivery.seal = parts.header, inner, parts.signature
        delivery.timed = bool(claim.flags & message.TIMED_RECEIPT)
        if claim.flags & message.OPENS_CHANNEL:
            delivery.opens = Channel(keys, cipher, claim.codec, plain)
        return delivery

    def channel_frame(self, arrival: Arrival) -> Delivery:
        channel, origin, opened = self._channel(channel_id(arrival.frame))
        arrival.claim(origin.peer.name)
        if opened < time.time() - CHANNEL_SECONDS:
            raise Refused(Reason.UNKNOWN_CHANNEL)
        self._state.kem_keys.get(origin.kem_key)
        self._allowed(origin.algorithms)
        packed, ticket, theirs, ours = channel.open(arrival.frame)
        delivery = Delivery(arrival, origin, ticket, theirs, ours)
        try:
            plain = channel.codec.decompress(packed)
            batch = read_batch(plain)
        except Refused:
            return delivery
        delivery.content, delivery.size = (batch, batch.id()), _size(batch, plain)
        return delivery

    def _allowed(self, algorithms: tuple[str, str, str]) -> None:
        if tuple(map(self._state.accepts.get, algorithms)) != ("kem", "signature", "cipher"):
            raise Refused(Reason.NOT_ALLOWED)

    def _find_peer(self, name: str, key_id: bytes) -> Peer:
        row = self._state.db.row(
            "SELECT node.id, k.identity, k.sync FROM node"
            " LEFT JOIN signing_key k ON k.node = node.id AND k.id = ? WHERE name = ?",
            key_id,
            name,
        )
        if not row or not row[1]:
            raise Refused(Reason.UNKNOWN_SIGNER if row else Reason.UNKNOWN_NODE)
        key = decode(row[2], Sync).signing_key
        self._state.require(key.algorithm, "signature")
        backend = self._state.config.backends.get(key.algorithm)
        return Peer(row[0], name, row[1], Verifier(key, backend))

    def _find_channel(self, id: bytes) -> _OpenChannel:
        """Opens the stored opener again. Should two ids ever collide, the earlier stands."""
        query = "SELECT opener, opened FROM channel WHERE id = ? ORDER BY opened LIMIT 1"
        if row := self._state.db.row(query, id):
            opener = self.message(Arrival(row[0], "", lambda _: None))
            if opener.opens:
                return _OpenChannel(opener.opens, opener.origin, row[1])
        raise Refused(Reason.UNKNOWN_CHANNEL)


def _size(batch: Batch, plain: bytes) -> int:
    return len(plain) + RECORD_OVERHEAD * len(batch.records)
