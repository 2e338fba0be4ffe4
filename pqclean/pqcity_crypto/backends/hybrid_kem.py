"""ML-KEM with a curve, as draft-irtf-cfrg-concrete-hybrid-kems composes X-Wing and MLKEM1024-P384.

The shared secret stays secret while either of the two holds. The secret key is a 32-byte seed.
"""

import os
from collections.abc import Callable
from hashlib import sha3_256, shake_256
from typing import NamedTuple

from ..interface import Decapsulate, Encapsulate
from . import SEED, Primitive, RawKem

FromSeed = Callable[[bytes], tuple[bytes, Decapsulate]]
"""Gives the public key and the decapsulation of the key pair that a seed stands for."""
ToKey = Callable[[bytes], Encapsulate]


class Hybrid(NamedTuple):
    label: bytes
    scalar_bytes: int
    point_bytes: int

    def seeds(self, seed: bytes) -> tuple[bytes, bytes]:
        """ML-KEM's and the curve's."""
        if len(seed) != 32:
            raise ValueError("the seed must be 32 bytes")
        expanded = shake_256(seed).digest(64 + self.scalar_bytes)
        return expanded[:64], expanded[64:]

    def compose(
        self, mlkem_from: FromSeed, mlkem_to: ToKey, curve_from: FromSeed, curve_to: ToKey
    ) -> RawKem:
        label, cut = self.label, -self.point_bytes

        def expand(seed: bytes) -> tuple[bytes, Decapsulate, bytes, Decapsulate]:
            first, second = self.seeds(seed)
            return *mlkem_from(first), *curve_from(second)

        def generate() -> tuple[bytes, bytes]:
            seed = os.urandom(32)
            pk_m, _, pk_x, _ = expand(seed)
            return pk_m + pk_x, seed

        def with_public(public: bytes) -> Encapsulate:
            pk_x = public[cut:]
            mlkem, curve = mlkem_to(public[:cut]), curve_to(pk_x)

            def encapsulate() -> tuple[bytes, bytes]:
                (ss_m, ct_m), (ss_x, ct_x) = mlkem(), curve()
                return sha3_256(ss_m + ss_x + ct_x + pk_x + label).digest(), ct_m + ct_x

            return encapsulate

        def with_secret(seed: bytes) -> Decapsulate:
            _, mlkem, pk_x, curve = expand(seed)

            def decapsulate(ciphertext: bytes) -> bytes:
                ct_m, ct_x = ciphertext[:cut], ciphertext[cut:]
                return sha3_256(mlkem(ct_m) + curve(ct_x) + ct_x + pk_x + label).digest()

            return decapsulate

        return Primitive(SEED, generate, with_public, with_secret)


X_WING = Hybrid(b"\\.//^\\", scalar_bytes=32, point_bytes=32)
MLKEM1024_P384 = Hybrid(b"MLKEM1024-P384", scalar_bytes=48, point_bytes=97)
