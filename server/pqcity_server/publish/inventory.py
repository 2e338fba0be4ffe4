"""A CycloneDX bill of the cryptography in use.

Each algorithm in each back end is an asset, and each node is a device that depends on its assets.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pqcity_crypto as crypto
from pqcity_core import machine

from ..store import Database

SERVER = "(server)"  # which cannot be a node's name
UNKNOWN = "unknown"
TLS_KEY = "ECDSA-P256"  # of the broker's own certificate
_PRIMITIVES = {"kem": "kem", "signature": "signature", "cipher": "ae"}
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
        for role, name, theirs, ours in zip(_PRIMITIVES, row, row[3:], row[6:], strict=False):
            if name:
                yield Use(name, theirs or UNKNOWN, role, node)
            if name and ours:
                yield Use(name, ours, role, SERVER)


def bill(found: list[Use]) -> dict[str, Any]:
    assets, users = defaultdict[tuple[str, str], set[str]](set), defaultdict[str, set[str]](set)
    for name, backend, role, user in found:
        assets[name, backend].add(role)
        users[_user_ref(user)].add(_asset_ref(name, backend))
    backends = sorted({backend for _, backend in assets} - {UNKNOWN})
    nodes = sorted({use.user for use in found} - {SERVER})
    server = {"type": "application", "name": "pqcity server", "version": machine.version()}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
            "component": server | {"bom-ref": _user_ref(SERVER)},
        },
        "components": [
            *(_asset(*asset, roles) for asset, roles in assets.items()),
            *({"type": "library", "bom-ref": f"backend/{b}", "name": b} for b in backends),
            *({"type": "device", "bom-ref": _user_ref(n), "name": n} for n in nodes),
        ],
        "dependencies": [
            *({"ref": user, "dependsOn": sorted(refs)} for user, refs in sorted(users.items())),
            *(
                {"ref": f"backend/{b}", "provides": [_asset_ref(*a) for a in assets if a[1] == b]}
                for b in backends
            ),
        ],
        "vulnerabilities": [
            {"id": each.id, "description": each.summary, "affects": [{"ref": _asset_ref(*asset)}]}
            for asset in assets
            for each in crypto.algorithm(asset[0]).advisories
            if each.backend == asset[1]
        ],
    }


def _asset(name: str, backend: str, roles: set[str]) -> dict[str, Any]:
    row = crypto.algorithm(name)
    facts = [("backend", backend), ("status", row.status), *(("role", r) for r in sorted(roles))]
    return {
        "type": "cryptographic-asset",
        "bom-ref": _asset_ref(name, backend),
        "name": name,
        "cryptoProperties": {
            "assetType": "algorithm",
            "algorithmProperties": {
                "primitive": _PRIMITIVES[row.kind],
                "nistQuantumSecurityLevel": row.level,
            },
        },
        "properties": [{"name": f"pqcity:{key}", "value": value} for key, value in facts],
    }


def _asset_ref(name: str, backend: str) -> str:
    return f"algorithm/{name}@{backend}"


def _user_ref(user: str) -> str:
    return "server" if user == SERVER else f"node/{user}"
