"""Checks of encodings that the reference implementations omit, or answer with a panic."""

from hashlib import sha3_256

from ..interface import Decapsulate, Encapsulate
from ..row import Algorithm
from . import RawKem

# FIPS 204, table 1: the polynomials in s1 and s2 together, and the bound on their coefficients.
_ML_DSA = {"ML-DSA-44": (8, 2), "ML-DSA-65": (11, 4), "ML-DSA-87": (15, 2)}


def valid_secret(row: Algorithm, secret: bytes) -> bytes:
    """Refuses an expanded secret key of the wrong length, or one that shows damage."""
    if len(secret) != row.secret_bytes:
        raise ValueError("wrong length")
    if row.family == "ML-KEM":  # the hash check of FIPS 203, section 7.3
        public, digest = secret[-64 - row.public_bytes : -64], secret[-64:-32]
        if sha3_256(public).digest() != digest:
            raise ValueError("the public key inside does not match its hash")
    if row.family == "ML-DSA":
        _check_short_vectors(secret[128:], *_ML_DSA[row.name])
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


def _check_short_vectors(packed: bytes, polynomials: int, bound: int) -> None:
    """ML-DSA packs each coefficient of s1 and s2 as a number from 0 to twice the bound."""
    bits = (2 * bound).bit_length()
    for start in range(0, polynomials * 32 * bits, bits):
        eight = int.from_bytes(packed[start : start + bits], "little")
        if any((eight >> shift) % 2**bits > 2 * bound for shift in range(0, 8 * bits, bits)):
            raise ValueError("a coefficient is out of range")


def _check_padding(rows: bytes, row_bits: int) -> bytes:
    """McEliece fills the last byte of each row with zeros."""
    last, used = divmod(row_bits, 8)
    if max(rows[last :: last + 1]) >> used:
        raise ValueError("a padding bit is set")
    return rows
