"""What every KEM, signature and cipher looks like, whichever library stands behind it.

Loading a key is apart from using it, so that callers parse a key once and time only the operation.
Secret keys differ between libraries: `key_format` names the encoding, and back ends that share a
format read each other's keys.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol


class CryptoError(Exception):
    """A key, ciphertext or algorithm that cannot be used. The message says what to do next."""


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes


Encapsulate = Callable[[], tuple[bytes, bytes]]
"""Returns the shared secret and the ciphertext."""
Decapsulate = Callable[[bytes], bytes]
"""A bad ciphertext raises `CryptoError` or gives an unrelated secret."""
Sign = Callable[[bytes], bytes]
Verify = Callable[[bytes, bytes], bool]
"""Takes the message and the signature. A bad signature gives False, never an exception."""


class Scheme(Protocol):
    name: str
    backend: str
    key_format: str

    def generate(self) -> KeyPair: ...


class Kem(Scheme, Protocol):
    def encapsulator(self, public: bytes) -> Encapsulate: ...
    def decapsulator(self, secret: bytes) -> Decapsulate: ...


class Signature(Scheme, Protocol):
    def signer(self, secret: bytes) -> Sign: ...
    def verifier(self, public: bytes) -> Verify: ...


class Cipher(Protocol):
    """An AEAD with a 32-byte key, a 12-byte nonce and a 16-byte tag after the ciphertext."""

    name: str
    backend: str

    def encrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes: ...

    def decrypt(self, key: bytes, nonce: bytes, data: bytes, context: bytes) -> bytes:
        """Raises `CryptoError` unless the tag holds."""
