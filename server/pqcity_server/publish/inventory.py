"""A CycloneDX bill of the cryptography in use.

Each algorithm in each back end is an asset, and each node is a device that depends on its assets.
"""

import uuid
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from pqcity_core import machine

from ..query.inventory import CATALOGUE, SERVER, UNKNOWN, Use

_PRIMITIVES = {"kem": "kem", "signature": "signature", "cipher": "ae"}
_BUILT_ON_HASHES = {"HKDF-SHA-512": "kdf", "HMAC-SHA-256": "mac", "SHAKE256": "xof"}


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
            if asset[0] in CATALOGUE
            for each in CATALOGUE[asset[0]].advisories
            if each.backend == asset[1]
        ],
    }


def _asset(name: str, backend: str, roles: set[str]) -> dict[str, Any]:
    status: str = "standard"
    properties: dict[str, object] = {"primitive": _BUILT_ON_HASHES.get(name, "hash")}
    if row := CATALOGUE.get(name):
        status = row.status
        properties = {"primitive": _PRIMITIVES[row.kind], "nistQuantumSecurityLevel": row.level}
    facts = [("backend", backend), ("status", status), *(("role", r) for r in sorted(roles))]
    return {
        "type": "cryptographic-asset",
        "bom-ref": _asset_ref(name, backend),
        "name": name,
        "cryptoProperties": {
            "assetType": "algorithm",
            "algorithmProperties": properties,
        },
        "properties": [{"name": f"pqcity:{key}", "value": value} for key, value in facts],
    }


def _asset_ref(name: str, backend: str) -> str:
    return f"algorithm/{name}@{backend}"


def _user_ref(user: str) -> str:
    return "server" if user == SERVER else f"node/{user}"
