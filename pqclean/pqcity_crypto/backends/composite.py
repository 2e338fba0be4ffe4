"""Composite ML-DSA, as draft-ietf-lamps-pq-composite-sigs composes it, with an empty context.

Both halves must hold, so a forger must break both. A composite is not strongly unforgeable: from
one signature, anybody may be able to make another on the same message. Never use one as an id.
"""

import os
from hashlib import sha512, shake_256
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric import mldsa

from ..interface import Sign, Verify
from . import EXPANDED, Primitive, RawSignature
from .classical import SCHEMES, public_of
from .cryptography import as_verify

_PREFIX = b"CompositeAlgorithmSignatures2025"
_SEED_BYTES = 32


class _Lattice(NamedTuple):
    secret: Any
    public: Any
    public_bytes: int
    signature_bytes: int


class _Curve(NamedTuple):
    """A secret key is `before`, the scalar and `after`. For ECDSA that is RFC 5915's DER."""

    name: str
    scalar_bytes: int
    before: bytes = b""
    after: bytes = b""


_ML_DSA_65 = _Lattice(mldsa.MLDSA65PrivateKey, mldsa.MLDSA65PublicKey, 1952, 3309)
_ML_DSA_87 = _Lattice(mldsa.MLDSA87PrivateKey, mldsa.MLDSA87PublicKey, 2592, 4627)
_P256 = _Curve(
    "ECDSA-P256", 32, bytes.fromhex("3031 020101 0420"), bytes.fromhex("a00a 06082a8648ce3d030107")
)
_P384 = _Curve(
    "ECDSA-P384", 48, bytes.fromhex("303e 020101 0430"), bytes.fromhex("a007 06052b81040022")
)


class Composite:
    def __init__(self, name: str, lattice: _Lattice, curve: _Curve) -> None:
        self._label, self._lattice, self._curve = b"COMPSIG-" + name.encode(), lattice, curve

    def primitive(self) -> RawSignature:
        return Primitive(
            EXPANDED, lambda: self.from_seed(os.urandom(32)), self._verifier, self._signer
        )

    def from_seed(self, seed: bytes) -> tuple[bytes, bytes]:
        """Both halves are new keys that serve nothing else, as the draft demands."""
        curve, attempt = self._curve, 0
        while True:
            stream = shake_256(self._label + bytes([attempt]) + seed)
            drawn = stream.digest(_SEED_BYTES + curve.scalar_bytes)
            secret = drawn[:_SEED_BYTES] + curve.before + drawn[_SEED_BYTES:] + curve.after
            try:
                return self.public_of(secret), secret
            except ValueError:  # the scalar is not below the curve's order
                attempt += 1

    def public_of(self, secret: bytes) -> bytes:
        key, scalar = self._halves(secret)
        first: bytes = key.public_key().public_bytes_raw()
        return first + public_of(self._curve.name, scalar)

    def _halves(self, secret: bytes) -> tuple[Any, bytes]:
        curve, (seed, encoded) = self._curve, (secret[:_SEED_BYTES], secret[_SEED_BYTES:])
        scalar = encoded[len(curve.before) :][: curve.scalar_bytes]
        if encoded != curve.before + scalar + curve.after:
            raise ValueError("not the draft's encoding")
        return self._lattice.secret.from_seed_bytes(seed), scalar

    def _representative(self, message: bytes) -> bytes:
        return _PREFIX + self._label + b"\0" + sha512(message).digest()

    def _signer(self, secret: bytes) -> Sign:
        key, scalar = self._halves(secret)
        second: Any = SCHEMES[self._curve.name].with_secret(scalar)

        def sign(message: bytes) -> bytes:
            signed = self._representative(message)
            return bytes(key.sign(signed, self._label) + second(signed))

        return sign

    def _verifier(self, public: bytes) -> Verify:
        lattice = self._lattice
        key = lattice.public.from_public_bytes(public[: lattice.public_bytes])
        first = as_verify(key.verify, self._label)
        second: Any = SCHEMES[self._curve.name].with_public(public[lattice.public_bytes :])

        def verify(message: bytes, signature: bytes) -> bool:
            signed, cut = self._representative(message), lattice.signature_bytes
            return first(signed, signature[:cut]) and bool(second(signed, signature[cut:]))

        return verify


COMPOSITES = {
    name: Composite(name, lattice, curve)
    for name, lattice, curve in (
        ("MLDSA65-Ed25519-SHA512", _ML_DSA_65, _Curve("Ed25519", 32)),
        ("MLDSA65-ECDSA-P256-SHA512", _ML_DSA_65, _P256),
        ("MLDSA87-ECDSA-P384-SHA512", _ML_DSA_87, _P384),
    )
}
