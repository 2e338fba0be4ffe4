"""The server's root keys, and the certificates that they give to nodes.

Each root announces the fingerprint of its successor before that key is ever used. A thief of the
current root therefore cannot choose the next one.
"""

from collections.abc import Sequence

from msgspec import Struct

from .frames import Reason, Refused, decode, encode
from .keys import DEFAULT_SIGNATURE, Digest, Name, PublicKey, Purpose, Signer, Verifier


class Root(Struct, array_like=True, frozen=True):
    key: PublicKey
    successor: Digest
    signature: bytes

    @classmethod
    def announce(cls, signer: Signer, successor: PublicKey) -> "Root":
        fingerprint = successor.fingerprint
        return cls(signer.public, fingerprint, signer.sign(Purpose.ROOT, fingerprint))


def follow(fingerprint: bytes, chain: Sequence[Root]) -> Root:
    """The last root of a chain that starts at `fingerprint`. None may use a weaker algorithm."""
    if not chain:
        raise Refused(Reason.UNKNOWN_ROOT)
    for root in chain:
        if root.key.fingerprint != fingerprint or root.key.algorithm != DEFAULT_SIGNATURE:
            raise Refused(Reason.UNKNOWN_ROOT)
        Verifier(root.key).check(Purpose.ROOT, root.successor, root.signature)
        fingerprint = root.successor
    return chain[-1]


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
