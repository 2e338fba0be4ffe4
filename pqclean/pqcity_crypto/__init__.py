"""Every KEM, signature and cipher that pqcity can use, behind one small interface each.

    xwing = kem("X-Wing")  # or kem("ML-KEM-768", backend="pqclean")
    keys = xwing.generate()
    shared, ciphertext = xwing.encapsulator(keys.public)()
    assert xwing.decapsulator(keys.secret)(ciphertext) == shared

    mldsa = signature("ML-DSA-65")
    keys = mldsa.generate()
    signed = mldsa.signer(keys.secret)(b"21.5")
    assert mldsa.verifier(keys.public)(b"21.5", signed)

Load a key once and keep the callable; threads may share it. A malformed key or ciphertext raises
`CryptoError`, unless the algorithm answers it with an unrelated secret. A bad signature gives
False. Not all shared secrets are uniform, so put them through a KDF.

A secret key's format is `seed`, `expanded` (the specification's full encoding) or `pkcs8`.
"""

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
