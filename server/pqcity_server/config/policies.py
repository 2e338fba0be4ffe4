"""Named sets of algorithms, and the algorithms of the root, identities and enrolment."""

from collections.abc import Collection

import pqcity_crypto as crypto
from pqcity_core.protocol.allow import SOUND, allows, may_anchor
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE, standard_name

Values = dict[str, str | list[str]]


def _policy(kem: str, signature: str, allow: Collection[str] = ()) -> Values:
    return {
        "kem": kem,
        "signature": signature,
        "enrolment_kem": kem,
        "root_signature": signature,
        "identity_signature": signature,
        "allow": list(allow or (kem, signature)),
    }


POLICIES = {
    "default": _policy(DEFAULT_KEM, DEFAULT_SIGNATURE, SOUND),
    "level-5": _policy("ML-KEM-1024", "ML-DSA-87"),
    "hybrid": _policy("MLKEM1024-P384", "MLDSA87-ECDSA-P384-SHA512"),
}
"""The keys of `server.toml` that each policy sets."""


def anchor(key: str, named: str, fleets: str, allow: Collection[str]) -> str:
    """The algorithm for the setting `key`. Raises `ValueError` if the one that is `named` will not
    do. With none named, it is the first that will do of the built-in one, the fleet's default and
    the catalogue; failing that the built-in one stays, and is a trouble."""
    kind = crypto.algorithm(fleets).kind
    if not named:
        built_in = DEFAULT_KEM if kind == "kem" else DEFAULT_SIGNATURE
        in_order = built_in, fleets, *(row.name for row in crypto.ALGORITHMS)
        return next((name for name in in_order if may_anchor(name, kind, allow)), built_in)
    row = crypto.algorithm(standard_name(named, kind))
    if row.status not in SOUND:
        raise ValueError(f"`{key}` cannot be {row.name}, which is {row.status}")
    if not allows(allow, row):
        raise ValueError(f"`{key}`, {row.name}, is not under `allow`. Add it.")
    if not row.available:
        raise ValueError(f"`{key}`, {row.name}, is not installed: {row.remedy}")
    return row.name
