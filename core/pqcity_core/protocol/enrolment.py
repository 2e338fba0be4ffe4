"""Enrolment: hello, welcome, enrol, enrolled.

The node sends the token's secret only to a KEM key that the token's root has just signed. The
secret is sealed under a key bound to the node's identity key, so nobody can attach it to another.
"""

import os
from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec import Struct

import pqcity_crypto as crypto

from .allow import SOUND, may_anchor
from .frames import Reason, Refused, Type, decode, encode, join, split
from .keys import (
    DEFAULT_CIPHER,
    DEFAULT_KEM,
    DEFAULT_SIGNATURE,
    ZERO_NONCE,
    Decapsulator,
    Digest,
    Encapsulator,
    Id,
    PublicKey,
    Purpose,
    Signer,
    Verifier,
    Word,
    decrypt,
    derive,
)
from .limits import MAX_HEADER_BYTES, PROTOCOL
from .records import Count
from .roots import Certificate, Root, follow
from .token import Token, invite_id


class Hello(Struct, array_like=True):
    invite: Digest
    root: Digest
    nonce: Id
    takes_any: bool = False  # False from a node that knows only the built-in algorithms


class Welcome(Struct, array_like=True):
    nonce: Id
    roots: list[Root]  # from the token's root to the current one
    kem_key: PublicKey
    # The server's choice. Its key is of another KEM only if the hello could take no other, so
    # whoever edits a hello on its way is found out.
    kem: Word = DEFAULT_KEM
    identity: Word = DEFAULT_SIGNATURE  # the algorithm of the key that the node should enrol


class Application(Struct, array_like=True):
    invite: Digest
    kem_key: Id
    identity: PublicKey
    protocol: Count = 1


class Account(Struct, array_like=True):
    """How to reach the broker."""

    host: str
    port: int
    username: str | None = None
    password: str | None = None
    certificate: str | None = None  # PEM; with one, the link is TLS and trusts nothing else

    def __repr__(self) -> str:
        return f"Account({self.username}@{self.host}:{self.port})"


class Admission(Struct, array_like=True):
    certificate: Certificate
    broker: Account | None
    epoch: Count  # for what the node captures before its first sync
    protocol: Count = 1
    coap_port: Count = 0
    # For a card that takes over a name: the time of the newest stored reading, by source.
    delivered: dict[str, float] = {}
    default_kem: Word = DEFAULT_KEM
    default_signature: Word = DEFAULT_SIGNATURE


class Enrolled(NamedTuple):
    node: str
    root: Root
    admission: Admission


class NotAllowed(Refused):
    """The true server enrols with an algorithm that this node does not allow, or lacks."""

    def __init__(self, algorithm: str) -> None:
        super().__init__(Reason.NOT_ALLOWED)
        self.algorithm = algorithm


class Applicant:
    """The node's side. Call the three methods in order, each with the last reply."""

    def __init__(
        self, token: Token, identity_of: Callable[[str], Signer], allow: Collection[str] = SOUND
    ) -> None:
        """`identity_of` gives the node's key for an algorithm, and has saved it by then."""
        self._token, self._identity_of, self._allow = token, identity_of, allow
        self._invite, self._nonce = invite_id(token.secret), os.urandom(16)

    def hello(self) -> bytes:
        hello = Hello(self._invite, self._token.root, self._nonce, takes_any=True)
        return join(Type.HELLO, encode(hello))

    def enrol(self, reply: bytes) -> bytes:
        body, signature = split(reply, Type.WELCOME, 2)
        welcome = decode(body, Welcome)
        root = follow(self._token.root, welcome.roots).key
        Verifier(root).check(Purpose.WELCOME, body, signature)
        if welcome.nonce != self._nonce:
            raise Refused(Reason.BAD_SIGNATURE)
        if welcome.kem_key.algorithm != welcome.kem:
            raise Refused(Reason.NOT_ALLOWED)
        chosen = (
            (welcome.kem, "kem"),
            (root.algorithm, "signature"),
            (welcome.identity, "signature"),
        )
        for name, kind in chosen:
            if not may_anchor(name, kind, self._allow):
                raise NotAllowed(name)
        self._identity = self._identity_of(welcome.identity)
        self._roots, identity = welcome.roots, self._identity.public
        header = encode(Application(self._invite, welcome.kem_key.id, identity, PROTOCOL))
        shared, capsule = Encapsulator(welcome.kem_key).encapsulate()
        key, self._reply_secret = derive(shared, Purpose.ENROL, header + capsule, 2)
        sealed = _cipher().encrypt(key, ZERO_NONCE, self._token.secret, b"")
        signature = self._identity.sign(Purpose.ENROL, header + capsule + sealed)
        return join(Type.ENROL, header, capsule, sealed, signature)

    def finish(self, reply: bytes) -> Enrolled:
        fresh, sealed = split(reply, Type.ENROLLED, 2)
        (key,) = derive(self._reply_secret, Purpose.ENROLLED, fresh)
        admission = decode(decrypt(_cipher(), key, ZERO_NONCE, sealed, b""), Admission)
        if admission.protocol < PROTOCOL:
            raise Refused(Reason.UNKNOWN_VERSION)
        subject = admission.certificate.check(self._roots, Purpose.ADMISSION)
        if subject.identity != self._identity.public:
            raise Refused(Reason.BAD_SIGNATURE)
        return Enrolled(subject.node, self._roots[-1], admission)


def read_hello(frame: bytes) -> Hello:
    (body,) = split(frame, Type.HELLO, 1)
    if len(body) > MAX_HEADER_BYTES:
        raise Refused(Reason.OVERSIZE)
    return decode(body, Hello)


def seal_welcome(welcome: Welcome, root: Signer) -> bytes:
    body = encode(welcome)
    return join(Type.WELCOME, body, root.sign(Purpose.WELCOME, body))


class Enrolment:
    """The server's side of one enrol frame. `application` is only a claim until `open` returns."""

    def __init__(self, frame: bytes) -> None:
        self._parts = split(frame, Type.ENROL, 4)
        self.application = decode(self._parts[0], Application)

    def open(self, kem: Decapsulator) -> None:
        """Checks that the sender holds the identity key and the invite's secret."""
        header, capsule, sealed, signature = self._parts
        Verifier(self.application.identity).check(
            Purpose.ENROL, header + capsule + sealed, signature
        )
        key, self._reply_secret = derive(
            kem.decapsulate(capsule), Purpose.ENROL, header + capsule, 2
        )
        if invite_id(decrypt(_cipher(), key, ZERO_NONCE, sealed, b"")) != self.application.invite:
            raise Refused(Reason.UNKNOWN_TOKEN)

    def admit(self, admission: Admission) -> bytes:
        """Fresh randomness keeps the key single-use even when the enrol frame is replayed."""
        fresh = os.urandom(32)
        (key,) = derive(self._reply_secret, Purpose.ENROLLED, fresh)
        return join(
            Type.ENROLLED, fresh, _cipher().encrypt(key, ZERO_NONCE, encode(admission), b"")
        )


def _cipher() -> crypto.Cipher:
    return crypto.cipher(DEFAULT_CIPHER)
