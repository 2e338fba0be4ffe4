"""A message: one batch under a fresh KEM secret and the node's signature.

Nothing is decapsulated until the signature holds. The keys are bound to the header, which names
the node, so a ciphertext that another node signs as its own does not decrypt.
"""

from hashlib import sha512
from time import perf_counter_ns as clock
from typing import NamedTuple

from msgspec import Struct

import pqcity_crypto as crypto

from .batch import Batch, BatchId, Codec
from .frames import Reason, Refused, Type, decode, encode, join, split, type_of
from .keys import (
    ZERO_NONCE,
    Decapsulator,
    Digest,
    Encapsulator,
    Id,
    Name,
    Purpose,
    Signer,
    Verifier,
    Word,
    decrypt,
    derive,
)
from .limits import MAX_HEADER_BYTES
from .receipt import Ticket
from .records import Count

TRAILER = 1  # flag: the node's step times follow the signature
# Flag 2 opened a channel of protocol version 1. It is ignored, and stands in stored headers.
TIMED_RECEIPT = 4  # flag: the receipt should carry the server's step times
OPENS_COMPACT = 8  # flag: once receipted, the message starts a compact channel
_PURPOSES = {Type.MESSAGE: Purpose.MESSAGE, Type.TRIAL_MESSAGE: Purpose.TRIAL_MESSAGE}


class Header(Struct, array_like=True):
    root: Id
    node: Name
    signing_key: Id
    kem_key: Id
    epoch: Count  # of the sync under which it was sealed
    cipher: Word
    codec: Word
    count: Count
    batch_root: Digest
    flags: Count


class Trailer(Struct, array_like=True):
    """The node's step times in nanoseconds, and the back ends that took them."""

    encapsulate: Count | None = None
    encrypt: Count | None = None
    hash: Count | None = None
    sign: Count | None = None
    kem_backend: Word = ""
    signature_backend: Word = ""
    cipher_backend: Word = ""
    seed_key: bytes = b""  # in a message that opens a compact channel

    def __repr__(self) -> str:
        return "Trailer(...)"


class ServerSteps(NamedTuple):
    hash: Count
    verify: Count
    decapsulate: Count
    decrypt: Count


class Seal(Struct, array_like=True, frozen=True):
    """What is kept of a message, to prove its batch."""

    header: bytes
    inner_hash: bytes
    signature: bytes


class Keys(NamedTuple):
    data: bytes
    trailer: bytes
    receipt: bytes
    channel_data: bytes
    channel_receipt: bytes
    channel_id: bytes


class Suite(NamedTuple):
    """All that a sync has settled, and so all that sealing needs."""

    root: bytes
    node: str
    epoch: int
    signer: Signer
    kem: Encapsulator
    cipher: crypto.Cipher
    codec: Codec


class Sealed(NamedTuple):
    frame: bytes
    ticket: Ticket
    batch: BatchId
    steps: Trailer
    keys: Keys


def signed_hash(header: bytes, inner: bytes) -> bytes:
    return sha512(header + inner).digest()


def seal(
    batch: Batch,
    suite: Suite,
    flags: int = 0,
    seed_key: bytes = b"",
    kind: Type = Type.MESSAGE,
    packed: bytes = b"",
) -> Sealed:
    """`packed` is the batch as the suite's codec compresses it, if the caller has that already."""
    purpose = _PURPOSES[kind]
    root, node, epoch, signer, kem, cipher, codec = suite
    packed, id = packed or codec.compress(encode(batch)), batch.id()
    header = encode(
        Header(
            root,
            node,
            signer.id,
            kem.id,
            epoch,
            cipher.name,
            codec.name,
            id.count,
            id.merkle_root,
            flags | TRAILER,
        )
    )
    t0 = clock()
    secret, capsule = kem.encapsulate()
    t1 = clock()
    keys = _keys(secret, header, capsule, purpose)
    t2 = clock()
    ciphertext = cipher.encrypt(keys.data, ZERO_NONCE, packed, b"")
    t3 = clock()
    digest = signed_hash(header, sha512(capsule + ciphertext).digest())
    t4 = clock()
    signature = signer.sign(purpose, digest)
    t5 = clock()
    times = t1 - t0, t3 - t2, t4 - t3, t5 - t4
    steps = Trailer(*times, kem.backend, signer.backend, cipher.backend, seed_key)
    trailer = cipher.encrypt(keys.trailer, ZERO_NONCE, encode(steps), signature)
    frame = join(kind, header, capsule, ciphertext, signature, trailer)
    return Sealed(frame, Ticket.of(keys.receipt, frame), id, steps, keys)


class Message(NamedTuple):
    """A frame taken apart. `claim` is only a claim until `unseal` returns."""

    claim: Header
    frame: bytes
    header: bytes
    capsule: bytes
    ciphertext: bytes
    signature: bytes
    trailer: bytes


class Unsealed(NamedTuple):
    """Authentic, so it has earned a receipt, whether or not it holds a sound batch."""

    packed: bytes
    seal: Seal
    keys: Keys
    ticket: Ticket
    trailer: Trailer
    server_steps: ServerSteps


def read_message(frame: bytes, kind: Type = Type.MESSAGE) -> Message:
    header, *rest = split(frame, kind, 5)
    if len(header) > MAX_HEADER_BYTES or len(rest[-1]) > MAX_HEADER_BYTES:
        raise Refused(Reason.OVERSIZE)
    return Message(decode(header, Header), frame, header, *rest)


def unseal(
    message: Message, signer: Verifier, kem: Decapsulator, cipher: crypto.Cipher
) -> Unsealed:
    """`signer` is the key that the registry holds for the claimed node."""
    claim, frame, header, capsule, ciphertext, signature, trailer = message
    purpose = _PURPOSES[type_of(frame)]
    t0 = clock()
    inner = sha512(capsule + ciphertext).digest()
    digest = signed_hash(header, inner)
    t1 = clock()
    signer.check(purpose, digest, signature)
    t2 = clock()
    secret = kem.decapsulate(capsule)
    t3 = clock()
    keys = _keys(secret, header, capsule, purpose)
    t4 = clock()
    packed = decrypt(cipher, keys.data, ZERO_NONCE, ciphertext, b"")
    t5 = clock()
    steps = Trailer()
    if claim.flags & TRAILER or trailer:
        steps = decode(decrypt(cipher, keys.trailer, ZERO_NONCE, trailer, signature), Trailer)
    ours = ServerSteps(t1 - t0, t2 - t1, t3 - t2, t5 - t4)
    kept = Seal(header, inner, signature)
    return Unsealed(packed, kept, keys, Ticket.of(keys.receipt, frame), steps, ours)


def _keys(secret: bytes, header: bytes, capsule: bytes, purpose: Purpose = Purpose.MESSAGE) -> Keys:
    return Keys(*derive(secret, purpose, header + capsule, len(Keys._fields)))
