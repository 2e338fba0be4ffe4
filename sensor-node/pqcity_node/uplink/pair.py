"""Which KEM and signature a node uses. `allow` in node.toml is a floor that no server can lower."""

from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol.allow import allows, may_anchor
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE

from .credentials import Membership
from .settings import UplinkSettings


class Pair(NamedTuple):
    kem: str
    signature: str
    below_floor: str | None  # says which of the server's defaults were ruled out


def disallowed_keys_note(config: UplinkSettings, known: Membership, identity: str) -> str | None:
    """Says if the root or the identity is not under `allow`. Only the server can replace them, so
    the node goes on with those that it has."""
    held = {"root": known.root.key.algorithm, "identity": identity}
    found = [
        f"{role} ({name})"
        for role, name in held.items()
        if not may_anchor(name, "signature", config.allow)
    ]
    if not found:
        return None
    return (
        f"`allow` in node.toml rules out the {' and the '.join(found)}, which the node goes on "
        "using until the server moves to algorithms that are under it."
    )


def choose_pair(config: UplinkSettings, known: Membership) -> Pair:
    """What node.toml names is the technician's own choice. Otherwise it is the first that is
    installed and allowed of the fleet's default, the built-in one, and the catalogue."""
    chosen, ruled_out = [], []
    for kind, named, default, built_in in (
        ("kem", config.kem, known.default_kem, DEFAULT_KEM),
        ("signature", config.signature, known.default_signature, DEFAULT_SIGNATURE),
    ):
        rows = [row for row in crypto.ALGORITHMS if row.kind == kind]
        allowed = {row.name: row for row in rows if allows(config.allow, row)}
        ruled_out += [
            r.name for r in rows if r.name == default and not (named or r.name in allowed)
        ]
        # Looking for a back end searches the disk, so it stops at the first that is installed.
        in_order = (name for name in (default, built_in, *allowed) if name in allowed)
        chosen.append(named or next(name for name in in_order if allowed[name].available))
    note = f"The fleet's default, {' and '.join(ruled_out)}, is not under `allow` in node.toml."
    return Pair(chosen[0], chosen[1], note if ruled_out else None)
