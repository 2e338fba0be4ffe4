"""Signing keys that come from a seed, for a caller that must be able to make the same key again."""

from .backends import EXPANDED, SEED
from .catalogue import algorithm
from .interface import KeyPair

FAMILIES = ("ML-DSA", "Composite-ML-DSA")
"""Their secret keys hold a seed, which stays secret even if their signatures are broken."""


def from_seed(name: str, seed: bytes) -> tuple[KeyPair, str]:
    """For an algorithm of `FAMILIES`, the key pair of a 32-byte seed, and its secret's format."""
    from cryptography.hazmat.primitives.asymmetric import mldsa

    from .backends.composite import COMPOSITES
    from .backends.cryptography import raw_pair

    if (row := algorithm(name)).name in COMPOSITES:
        return KeyPair(*COMPOSITES[row.name].from_seed(seed)), EXPANDED
    private = getattr(mldsa, row.name.replace("-", "") + "PrivateKey")
    return KeyPair(*raw_pair(private.from_seed_bytes(seed))), SEED
