"""Trials: a node times signed messages under pairs that it need not use.

The order comes in the terms. For each pair, a trial sync declares a key and fetches the server's.
All that concerns a trial key has labels of its own, so nothing that it signs, and no endorsement of
it, counts for a reading.
"""

import os
from collections.abc import Container
from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

import pqcity_crypto as crypto

from .batch import Batch
from .frames import Reason, Refused, Type, decode, encode, join, split
from .keys import Digest, Id, Name, PublicKey, Purpose, Signer, Verifier, Word
from .limits import KEY_PIECE_BYTES, MAX_RECORD_BYTES, MAX_TRIAL_MESSAGES, MAX_TRIAL_PAIRS
from .records import NODE_SOURCE, Count, Kind, Record
from .roots import Root

# What a node's cap counts beside the algorithms' own bytes and the payload.
TRANSPORT_BYTES = 600  # for each exchange: the transport's headers, and a receipt
FIELD_BYTES = 500  # no fewer than the other fields of a frame take
SIGNATURE_BYTES = 5000  # enough for an identity's or a root's ML-DSA signature


class Pair(NamedTuple):
    kem: Word
    signature: Word

    def __str__(self) -> str:
        return f"{self.kem} + {self.signature}"

    @property
    def overhead(self) -> int:
        """The bytes of its capsule and its signature, at most."""
        return sum(crypto.algorithm(name).output_bytes for name in self)


class Order(Struct, array_like=True, frozen=True):
    id: Id
    pairs: Annotated[list[Pair], Meta(max_length=MAX_TRIAL_PAIRS)]  # those that are not done
    messages: Annotated[int, Meta(ge=0, le=MAX_TRIAL_MESSAGES)]  # for each pair
    payload_bytes: Annotated[int, Meta(ge=0, le=MAX_RECORD_BYTES)]


class SkipReason(StrEnum):
    """Why a node leaves a pair out."""

    NOT_ALLOWED = "not-allowed"
    NOT_INSTALLED = "not-installed"
    FAILED = "failed"


class TrialSync(Struct, array_like=True):
    node: Name
    root: Digest  # the root that the node trusts
    nonce: Id
    trial: Id
    key: PublicKey  # that will sign the pair's messages; for a skipped pair, only its algorithm
    kem: Word
    kem_key: bytes  # as in a sync
    kem_key_bytes: Count
    skip_reason: Word = ""


class TrialTerms(Struct, array_like=True):
    node: Name
    nonce: Id
    is_open: bool  # False if the server wants no more of this pair
    received: Count = 0  # the messages that it has, so that a node that restarts goes on
    kem_key: bytes = b""  # these three as in the terms
    offset: Count = 0
    piece: bytes = b""


class SignedTrialSync(NamedTuple):
    """`claim` is only a claim until the endorsement is checked."""

    claim: TrialSync
    body: bytes
    endorsement: bytes


def seal_trial_sync(sync: TrialSync, identity: Signer) -> bytes:
    body = encode(sync)
    return join(Type.TRIAL_SYNC, body, identity.sign(Purpose.TRIAL_SYNC, body))


def read_trial_sync(frame: bytes) -> SignedTrialSync:
    body, endorsement = split(frame, Type.TRIAL_SYNC, 2)
    return SignedTrialSync(decode(body, TrialSync), body, endorsement)


def seal_trial_terms(terms: TrialTerms, root: Signer) -> bytes:
    body = encode(terms)
    return join(Type.TRIAL_TERMS, body, root.sign(Purpose.TRIAL_TERMS, body))


def open_trial_terms(frame: bytes, node: str, nonces: Container[bytes], root: Root) -> TrialTerms:
    body, signature = split(frame, Type.TRIAL_TERMS, 2)
    terms = decode(body, TrialTerms)
    if terms.node != node or terms.nonce not in nonces:
        raise Refused(Reason.REPLAYED_SYNC)
    Verifier(root.key).check(Purpose.TRIAL_TERMS, body, signature)
    return terms


def filler(number: int, size: int) -> Batch:
    """What a pair's message with this number holds."""
    record = Record(Kind.FILLER, "", os.urandom(size))
    return Batch(NODE_SOURCE, 0, number, os.urandom(16), [record])


def message_cost(pair: Pair, payload_bytes: int) -> int:
    """No less than the cap counts for one message."""
    return pair.overhead + payload_bytes + FIELD_BYTES + TRANSPORT_BYTES


def setup_cost(pair: Pair) -> int:
    """No less than the cap counts for the pair's trial syncs and their terms."""
    kem_key, key = (crypto.algorithm(name).public_bytes for name in pair)
    syncs = -(-kem_key // KEY_PIECE_BYTES)
    return kem_key + syncs * (key + 2 * (SIGNATURE_BYTES + FIELD_BYTES) + TRANSPORT_BYTES)
