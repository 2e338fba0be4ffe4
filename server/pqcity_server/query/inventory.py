"""Which algorithms and back ends the nodes and the server use."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pqcity_crypto as crypto

from ..store import Database

SERVER = "(server)"  # which cannot be a node's name
UNKNOWN = "unknown"
TLS_KEY = "ECDSA-P256"  # of the broker's own certificate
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


def _of_nodes(db: Database) -> Iterator[Use]:
    for node, *row in db.rows(_NODES):
        for role, name, theirs, ours in zip(_ROLES, row, row[3:], row[6:], strict=False):
            if name:
                yield Use(name, theirs or UNKNOWN, role, node)
            if name and ours:
                yield Use(name, ours, role, SERVER)
