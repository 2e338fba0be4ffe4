"""X-Wing, as draft-connolly-cfrg-xwing-kem composes it from ML-KEM-768 and X25519.

The shared secret stays secret while either of the two holds. The secret key is a 32-byte seed.
"""

import os
from collections.abc import Callable
from hashlib import sha3_256, shake_256

from ..interface import Decapsulate, Encapsulate
from . import SEED, Primitive, RawKem

_LABEL = b"\\.//^\\"

FromSeed = Callable[[bytes], tuple[bytes, Decapsulate]]
"""Gives the public key and the decapsulation of the key pair that a seed stands for."""
ToKey = Callable[[bytes], Encapsulate]


def compose(
    mlkem_from: FromSeed, mlkem_to: ToKey, x25519_from: FromSeed, x25519_to: ToKey
) -> RawKem:
    def expand(seed: bytes) -> tuple[bytes, Decapsulate, bytes, Decapsulate]:
        if len(seed) != 32:
            raise ValueError("the seed must be 32 bytes")
        expanded = shake_256(seed).digest(96)
        return *mlkem_from(expanded[:64]), *x25519_from(expanded[64:])

    def generate() -> tuple[bytes, bytes]:
        seed = os.urandom(32)
        pk_m, _, pk_x, _ = expand(seed)
        return pk_m + pk_x, seed

    def with_public(public: bytes) -> Encapsulate:
        pk_x = public[-32:]
        mlkem, x25519 = mlkem_to(public[:-32]), x25519_to(pk_x)

        def encapsulate() -> tuple[bytes, bytes]:
            (ss_m, ct_m), (ss_x, ct_x) = mlkem(), x25519()
            return sha3_256(ss_m + ss_x + ct_x + pk_x + _LABEL).digest(), ct_m + ct_x

        return encapsulate

    def with_secret(seed: bytes) -> Decapsulate:
        _, mlkem, pk_x, x25519 = expand(seed)

        def decapsulate(ciphertext: bytes) -> bytes:
            ct_m, ct_x = ciphertext[:-32], ciphertext[-32:]
            return sha3_256(mlkem(ct_m) + x25519(ct_x) + ct_x + pk_x + _LABEL).digest()

        return decapsulate

    return Primitive(SEED, generate, with_public, with_secret)
