"""The one place where what a peer sent is measured before a library reads it.

Whichever back end is behind it, a bad key or ciphertext is a `CryptoError` and a bad signature is
False. Nothing here keeps state, so threads may share every object and callable.
"""

from functools import wraps
from typing import Generic

from .backends import Primitive, Public, Secret
from .interface import CryptoError, Decapsulate, Encapsulate, KeyPair, Sign, Verify
from .row import Algorithm


class _Guarded(Generic[Public, Secret]):
    def __init__(self, row: Algorithm, backend: str, primitive: Primitive[Public, Secret]) -> None:
        self.name = row.name
        self.backend = backend
        self.key_format = primitive.key_format
        self._row = row
        self._primitive = primitive

    def generate(self) -> KeyPair:
        return KeyPair(*self._primitive.generate())

    def _with_public(self, public: bytes) -> Public:
        if len(public) != self._row.public_bytes:
            raise self._wrong_length("public key", self._row.public_bytes, public)
        try:
            return self._primitive.with_public(bytes(public))
        except ValueError as error:
            raise self._malformed("public key") from error

    def _with_secret(self, secret: bytes) -> Secret:
        try:
            return self._primitive.with_secret(bytes(secret))
        except ValueError as error:
            raise self._malformed(f"secret key in the {self.key_format} format") from error

    def _malformed(self, what: str) -> CryptoError:
        return CryptoError(f"not a valid {self.name} {what}")

    def _wrong_length(self, what: str, size: int, given: bytes) -> CryptoError:
        return CryptoError(f"not a valid {self.name} {what}: {len(given)} bytes instead of {size}")


class GuardedKem(_Guarded[Encapsulate, Decapsulate]):
    def encapsulator(self, public: bytes) -> Encapsulate:
        operation = self._with_public(public)

        def encapsulate() -> tuple[bytes, bytes]:
            try:
                return operation()
            except ValueError as error:
                raise self._malformed("public key") from error

        return encapsulate

    def decapsulator(self, secret: bytes) -> Decapsulate:
        operation, size = self._with_secret(secret), self._row.output_bytes

        @wraps(operation)
        def decapsulate(ciphertext: bytes) -> bytes:
            if len(ciphertext) != size:
                raise self._wrong_length("ciphertext", size, ciphertext)
            try:
                return operation(bytes(ciphertext))
            except ValueError as error:
                raise self._malformed("ciphertext") from error

        return decapsulate


class GuardedSignature(_Guarded[Verify, Sign]):
    def signer(self, secret: bytes) -> Sign:
        operation = self._with_secret(secret)

        def sign(message: bytes) -> bytes:
            try:
                return operation(bytes(message))
            except ValueError as error:
                raise self._malformed("secret key") from error

        return sign

    def verifier(self, public: bytes) -> Verify:
        operation, longest = self._with_public(public), self._row.output_bytes
        shortest = 1 if self._row.output_varies else longest

        @wraps(operation)
        def verify(message: bytes, signature: bytes) -> bool:
            try:
                return shortest <= len(signature) <= longest and operation(
                    bytes(message), bytes(signature)
                )
            except ValueError:
                return False

        return verify
