"""PyCA's `cryptography`: the reference for the default pair, with wheels for 32-bit Pi OS too."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric import mldsa, mlkem
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305

from ..interface import Cipher, Decapsulate, Encapsulate, Verify
from ..row import Algorithm
from . import SEED, Primitive, RawKem, RawSignature
from .aead import BadTag, check_sizes
from .hybrid_kem import MLKEM1024_P384, X_WING


def load(row: Algorithm, backend: str) -> RawKem | RawSignature | Cipher:
    name = row.name
    if row.status == "classical":
        from .classical import SCHEMES

        return SCHEMES[name]
    if name == "X-Wing":
        mlkem_to = _mlkem("MLKEM768").with_public
        return X_WING.compose(partial(_mlkem_from, "MLKEM768"), mlkem_to, x25519_from, x25519_to)
    if name == "MLKEM1024-P384":
        from .classical import P384

        mlkem_from, mlkem_to = partial(_mlkem_from, "MLKEM1024"), _mlkem("MLKEM1024").with_public
        return MLKEM1024_P384.compose(mlkem_from, mlkem_to, P384.ecdh_from, P384.ecdh().with_public)
    if row.family == "Composite-ML-DSA":
        from .composite import COMPOSITES

        return COMPOSITES[name].primitive()
    if name.startswith("ML-KEM"):
        return _mlkem(name.replace("-", ""))
    if name.startswith("ML-DSA"):
        return _mldsa(name.replace("-", ""))
    return _Aead(name)


def raw_pair(key: Any) -> tuple[bytes, bytes]:
    return key.public_key().public_bytes_raw(), key.private_bytes_raw()


def as_verify(check: Callable[..., None], *options: object) -> Verify:
    """Turns a check that raises into one that answers."""

    def verify(message: bytes, signature: bytes) -> bool:
        try:
            check(signature, message, *options)
        except InvalidSignature:
            return False
        return True

    return verify


def _mlkem(prefix: str) -> RawKem:
    private, public = getattr(mlkem, prefix + "PrivateKey"), getattr(mlkem, prefix + "PublicKey")
    return Primitive(
        SEED,
        lambda: raw_pair(private.generate()),
        lambda key: public.from_public_bytes(key).encapsulate,
        lambda seed: private.from_seed_bytes(seed).decapsulate,
    )


def _mldsa(prefix: str) -> RawSignature:
    private, public = getattr(mldsa, prefix + "PrivateKey"), getattr(mldsa, prefix + "PublicKey")
    return Primitive(
        SEED,
        lambda: raw_pair(private.generate()),
        lambda key: as_verify(public.from_public_bytes(key).verify),
        lambda seed: private.from_seed_bytes(seed).sign,
    )


def _mlkem_from(prefix: str, seed: bytes) -> tuple[bytes, Decapsulate]:
    key = getattr(mlkem, prefix + "PrivateKey").from_seed_bytes(seed)
    return key.public_key().public_bytes_raw(), key.decapsulate


def x25519_from(secret: bytes) -> tuple[bytes, Decapsulate]:
    key = X25519PrivateKey.from_private_bytes(secret)
    return (
        key.public_key().public_bytes_raw(),
        lambda ciphertext: key.exchange(X25519PublicKey.from_public_bytes(ciphertext)),
    )


def x25519_to(public: bytes) -> Encapsulate:
    peer = X25519PublicKey.from_public_bytes(public)

    def encapsulate() -> tuple[bytes, bytes]:
        ephemeral = X25519PrivateKey.generate()
        return ephemeral.exchange(peer), ephemeral.public_key().public_bytes_raw()

    return encapsulate


class _Aead:
    backend = "cryptography"

    def __init__(self, name: str) -> None:
        self.name = name
        self._engine = AESGCM if name == "AES-256-GCM" else ChaCha20Poly1305

    def encrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        check_sizes(key, nonce)
        return self._engine(key).encrypt(nonce, data, context)

    def decrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        check_sizes(key, nonce)
        try:
            return self._engine(key).decrypt(nonce, data, context)
        except InvalidTag:
            raise BadTag from None
