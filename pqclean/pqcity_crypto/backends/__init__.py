"""The libraries behind the algorithms. Each has a module here, imported when it is first used.

A module's `load(name)` gives a `Primitive`, or a `Cipher`. It may assume that public keys,
ciphertexts and signatures are no longer or shorter than the table allows, and it raises
`ValueError` for whatever else is malformed: `guard` does the rest.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Generic, NamedTuple, TypeVar

from ..interface import Decapsulate, Encapsulate, Sign, Verify

SEED = "seed"
"""The format of secret keys that are the seed from which the standard derives the key pair."""
EXPANDED = "expanded"
"""The format of secret keys in their specification's full encoding."""

Public = TypeVar("Public")
Secret = TypeVar("Secret")


class Primitive(NamedTuple, Generic[Public, Secret]):
    key_format: str
    generate: Callable[[], tuple[bytes, bytes]]
    with_public: Callable[[bytes], Public]
    with_secret: Callable[[bytes], Secret]


RawKem = Primitive[Encapsulate, Decapsulate]
RawSignature = Primitive[Verify, Sign]


class Backend(NamedTuple):
    package: str
    remedy: str


BACKENDS = {
    "cryptography": Backend("cryptography", "run `pip install cryptography`"),
    "pycryptodome": Backend("Crypto", "run `pip install 'pycryptodome>=4.8,<4.9'`"),
    "pqclean": Backend("pqcrypto", "run `pip install pqcrypto==0.4.0` on 64-bit Linux"),
}


def installed(backend: str) -> bool:
    return find_spec(BACKENDS[backend].package) is not None
