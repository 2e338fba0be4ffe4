"""A proof that a node signed one reading. Checking it takes a root's fingerprint and nothing else.

The links, in the order in which they are checked: the roots, the certificate, the identity's
endorsement of the signing key, the signature on a header, and the paths from the reading to the
root in that header. Other readings appear only as salted hashes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct

import pqcity_crypto as crypto

from ..errors import PqcityError
from . import merkle
from .batch import BatchId, Leaf
from .frames import Reason, Refused, decode, encode
from .keys import Digest, Purpose, Verifier
from .limits import MAX_PROOF_BYTES
from .message import Header, signed_hash
from .records import Kind
from .roots import Certificate, Root, follow
from .sync import Sync

MAGIC = b"pqcity proof "
PREFIX = MAGIC + b"1\n"


class Unproved(PqcityError):
    """Says which link does not hold."""


class Pedigree(Struct, array_like=True):
    """What ties a signing key to a node's name."""

    certificate: Certificate
    sync: bytes
    endorsement: bytes


class Seal(Struct, array_like=True):
    header: bytes
    inner_hash: bytes
    signature: bytes


class Branch(Struct, array_like=True):
    leaf: bytes
    path: list[Digest]

    @classmethod
    def of(cls, leaves: Sequence[bytes], position: int) -> "Branch":
        return cls(leaves[position], merkle.path(leaves, position))

    def leads_to(self, count: int, root: bytes) -> bool:
        return merkle.climb(self.leaf, decode(self.leaf, Leaf).position, count, self.path) == root


class Proof(Struct, array_like=True):
    roots: list[Root]
    pedigree: Pedigree
    seal: Seal
    checkpoint: Branch | None  # if the reading came on a channel
    reading: Branch

    def __bytes__(self) -> bytes:
        return PREFIX + encode(self)


class Signatory(NamedTuple):
    node: str
    key_id: bytes
    verifier: Verifier


class Proved(NamedTuple):
    node: str
    algorithm: str
    reading: Leaf


def verify(data: bytes, fingerprint: bytes) -> Proved:
    """Raises `Unproved`. The fingerprint may be of any root in the proof's chain."""
    proof = _read(data)
    fingerprints = [root.key.fingerprint for root in proof.roots]
    if fingerprint not in fingerprints:
        raise Unproved(
            "it does not lead from that root; check the fingerprint, or ask for a proof that was "
            "made after the root came into use"
        )
    with _link("the chain of roots is broken"):
        # Only the last root certifies, so one that merely claims to precede ours gains nothing.
        signatory = check_pedigree(proof.pedigree, follow(fingerprints[0], proof.roots))
    header = check_seal(proof.seal, signatory, proof.roots)
    with _link("the reading is not in the batch that the node signed"):
        reading, batches = decode(proof.reading.leaf, Leaf), [(header.count, header.batch_root)]
        if proof.checkpoint:
            checkpoint = decode(proof.checkpoint.leaf, Leaf)
            _require(checkpoint.kind == Kind.CHECKPOINT and proof.checkpoint.leads_to(*batches[0]))
            batches = [
                (id.count, id.root)
                for id in decode(checkpoint.body, list[BatchId])
                if (id.epoch, id.sequence) == (reading.epoch, reading.sequence)
            ]
        _require(reading.kind == Kind.READING and any(proof.reading.leads_to(*b) for b in batches))
    return Proved(signatory.node, signatory.verifier.algorithm, reading)


def check_pedigree(pedigree: Pedigree, root: Root) -> Signatory:
    with _link("the node's certificate is not from the current root"):
        subject = pedigree.certificate.check([root])
    with _link("the node's identity did not endorse the signing key"):
        Verifier(subject.identity).check(Purpose.ENDORSE, pedigree.sync, pedigree.endorsement)
        sync = decode(pedigree.sync, Sync)
        _require(sync.node == subject.node)
        crypto.signature(sync.signing_key.algorithm)  # not being installed is no forgery: say so
        return Signatory(subject.node, sync.signing_key.id, Verifier(sync.signing_key))


def check_seal(seal: Seal, signatory: Signatory, roots: Sequence[Root]) -> Header:
    with _link("the node's signature does not hold"):
        _require(len(seal.inner_hash) == 64)  # else bytes could move between it and the header
        digest = signed_hash(seal.header, seal.inner_hash)
        signatory.verifier.check(Purpose.MESSAGE, digest, seal.signature)
        header = decode(seal.header, Header)
    with _link("the header names another node, key or server"):
        _require((header.node, header.signing_key) == (signatory.node, signatory.key_id))
        _require(any(root.key.id == header.root for root in reversed(roots)))
    return header


def _read(data: bytes) -> Proof:
    """A proof has one encoding, so no byte of it can change unnoticed."""
    if not data.startswith(MAGIC) or len(data) > MAX_PROOF_BYTES:
        raise Unproved("it is not a file from `pqcity server prove`")
    if not data.startswith(PREFIX):
        raise Unproved("it is damaged, or in a later format, for which pqcity must be upgraded")
    with _link("it is damaged or cut short; copy it again, as a binary file"):
        proof = decode(data[len(PREFIX) :], Proof)
        _require(bytes(proof) == data)
    return proof


@contextmanager
def _link(failure: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise Unproved(failure) from None


def _require(holds: bool) -> None:
    if not holds:
        raise Refused(Reason.MALFORMED)
