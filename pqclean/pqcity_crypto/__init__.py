"""Every KEM, signature and cipher that pqcity can use, behind one small interface each."""

from .catalogue import ALGORITHMS, Algorithm, algorithm
from .choose import advisories, cipher, kem, signature
from .interface import (
    Cipher,
    CryptoError,
    Decapsulate,
    Encapsulate,
    Kem,
    KeyPair,
    Scheme,
    Sign,
    Signature,
    Verify,
)
from .table import PARTS

__all__ = [
    "ALGORITHMS",
    "PARTS",
    "Algorithm",
    "Cipher",
    "CryptoError",
    "Decapsulate",
    "Encapsulate",
    "Kem",
    "KeyPair",
    "Scheme",
    "Sign",
    "Signature",
    "Verify",
    "advisories",
    "algorithm",
    "cipher",
    "kem",
    "signature",
]
