"""Checks of encodings that the reference implementations omit, or answer with a panic."""

from ..interface import Decapsulate, Encapsulate
from ..row import Algorithm
from . import RawKem


def whole_secret(row: Algorithm, secret: bytes) -> bytes:
    if len(secret) != row.secret_bytes:
        raise ValueError("wrong length")
    return secret


def checked(row: Algorithm, kem: RawKem) -> RawKem:
    """The same KEM, refusing public keys and ciphertexts that no honest party makes."""
    padded = row.name.startswith("Classic-McEliece-6960119")

    def with_public(public: bytes) -> Encapsulate:
        if row.family in ("ML-KEM", "Kyber"):
            _check_coefficients(public[:-32])
        if padded:
            _check_padding(public, row_bits=5413)
        return kem.with_public(public)

    def with_padded_secret(secret: bytes) -> Decapsulate:
        operation = kem.with_secret(secret)
        return lambda ciphertext: operation(_check_padding(ciphertext, row_bits=1547))

    with_secret = with_padded_secret if padded else kem.with_secret
    return kem._replace(with_public=with_public, with_secret=with_secret)


def _check_coefficients(packed: bytes) -> None:
    """The modulus check of FIPS 203, section 7.2: each 12-bit coefficient is below 3329."""
    pairs = (int.from_bytes(packed[i : i + 3], "little") for i in range(0, len(packed), 3))
    if any(pair & 0xFFF >= 3329 or pair >> 12 >= 3329 for pair in pairs):
        raise ValueError("a coefficient is out of range")


def _check_padding(rows: bytes, row_bits: int) -> bytes:
    """McEliece fills the last byte of each row with zeros."""
    last, used = divmod(row_bits, 8)
    if max(rows[last :: last + 1]) >> used:
        raise ValueError("a padding bit is set")
    return rows
