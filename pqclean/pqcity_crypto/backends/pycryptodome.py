"""PyCryptodome: SLH-DSA, and a second engine for ML-DSA and the ciphers."""

from collections.abc import Callable
from typing import Any

from Crypto.Cipher import AES, ChaCha20_Poly1305
from Crypto.PublicKey import MLDSA, SLHDSA
from Crypto.Signature import mldsa, slhdsa

from ..interface import Cipher, Verify
from ..row import Algorithm
from . import EXPANDED, SEED, Primitive, RawSignature
from .aead import BadTag, check_sizes


def load(row: Algorithm, backend: str) -> RawSignature | Cipher:
    name = row.name
    if name.startswith("ML-DSA"):
        return _signature(MLDSA, mldsa, name, SEED, "seed")
    if name.startswith("SLH-DSA"):
        return _signature(SLHDSA, slhdsa, name, EXPANDED, "sk")
    return _Aead(name)


def _signature(keys: Any, scheme: Any, name: str, key_format: str, field: str) -> RawSignature:
    parameters = keys.ParamSet(name)

    def generate() -> tuple[bytes, bytes]:
        key = keys.generate(param_set=parameters)
        return key.pk, getattr(key, field)

    return Primitive(
        key_format,
        generate,
        lambda public: _as_verify(
            scheme.new(keys.construct(param_set=parameters, pk=public)).verify
        ),
        lambda secret: scheme.new(keys.construct(param_set=parameters, **{field: secret})).sign,
    )


def _as_verify(check: Callable[[bytes, bytes], None]) -> Verify:
    def verify(message: bytes, signature: bytes) -> bool:
        try:
            check(message, signature)
        except ValueError:
            return False
        return True

    return verify


class _Aead:
    backend = "pycryptodome"

    def __init__(self, name: str) -> None:
        self.name = name

    def _start(self, key: bytes, nonce: bytes, context: bytes) -> Any:
        check_sizes(key, nonce)
        engine = (
            AES.new(key, AES.MODE_GCM, nonce=nonce)
            if self.name == "AES-256-GCM"
            else ChaCha20_Poly1305.new(key=key, nonce=nonce)
        )
        engine.update(context)
        return engine

    def encrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        return b"".join(self._start(key, nonce, context).encrypt_and_digest(data))

    def decrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        engine = self._start(key, nonce, context)
        try:
            return bytes(engine.decrypt_and_verify(data[:-16], data[-16:]))
        except ValueError:
            raise BadTag from None
