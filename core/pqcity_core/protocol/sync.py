"""Sync: the node declares its signing key, and the server signs the terms on which it listens.

Freshness comes from the node's nonce. No clock is read.
"""

from collections.abc import Container
from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from .address import AddressReport, Announcement
from .checkpoint import Range
from .examination import Answer, Request
from .frames import Reason, Refused, Type, decode, encode, join, split
from .handover import Handover
from .keys import Digest, Id, Name, PublicKey, Purpose, Signer, Verifier, Word
from .limits import MAX_LEDGER_COPY_BYTES, MAX_SYNC_RANGES
from .records import Count
from .roots import Root, follow
from .trial import Order
from .update_report import UpdateOffer, UpdateReport

NO_KEM = "none"  # a sync for this only asks for the terms, and is granted nothing
MAX_REFUSAL_CHARACTERS = 300

SettingsVersion = Annotated[bytes, Meta(max_length=16)]  # empty for no settings
SealedCopy = Annotated[bytes, Meta(max_length=MAX_LEDGER_COPY_BYTES)]  # only the server can open it


class Trouble(StrEnum):
    """Why a node sends a sync for `NO_KEM` instead of its readings."""

    BROKEN_CONFIG = "broken-config"
    ACCOUNT_REFUSED = "account-refused"


class Sync(Struct, array_like=True):
    node: Name
    root: Digest  # the root that the node trusts
    nonce: Id
    run: Id  # random for each start of the node; two that take turns are a cloned card
    epoch: Count  # the last one granted to this run, or 0
    signing_key: PublicKey
    kem: Word
    kem_key: bytes  # the id of the KEM key that the node holds, whole or in part
    kem_key_bytes: Count  # how much of it
    device: Word
    # Version 1 stops here. Its syncs are read to refuse them, and as links in stored evidence.
    protocol: Count = 1
    clock: Count | None = None  # the node's time, as a second opinion for the server
    store: bytes = b""  # from the last terms
    # Batches that this store has receipted. If it lacks one, the whole machine has gone back.
    receipted: Annotated[list[Range], Meta(max_length=MAX_SYNC_RANGES)] = []
    settings: SettingsVersion = b""  # the last that the node received
    # None if it applied them. Otherwise why not, which is left empty in a signed sync.
    settings_refusal: Annotated[str, Meta(max_length=MAX_REFUSAL_CHARACTERS)] | None = None
    trouble: Word = ""  # a `Trouble`
    # The id of the ledger copy that the node holds or, if the terms asked for it, the whole copy.
    # Empty if it holds none, and None if it cannot hold one.
    ledger_copy: SealedCopy | None = None
    trial_bytes: Count | None = None  # that its cap leaves for trials; None if it knows of none
    # The algorithm of a root that it was offered and accepts, or empty. None from a node that can
    # neither cross a bridge nor change its identity.
    follows: Word | None = None
    handover: Handover | None = None  # if the server may not know the identity that endorses this
    thresholds: SettingsVersion | None = None  # that the node holds; None if it takes none
    update: UpdateReport | None = None  # None from a node that knows of no updates
    address: AddressReport | None = None  # None from a node that cannot follow a move
    examinable: bool = False  # whether it answers a request at all, if only to refuse
    answer: Answer | None = None  # only on a channel

    # The keys of the server's settings for which the node's own win, `as_bits`; None if untold.
    overridden: Count | None = None
    # Until a run's first grant, from a node with windows or counters: the epoch and sequence of
    # the newest batch that its card can have sent.
    sent_through: tuple[Count, Count] | None = None


class Terms(Struct, array_like=True):
    node: Name
    nonce: Id
    roots: list[Root]  # those after the one that the node trusts
    successor: Digest
    store: Id  # changes when the server is restored
    epoch: Count
    accepts: list[Word]
    default_kem: Word
    default_signature: Word
    refusal: Word = ""  # a `Reason`; if there is one, the terms grant nothing
    kem_key: bytes = b""  # the id of the current key
    offset: Count = 0
    piece: bytes = b""  # of that key, from `offset`; empty if the node has it all
    protocol: Count = 1
    coap_port: Count = 0
    settings: SettingsVersion = b""  # that the node should hold
    sealed_settings: bytes = b""  # for a sync that came on a channel, and named another version
    # With a refusal, the id of the identity that asked. A replaced card can copy its successor's
    # nonce, and must not be able to pass its own refusal on.
    identity: bytes = b""
    ledger_copy: SealedCopy | None = None  # to hold in place of the last; None for no change
    wants_ledger_copy: bool = False  # the node's may hold what the server has lost
    trial: Order | None = None
    offered_root: Word = ""  # the current root's algorithm, if an earlier root signs these terms
    use_identity: Word = ""  # the algorithm of the identity that the node should take, if another
    thresholds: SettingsVersion = b""  # that the node should hold
    sealed_thresholds: bytes = b""  # as the settings are
    update: UpdateOffer | None = None
    address: Announcement | None = None  # None leaves the node with the one that it holds
    request: Request | None = None  # repeated until it is answered
    # If the store has a batch past `sent_through`, the card is an old image, and this has, by
    # source, the last moment that the stored windows and increases may cover.
    overtaken_until: dict[str, float] | None = None


class SignedSync(NamedTuple):
    """`claim` is only a claim until both signatures are checked."""

    claim: Sync
    body: bytes
    endorsement: bytes  # by the identity key; kept, as it ties the signing key to the node
    possession: bytes  # by the signing key


def seal_sync(sync: Sync, identity: Signer, signer: Signer) -> bytes:
    body = encode(sync)
    return join(
        Type.SYNC, body, identity.sign(Purpose.ENDORSE, body), signer.sign(Purpose.SYNC, body)
    )


def read_sync(frame: bytes) -> SignedSync:
    body, endorsement, possession = split(frame, Type.SYNC, 3)
    return SignedSync(decode(body, Sync), body, endorsement, possession)


def seal_terms(terms: Terms, root: Signer) -> bytes:
    body = encode(terms)
    return join(Type.TERMS, body, root.sign(Purpose.TERMS, body))


def open_terms(
    frame: bytes, node: str, nonces: Container[bytes], root: Root, identity: bytes = b""
) -> tuple[Terms, Root]:
    """The terms, and the root to trust from here on. `identity` is the id of the card's key."""
    body, signature = split(frame, Type.TERMS, 2)
    terms = decode(body, Terms)
    if terms.node != node or terms.nonce not in nonces or terms.identity not in (b"", identity):
        raise Refused(Reason.REPLAYED_SYNC)
    if terms.roots:
        root = follow(root.successor, terms.roots)
    Verifier(root.key).check(Purpose.TERMS, body, signature)
    if terms.successor != root.successor:
        raise Refused(Reason.UNKNOWN_ROOT)
    return terms, root
