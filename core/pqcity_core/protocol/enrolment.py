"""Enrolment: hello, welcome, enrol, enrolled.

The node sends the token's secret only to a KEM key that the token's root has just signed. The
secret is sealed under a key bound to the node's identity key, so nobody can attach it to another.
"""

import os
from typing import NamedTuple

from msgspec import Struct

import pqcity_crypto as crypto

from .frames import Reason, Refused, Type, decode, encode, join, split
from .keys import (
    DEFAULT_CIPHER,
    DEFAULT_KEM,
    ZERO_NONCE,
    Decapsulator,
    Digest,
    Encapsulator,
    Id,
    PublicKey,
    Purpose,
    Signer,
    Verifier,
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


class Welcome(Struct, array_like=True):
    nonce: Id
    roots: list[Root]  # from the token's root to the current one
    kem_key: PublicKey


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


class Enrolled(NamedTuple):
    node: str
    root: Root
    admission: Admission


class Applicant:
    """The node's side. Call the three methods in order, each with the last reply."""

    def __init__(self, token: Token, identity: Signer) -> None:
        self._token, self._identity = token, identity
        self._invite, self._nonce = invite_id(token.secret), os.urandom(16)

    def hello(self) -> bytes:
        return join(Type.HELLO, encode(Hello(self._invite, self._token.root, self._nonce)))

    def enrol(self, reply: bytes) -> bytes:
        body, signature = split(reply, Type.WELCOME, 2)
        welcome = decode(body, Welcome)
        Verifier(follow(self._token.root, welcome.roots).key).check(
            Purpose.WELCOME, body, signature
        )
        if welcome.nonce != self._nonce:
            raise Refused(Reason.BAD_SIGNATURE)
        if welcome.kem_key.algorithm != DEFAULT_KEM:  # no server may choose a weaker one
            raise Refused(Reason.NOT_ALLOWED)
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
