"""The links that both formats of proof have, and that the audit checks too."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct

import pqcity_crypto as crypto

from ...errors import PqcityError
from ..allow import is_sound
from ..frames import Reason, Refused, decode
from ..keys import Digest, Id, Name, PublicKey, Purpose, Verifier
from ..message import Header, Seal, signed_hash
from ..records import Count
from ..roots import Root, follow

MAGIC = b"pqcity proof "
DAMAGED = "it is damaged or cut short; copy it again, as a binary file"


class Unproved(PqcityError):
    """Says which link does not hold."""


class SyncHead(Struct, array_like=True):
    """All that a verifier reads of a sync, so that no later field can spoil a proof."""

    node: Name
    root: Digest
    nonce: Id
    run: Id
    epoch: Count
    signing_key: PublicKey


class SigningKey(NamedTuple):
    node: str
    id: bytes
    verifier: Verifier


def check_roots(roots: Sequence[Root], fingerprint: bytes) -> Root:
    """The last root. Only it may vouch, so one that merely claims to precede ours gains nothing."""
    fingerprints = [root.key.fingerprint for root in roots]
    if fingerprint not in fingerprints:
        raise Unproved(
            "it does not lead from that root; check the fingerprint, or ask for a proof that was "
            "made after the root came into use"
        )
    for name in (root.key.algorithm for root in roots):
        if is_sound(name, "signature") and (remedy := crypto.algorithm(name).remedy):
            raise Unproved(f"its root's {name} is not installed here: {remedy}")
    with failing_with("the chain of roots is broken"):
        return follow(fingerprints[0], roots)


def root_algorithms(roots: Sequence[Root], fingerprint: bytes) -> list[str]:
    """Of the root that the verifier trusts, and of those after it. The earlier ones add nothing."""
    start = [root.key.fingerprint for root in roots].index(fingerprint)
    return list(dict.fromkeys(root.key.algorithm for root in roots[start:]))


def check_endorsement(node: str, identity: PublicKey, body: bytes, signature: bytes) -> SigningKey:
    """The signing key that the sync `body` declared."""
    with failing_with("the node's identity did not endorse the signing key"):
        if is_sound(identity.algorithm, "signature"):
            crypto.signature(identity.algorithm)  # not being installed is no forgery: say so
        Verifier(identity).check(Purpose.ENDORSE, body, signature)
        sync = decode(body, SyncHead)
        require(sync.node == node)
        crypto.signature(sync.signing_key.algorithm)
        return SigningKey(node, sync.signing_key.id, Verifier(sync.signing_key))


def check_seal(seal: Seal, key: SigningKey, root_ids: Container[bytes]) -> Header:
    with failing_with("the node's signature does not hold"):
        require(len(seal.inner_hash) == 64)  # else bytes could move between it and the header
        digest = signed_hash(seal.header, seal.inner_hash)
        key.verifier.check(Purpose.MESSAGE, digest, seal.signature)
        header = decode(seal.header, Header)
    with failing_with("the header names another node, key or server"):
        require((header.node, header.signing_key) == (key.node, key.id))
        require(header.root in root_ids)
    return header


@contextmanager
def failing_with(failure: str) -> Iterator[None]:
    """A refusal in the block becomes `Unproved`, which says `failure`."""
    try:
        yield
    except Refused:
        raise Unproved(failure) from None


def require(holds: object) -> None:
    if not holds:
        raise Refused(Reason.MALFORMED)
