"""Proof format 1: that a node signed one reading. Nothing in it says that the server accepted the
reading, so a stolen card can make such proofs even after it is revoked. They are read, and never
written.

The links, in the order in which they are checked: the roots, the certificate, the identity's
endorsement of the signing key, the signature on a header, and the paths from the reading to the
Merkle root in that header. Other readings appear only as salted hashes.
"""

from collections.abc import Sequence

from msgspec import Struct

from .. import merkle
from ..batch import BatchId, Leaf
from ..frames import decode, encode
from ..keys import Digest, Purpose
from ..message import Seal
from ..records import Kind
from ..roots import Certificate, Root
from .links import (
    DAMAGED,
    MAGIC,
    check_endorsement,
    check_roots,
    check_seal,
    failing_with,
    require,
    root_algorithms,
)
from .proved import Proved, ProvedReading

PREFIX = MAGIC + b"1\n"


class CertificateChain(Struct, array_like=True):
    """What ties a signing key to a node's name."""

    certificate: Certificate
    sync: bytes
    endorsement: bytes


class Branch(Struct, array_like=True):
    leaf: bytes
    path: list[Digest]

    def leads_to(self, count: int, merkle_root: bytes) -> bool:
        known = {decode(self.leaf, Leaf).position: merkle.leaf_hashes([self.leaf])[0]}
        return merkle.root_from_path(known, count, self.path) == merkle_root


class Proof(Struct, array_like=True):
    roots: Sequence[Root]
    chain: CertificateChain
    seal: Seal
    checkpoint: Branch | None  # if the reading came on a channel
    reading: Branch

    def __bytes__(self) -> bytes:
        return PREFIX + encode(self)


def verify(data: bytes, fingerprint: bytes) -> Proved:
    with failing_with(DAMAGED):
        proof = decode(data[len(PREFIX) :], Proof)
        require(bytes(proof) == data)  # one encoding, so no byte can change unnoticed
    root, chain = check_roots(proof.roots, fingerprint), proof.chain
    with failing_with("the node's certificate is not from the current root"):
        subject = chain.certificate.check([root], Purpose.CERTIFICATE)
    key = check_endorsement(subject.node, subject.identity, chain.sync, chain.endorsement)
    header = check_seal(proof.seal, key, {each.key.id for each in proof.roots})
    with failing_with("the reading is not in the batch that the node signed"):
        reading, batches = decode(proof.reading.leaf, Leaf), [(header.count, header.batch_root)]
        if proof.checkpoint:
            checkpoint = decode(proof.checkpoint.leaf, Leaf)
            require(checkpoint.kind == Kind.LISTED_CHECKPOINT)
            require(proof.checkpoint.leads_to(*batches[0]))
            batches = [
                (id.count, id.merkle_root)
                for id in decode(checkpoint.body, list[BatchId])
                if (id.epoch, id.sequence) == (reading.epoch, reading.sequence)
            ]
        require(reading.kind == Kind.READING and any(proof.reading.leads_to(*b) for b in batches))
    readings, roots = (
        [ProvedReading(reading, key.verifier.algorithm)],
        root_algorithms(proof.roots, fingerprint),
    )
    return Proved(subject.node, readings, roots, [subject.identity.algorithm])
