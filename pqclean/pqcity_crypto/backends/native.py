"""AWS-LC, in the compiled core.

Each secret key is in the format of the back end that would serve without the core, so the core
can come and go: `cryptography`'s seeds, or PQClean's expanded key for ML-KEM-512.
"""

import os
from functools import partial

from pqcity_compiled import (
    Aead,
    MlDsaPublic,
    MlDsaSecret,
    MlKemPublic,
    MlKemSecret,
    X25519Public,
    X25519Secret,
    XWingSecret,
)

from ..interface import Cipher, Decapsulate, Encapsulate
from ..row import Algorithm
from . import EXPANDED, SEED, Primitive, RawKem, RawSignature
from .aead import BadTag, check_sizes
from .hybrid_kem import X_WING


def load(row: Algorithm, backend: str) -> RawKem | RawSignature | Cipher:
    if row.kind == "cipher":
        return _Aead(row.name)
    if row.family == "X-Wing":
        return _x_wing()
    return _mlkem(row.name) if row.family == "ML-KEM" else _mldsa(row.name)


def _x_wing() -> RawKem:
    def with_secret(seed: bytes) -> Decapsulate:
        first, second = X_WING.seeds(seed)
        mlkem = MlKemSecret(name, MlKemSecret.expand(name, first)[1])
        decapsulate: Decapsulate = XWingSecret(mlkem, X25519Secret(second)).decapsulate
        return decapsulate

    name = "ML-KEM-768"
    composed = X_WING.compose(
        partial(_mlkem_from, name),
        _mlkem(name).with_public,
        _x25519_from,
        lambda public: X25519Public(public).encapsulate,
    )
    return composed._replace(with_secret=with_secret)


def _mlkem(name: str) -> RawKem:
    def with_public(public: bytes) -> Encapsulate:
        encapsulate: Encapsulate = MlKemPublic(name, public).encapsulate
        return encapsulate

    if name == "ML-KEM-512":
        return Primitive(
            EXPANDED,
            lambda: MlKemSecret.expand(name, os.urandom(64)),
            with_public,
            lambda expanded: MlKemSecret(name, expanded).decapsulate,
        )
    return Primitive(
        SEED,
        lambda: (MlKemSecret.expand(name, seed := os.urandom(64))[0], seed),
        with_public,
        lambda seed: _mlkem_from(name, seed)[1],
    )


def _mldsa(name: str) -> RawSignature:
    return Primitive(
        SEED,
        lambda: (MlDsaSecret(name, seed := os.urandom(32)).public, seed),
        lambda public: MlDsaPublic(name, public).verify,
        lambda seed: MlDsaSecret(name, seed).sign,
    )


def _mlkem_from(name: str, seed: bytes) -> tuple[bytes, Decapsulate]:
    public, expanded = MlKemSecret.expand(name, seed)
    return public, MlKemSecret(name, expanded).decapsulate


def _x25519_from(secret: bytes) -> tuple[bytes, Decapsulate]:
    key = X25519Secret(secret)
    return key.public, key.decapsulate


class _Aead:
    backend = "native"

    def __init__(self, name: str) -> None:
        self.name, self.engine = name, Aead(name)

    def encrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        check_sizes(key, nonce)
        sealed: bytes = self.engine.encrypt(key, nonce, bytes(data), context)
        return sealed

    def decrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        check_sizes(key, nonce)
        try:
            plain: bytes = self.engine.decrypt(key, nonce, bytes(data), context)
        except ValueError:
            raise BadTag from None
        return plain
