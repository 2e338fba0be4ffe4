"""The server's root keys, and the certificates that they give to nodes.

Each root announces the fingerprint of its successor before that key is ever used. A thief of the
current root therefore cannot choose the next one. A *bridge* leads to a root of another
algorithm, and announces that root's own successor too.
"""

from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise

from msgspec import Struct

from .allow import is_sound
from .frames import Reason, Refused, decode, encode
from .keys import Digest, Name, PublicKey, Purpose, Signer, Verifier


class Root(Struct, array_like=True, frozen=True):
    key: PublicKey
    successor: Digest
    signature: bytes

    @classmethod
    def announce(cls, signer: Signer, successor: PublicKey) -> "Root":
        fingerprint = successor.fingerprint
        return cls(signer.public, fingerprint, signer.sign(Purpose.ROOT, fingerprint))

    @classmethod
    def bridge(cls, signer: Signer, to: "Root") -> "Root":
        return cls(signer.public, to.commitment, signer.sign(Purpose.ROOT, to.commitment))

    @property
    def commitment(self) -> bytes:
        """What a bridge to this root announces in place of its fingerprint."""
        return sha256(Purpose.BRIDGE.value + self.key.fingerprint + self.successor).digest()


def follow(fingerprint: bytes, chain: Sequence[Root]) -> Root:
    """The last root of a chain that starts at `fingerprint`. None may be classical or broken."""
    if not chain:
        raise Refused(Reason.UNKNOWN_ROOT)
    for root in chain:
        is_announced = fingerprint in (root.key.fingerprint, root.commitment)
        if not (is_announced and is_sound(root.key.algorithm, "signature")):
            raise Refused(Reason.UNKNOWN_ROOT)
        Verifier(root.key).check(Purpose.ROOT, root.successor, root.signature)
        fingerprint = root.successor
    return chain[-1]


def crosses_bridge(chain: Sequence[Root]) -> bool:
    return any(root.successor == later.commitment for root, later in pairwise(chain))


class Subject(Struct, array_like=True, frozen=True):
    node: Name
    identity: PublicKey
    root: Digest  # the fingerprint of the root that signs


class Certificate(Struct, array_like=True, frozen=True):
    """A root's word that an identity is a node's. Nodes are given one for `Purpose.ADMISSION`.

    Schema 1 stores and format 1 proofs hold ones for `Purpose.CERTIFICATE`. None is ever issued,
    since its node could make such proofs with no word from the server.
    """

    subject: bytes
    signature: bytes

    @classmethod
    def issue(cls, root: Signer, node: str, identity: PublicKey) -> "Certificate":
        subject = encode(Subject(node, identity, root.public.fingerprint))
        return cls(subject, root.sign(Purpose.ADMISSION, subject))

    def check(self, roots: Sequence[Root], purpose: Purpose) -> Subject:
        """Who is certified, if one of these trusted roots says so."""
        subject = decode(self.subject, Subject)
        for root in roots:
            if root.key.fingerprint == subject.root:
                Verifier(root.key).check(purpose, self.subject, self.signature)
                return subject
        raise Refused(Reason.UNKNOWN_ROOT)
