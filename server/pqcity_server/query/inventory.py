"""Which algorithms and back ends the nodes and the server use."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol.keys import DEFAULT_CIPHER

from ..store import Database

SERVER = "(server)"  # which cannot be a node's name
UNKNOWN = "unknown"
CATALOGUE = {row.name: row for row in crypto.ALGORITHMS}  # which has no hashes
TLS_KEY = "ECDSA-P256"  # of the broker's own certificate
_FIXED = (  # by the protocol, on the server and on every node: algorithm, back end and role
    ("SHA-256", "hashlib", "fingerprints and Merkle trees"),
    ("SHA-512", "hashlib", "what is signed"),
    ("SHAKE256", "hashlib", "salts"),
    ("HKDF-SHA-512", "cryptography", "key derivation"),
    ("HMAC-SHA-256", "hashlib", "receipts, tags and broker passwords"),
)
_ROLES = ("kem", "signature", "cipher")
# Only a signed message names its back ends, so each node's are those of its latest one.
_NODES = """SELECT n.name, n.kem, n.signature, p.cipher,
        p.node_kem_backend, p.node_signature_backend, p.node_cipher_backend,
        p.server_kem_backend, p.server_signature_backend, p.server_cipher_backend
    FROM node n LEFT JOIN profile p ON p.id = (
        SELECT b.profile FROM batch b WHERE b.node = n.id AND b.profile + 0 IN (
            SELECT id FROM profile WHERE mode = 'message' AND kem = n.kem
                AND signature = n.signature)
        ORDER BY b.epoch DESC, b.sequence DESC LIMIT 1)
    WHERE n.revoked IS NULL"""


class Use(NamedTuple):
    algorithm: str
    backend: str
    role: str
    user: str  # a node, or `SERVER`


def uses(db: Database, identities: Mapping[str, str], *, tls: bool) -> list[Use]:
    """`identities` is the algorithm of each node's identity key."""
    found = set(_of_nodes(db))
    found |= {Use(name, UNKNOWN, "identity", node) for node, name in identities.items()}
    for (name,) in db.rows(
        "SELECT algorithm FROM server_key WHERE kind = 'root' AND erased IS NULL"
    ):
        found.add(Use(name, crypto.signature(name).backend, "root key", SERVER))
    if tls:
        found.add(Use(TLS_KEY, "mosquitto", "broker's certificate", SERVER))
    return sorted(found)


def with_foundations(found: Iterable[Use], enrolment_kems: Iterable[str]) -> list[Use]:
    """Adds what enrolment and the protocol itself use, and the parts of each hybrid."""
    every = {*found, *(Use(*each, SERVER) for each in _FIXED)}
    every |= {Use(name, crypto.kem(name).backend, "enrolment", SERVER) for name in enrolment_kems}
    role = "enrolment, settings and ledger copies"
    every.add(Use(DEFAULT_CIPHER, crypto.cipher(DEFAULT_CIPHER).backend, role, SERVER))
    parts = {
        Use(
            part,
            use.backend if part in CATALOGUE else "hashlib",
            f"part of {use.algorithm}",
            use.user,
        )
        for use in every
        for part in crypto.PARTS.get(use.algorithm, ())
    }
    return sorted(every | parts)


def _of_nodes(db: Database) -> Iterator[Use]:
    for node, *row in db.rows(_NODES):
        for role, name, theirs, ours in zip(_ROLES, row, row[3:], row[6:], strict=False):
            if name:
                yield Use(name, theirs or UNKNOWN, role, node)
            if name and ours:
                yield Use(name, ours, role, SERVER)
