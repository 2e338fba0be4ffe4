"""Every check on a frame from an enrolled node. It reads no socket, file, database or clock.

`open_frame` makes these checks, in this order, and the first that fails refuses the frame:

 1. The frame has a known version and type, is within the limits, and is well formed.
 2. It came on the topic of the node that it names.
 3. The key that it names is known: an identity or one that it vouches for, an endorsed signing key,
    or a channel's keys.
 4. It names one of our roots, and a KEM key that has not been erased.
 5. Its algorithms are allowed. A sync that asks for a grant states our protocol version or later.
 6. Its signature holds. Nothing is decapsulated before this.
 7. It decrypts. Nothing is decompressed before this.
 8. Its card is the node's current one, and is not revoked.

An authentic sync that fails check 5 or 8 is answered, with a signed refusal. An authentic batch
that fails one of the last three gets a receipt that rejects it:

 9. The batch decompresses within its limit, and is well formed.
10. It has the count and the Merkle root that the header signed.
11. Its epoch is not from the future, or a stolen card could outrank its replacement for good.

A trial sync and a trial message pass checks 1 to 8 under labels of their own. A trial key is
looked up apart from the signing keys, and what it sealed is never a `VerifiedBatch`.

What depends on earlier frames is left to the transaction that stores this one: whether the batch or
the sync is a repeat, whether a sync's identity is the card's latest, and the node's rate and quota.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

import pqcity_crypto as crypto

from . import message
from .address import ADDRESS_REPORT_BYTES
from .batch import Batch, Codec, read_batch
from .compact import CHANNEL_ID, CompactChannel, CompactTicket, Context, Form
from .frames import Reason, Refused, Type, decode, type_of
from .keys import Decapsulator, PublicKey, Purpose, Verifier
from .limits import EPOCH_SLACK_MS, MAX_CONTEXT_BYTES, MAX_HEADER_BYTES, PROTOCOL
from .message import Keys, Seal
from .pieces import Fetch
from .receipt import Ticket
from .sync import NO_KEM, SignedSync, Sync, read_sync
from .trial import SignedTrialSync, read_trial_sync
from .update_report import UPDATE_REPORT_BYTES

OPENER = -1  # in place of a counter, for the message that opened a channel
_BACKENDS = {"", *(backend for row in crypto.ALGORITHMS for backend in row.backends)}
_SYNC, _CONTEXT, _FETCH = Form.SYNC.value, Form.CONTEXT.value, Form.FETCH.value
Steps = tuple[int | None, ...]  # the node's four times and then ours, in nanoseconds


class Origin(Struct, frozen=True, eq=False, gc=False):
    """What a signed message established. It holds for the frames of its channel too."""

    node: str
    identity: bytes  # the id of the key with which the card enrolled, which names it for good
    epoch: int
    kem_key: bytes
    algorithms: tuple[str, str, str]  # KEM, signature, cipher
    backends: tuple[str, ...]  # of those three: the node's, then ours


class Sender(NamedTuple):
    """The keys that a message's header names."""

    claim: message.Header
    identity: bytes
    verifier: Verifier
    kem: Decapsulator
    cipher: crypto.Cipher

    def origin(self, node_backends: Iterable[str]) -> Origin:
        claim, identity, verifier, kem, cipher = self
        backends = [name if name in _BACKENDS else "other" for name in node_backends]
        backends += kem.backend, verifier.backend, cipher.backend
        algorithms = kem.algorithm, verifier.algorithm, claim.cipher
        return Origin(claim.node, identity, claim.epoch, claim.kem_key, algorithms, tuple(backends))


class OpenChannel(NamedTuple):
    channel: CompactChannel
    origin: Origin


class Identity(NamedTuple):
    card: bytes
    key: PublicKey
    is_latest: bool = False  # of those that the server knows the card to have had
    vouched_by: bytes = b""  # the id of the card's latest known identity in the sync's handover


class KnownKeys(Protocol):
    """Each raises `Refused` for what it does not know."""

    def identities(self, node: str) -> Sequence[Identity]: ...  # the newest first
    def signing_key(self, node: str, id: bytes) -> tuple[bytes, Verifier]: ...  # and its identity
    def trial_key(self, node: str, id: bytes) -> tuple[bytes, Verifier]: ...  # likewise
    def kem_key(self, id: bytes) -> Decapsulator: ...
    def channel(self, id: bytes) -> OpenChannel: ...
    def context(self, channel: bytes, counter: int) -> Context: ...
    def granted_epoch(self, node: str) -> int: ...


class Policy(NamedTuple):
    roots: Container[bytes]  # ids
    kem_keys: Container[bytes]  # the ids of those not erased
    accepts: Mapping[str, str]  # the kind of each algorithm that is allowed and installed
    backends: Mapping[str, str]
    active: Mapping[str, bytes]  # the id of each node's current identity, unless it is revoked
    now: float
    # The same as `accepts`, or more for a node that a move to other algorithms has yet to reach.
    accepts_from: Callable[[str], Mapping[str, str]]


class VerifiedBatch(Struct, frozen=True, gc=False):
    origin: Origin
    ticket: Ticket | CompactTicket
    batch: Batch | None  # None if the node sealed something unsound
    merkle_root: bytes = b""
    steps: Steps | None = None
    seal: Seal | None = None
    # A channel and a counter, if later frames depend on this one. It is then kept, still sealed.
    keep: tuple[bytes, int] | None = None
    opens: OpenChannel | None = None
    timed_receipt: bool = False


class SignOfLife(NamedTuple):
    origin: Origin
    ticket: CompactTicket
    channel: bytes


class VerifiedSync(NamedTuple):
    sync: Sync
    identity: bytes
    refusal: Reason | None
    signed: SignedSync | None  # None if it came on a channel, and so declares no key
    channel_keys: Keys | None = None
    endorser: Identity | None = None  # None if it came on a channel


class VerifiedTrialSync(NamedTuple):
    signed: SignedTrialSync
    identity: bytes


class VerifiedTrialMessage(NamedTuple):
    origin: Origin
    ticket: Ticket
    key_id: bytes
    number: int
    payload_bytes: int
    steps: Steps


class VerifiedFetch(NamedTuple):
    origin: Origin
    fetch: Fetch
    channel: CompactChannel
    counter: int


VerifiedControl = VerifiedSync | VerifiedTrialSync | VerifiedTrialMessage | VerifiedFetch
Verified = VerifiedBatch | SignOfLife | VerifiedControl


def open_frame(frame: bytes, topic: str | None, known: KnownKeys, policy: Policy) -> Verified:
    """`topic` is the node on whose topic the frame came, if it came over MQTT."""
    node, kind = None, type_of(frame)
    try:
        if kind is Type.COMPACT:
            channel, origin = known.channel(frame[CHANNEL_ID])
            node = _on_its_topic(origin.node, topic)
            _check_algorithms(node, origin.kem_key, origin.algorithms, policy)
            return _open_compact(frame, channel, origin, known, policy)
        if kind is Type.MESSAGE:
            parts = message.read_message(frame)
            node = _on_its_topic(parts.claim.node, topic)
            return _open_message(parts, known, policy)
        if kind is Type.TRIAL_MESSAGE:
            parts = message.read_message(frame, kind)
            node = _on_its_topic(parts.claim.node, topic)
            return _open_trial_message(parts, known, policy)
        if kind is Type.TRIAL_SYNC:
            asked = read_trial_sync(frame)
            node = _on_its_topic(asked.claim.node, topic)
            return _open_trial_sync(asked, known, policy)
        signed = read_sync(frame)
        node = _on_its_topic(signed.claim.node, topic)
        return _open_sync(signed, known, policy)
    except Refused as refused:
        refused.node = node
        raise


def _sender(
    claim: message.Header, key: tuple[bytes, Verifier], known: KnownKeys, policy: Policy
) -> Sender:
    """Checks 4 and 5."""
    identity, verifier = key
    if claim.root not in policy.roots:
        raise Refused(Reason.UNKNOWN_ROOT)
    kem = known.kem_key(claim.kem_key)
    algorithms = kem.algorithm, verifier.algorithm, claim.cipher
    _check_algorithms(claim.node, claim.kem_key, algorithms, policy)
    cipher = crypto.cipher(claim.cipher, policy.backends.get(claim.cipher))
    return Sender(claim, identity, verifier, kem, cipher)


def admitted_sender(
    claim: message.Header, topic: str | None, known: KnownKeys, policy: Policy
) -> Sender:
    """Checks 2 to 5 and 8, which are the same for all messages with these keys on one topic."""
    node = _on_its_topic(claim.node, topic)
    sender = _sender(claim, known.signing_key(node, claim.signing_key), known, policy)
    _check_active(sender.origin(()), policy)
    return sender


def _unseal(
    parts: message.Message, key: tuple[bytes, Verifier], known: KnownKeys, policy: Policy
) -> tuple[Origin, message.Unsealed, crypto.Cipher]:
    """Checks 4 to 8."""
    sender = _sender(parts.claim, key, known, policy)
    unsealed = message.unseal(parts, sender.verifier, sender.kem, sender.cipher)
    trailer = unsealed.trailer
    origin = sender.origin((trailer.kem_backend, trailer.signature_backend, trailer.cipher_backend))
    _check_active(origin, policy)
    return origin, unsealed, sender.cipher


def _open_message(parts: message.Message, known: KnownKeys, policy: Policy) -> VerifiedBatch:
    claim = parts.claim
    key = known.signing_key(claim.node, claim.signing_key)
    origin, unsealed, cipher = _unseal(parts, key, known, policy)
    packed, seal, keys, ticket, trailer, _ = unsealed
    try:
        batch = read_batch(Codec(claim.codec).decompress(packed))
    except Refused:
        return VerifiedBatch(origin, ticket, None)
    merkle_root = batch.merkle_root()
    signed = (len(batch.records), merkle_root) == (claim.count, claim.batch_root)
    if not signed or _from_the_future(batch, origin, known, policy):
        return VerifiedBatch(origin, ticket, None)
    channel = None
    if claim.flags & message.OPENS_COMPACT:
        channel = CompactChannel(keys, cipher, claim.codec, trailer.seed_key)
    return VerifiedBatch(
        origin,
        ticket,
        batch,
        merkle_root,
        _message_steps(unsealed),
        seal,
        keep=(channel.id, OPENER) if channel else None,
        opens=OpenChannel(channel, origin) if channel else None,
        timed_receipt=bool(claim.flags & message.TIMED_RECEIPT),
    )


def admitted_channel(id: bytes, topic: str | None, known: KnownKeys, policy: Policy) -> OpenChannel:
    """Checks 2 to 5 and 8, which are the same for all of a channel's frames on one topic."""
    _, origin = opened = known.channel(id)
    _on_its_topic(origin.node, topic)
    _check_algorithms(origin.node, origin.kem_key, origin.algorithms, policy)
    _check_active(origin, policy)
    return opened


def _open_compact(
    frame: bytes, channel: CompactChannel, origin: Origin, known: KnownKeys, policy: Policy
) -> Verified:
    counter, payload, times = channel.open(frame)
    _check_active(origin, policy)
    ticket = CompactTicket(channel.receipt_key, counter)
    if not payload:
        return SignOfLife(origin, ticket, channel.id)
    if payload[0] == _SYNC:
        sync = decode(payload[1:], Sync)
        if (sync.node, sync.signing_key.algorithm) != (origin.node, origin.algorithms[1]):
            raise Refused(Reason.MALFORMED)
        return VerifiedSync(sync, origin.identity, _sync_refusal(sync, policy), None, channel.keys)
    if payload[0] == _FETCH:
        return VerifiedFetch(origin, decode(payload[1:], Fetch), channel, counter)
    try:
        batch = channel.unpack(payload, known.context)
    except Refused as refused:
        if refused.reason is not Reason.BAD_BATCH:  # such as a context that we have lost
            raise
        return VerifiedBatch(origin, ticket, None)
    if _from_the_future(batch, origin, known, policy):
        return VerifiedBatch(origin, ticket, None)
    defines = payload[0] == _CONTEXT and len(frame) <= MAX_CONTEXT_BYTES
    keep = (channel.id, counter) if defines else None
    steps = times and _channel_steps(*times)
    return VerifiedBatch(origin, ticket, batch, batch.merkle_root(), steps, None, keep)


def _open_sync(signed: SignedSync, known: KnownKeys, policy: Policy) -> VerifiedSync:
    sync = signed.claim
    limit = MAX_HEADER_BYTES + len(sync.signing_key.data) + len(sync.ledger_copy or ())
    limit += UPDATE_REPORT_BYTES if sync.update else 0
    limit += ADDRESS_REPORT_BYTES if sync.address else 0
    limit += sync.handover.size if sync.handover else 0
    if len(signed.body) > limit:
        raise Refused(Reason.OVERSIZE)
    identity = _endorser(signed, known.identities(sync.node))
    if not (refusal := _sync_refusal(sync, policy)):
        key = Verifier(sync.signing_key, policy.backends.get(sync.signing_key.algorithm))
        key.check(Purpose.SYNC, signed.body, signed.possession)
    if policy.active.get(sync.node) != identity.card:
        refusal = Reason.REVOKED
    return VerifiedSync(sync, identity.card, refusal, signed, endorser=identity)


def _endorser(signed: SignedSync, identities: Sequence[Identity]) -> Identity:
    """A key that the sync brings is looked at only once a known one has vouched for it."""
    sync, handover = signed.claim, signed.claim.handover
    for known in identities:
        if handover and handover.is_vouched_for(sync.node, sync.nonce, known.key):
            Verifier(handover.identity).check(Purpose.ENDORSE, signed.body, signed.endorsement)
            return Identity(known.card, handover.identity, vouched_by=known.key.id)
    for known in identities:
        if Verifier(known.key).holds(Purpose.ENDORSE, signed.body, signed.endorsement):
            return known
    raise Refused(Reason.BAD_SIGNATURE)


def _open_trial_sync(
    signed: SignedTrialSync, known: KnownKeys, policy: Policy
) -> VerifiedTrialSync:
    sync = signed.claim
    if len(signed.body) > len(sync.key.data) + MAX_HEADER_BYTES:
        raise Refused(Reason.OVERSIZE)
    for identity in (each for each in known.identities(sync.node) if each.is_latest):
        if Verifier(identity.key).holds(Purpose.TRIAL_SYNC, signed.body, signed.endorsement):
            if policy.active.get(sync.node) != identity.card:
                raise Refused(Reason.REVOKED)
            return VerifiedTrialSync(signed, identity.card)
    raise Refused(Reason.BAD_SIGNATURE)


def _open_trial_message(
    parts: message.Message, known: KnownKeys, policy: Policy
) -> VerifiedTrialMessage:
    key_id = parts.claim.signing_key
    origin, unsealed, _ = _unseal(parts, known.trial_key(parts.claim.node, key_id), known, policy)
    batch, steps = read_batch(unsealed.packed), _message_steps(unsealed)
    size = sum(len(record.body) for record in batch.records)
    return VerifiedTrialMessage(origin, unsealed.ticket, key_id, batch.sequence, size, steps)


def _on_its_topic(node: str, topic: str | None) -> str:
    if topic is not None and topic != node:
        raise Refused(Reason.WRONG_TOPIC)
    return node


def _check_algorithms(
    node: str, kem_key: bytes, algorithms: tuple[str, str, str], policy: Policy
) -> None:
    if kem_key not in policy.kem_keys:
        raise Refused(Reason.UNKNOWN_KEM_KEY)
    (kem, signature, cipher), kind = algorithms, policy.accepts_from(node).get
    if kind(kem) != "kem" or kind(signature) != "signature" or kind(cipher) != "cipher":
        raise Refused(Reason.NOT_ALLOWED)


def _sync_refusal(sync: Sync, policy: Policy) -> Reason | None:
    if sync.protocol < PROTOCOL and sync.kem != NO_KEM:
        return Reason.UNKNOWN_VERSION
    accepts = policy.accepts_from(sync.node)
    pair = accepts.get(sync.kem), accepts.get(sync.signing_key.algorithm)
    return None if pair == ("kem", "signature") else Reason.NOT_ALLOWED


def _check_active(origin: Origin, policy: Policy) -> None:
    if policy.active.get(origin.node) != origin.identity:
        raise Refused(Reason.REVOKED)


def _from_the_future(batch: Batch, origin: Origin, known: KnownKeys, policy: Policy) -> bool:
    earliest = batch.epoch - EPOCH_SLACK_MS
    return earliest > policy.now * 1000 and earliest > known.granted_epoch(origin.node)


def _message_steps(unsealed: message.Unsealed) -> Steps:
    theirs = unsealed.trailer
    return theirs.encapsulate, theirs.encrypt, theirs.hash, theirs.sign, *unsealed.server_steps


def _channel_steps(encrypt: int, decrypt: int) -> Steps:
    return None, encrypt, None, None, None, None, None, decrypt
