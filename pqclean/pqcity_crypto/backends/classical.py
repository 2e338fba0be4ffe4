"""The classical baselines, from `cryptography`. A quantum computer breaks every one.

Diffie-Hellman takes a KEM's shape: the ciphertext is a fresh public key. Its shared secret is the
bare coordinate, which the caller must put through a KDF with the ciphertext.
"""

import os

from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256, SHA384, SHA512, HashAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_der_private_key,
)

from ..interface import Decapsulate, Encapsulate, Sign
from . import EXPANDED, PKCS8, SEED, Primitive, RawKem, RawSignature
from .cryptography import as_verify, raw_pair, x25519_from, x25519_to

_RSA_BITS, _RSA_EXPONENT = 3072, 65537
_PSS = padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH)
_OAEP = padding.OAEP(padding.MGF1(SHA256()), SHA256(), None)


class _Curve:
    """Public keys are uncompressed points, and secret keys big-endian scalars."""

    def __init__(self, curve: ec.EllipticCurve, digest: HashAlgorithm) -> None:
        self._curve, self._ecdsa = curve, ec.ECDSA(digest)
        self._size = (curve.key_size + 7) // 8

    def ecdh(self) -> RawKem:
        return Primitive(EXPANDED, self._generate, self._encapsulator, self._decapsulator)

    def ecdsa(self) -> RawSignature:
        return Primitive(
            EXPANDED,
            self._generate,
            lambda public: as_verify(self._public(public).verify, self._ecdsa),
            self._signer,
        )

    def public_of(self, scalar: bytes) -> bytes:
        return _point(self._secret(scalar))

    def ecdh_from(self, scalar: bytes) -> tuple[bytes, Decapsulate]:
        return self.public_of(scalar), self._decapsulator(scalar)

    def _generate(self) -> tuple[bytes, bytes]:
        key = ec.generate_private_key(self._curve)
        return _point(key), key.private_numbers().private_value.to_bytes(self._size)

    def _public(self, point: bytes) -> ec.EllipticCurvePublicKey:
        return ec.EllipticCurvePublicKey.from_encoded_point(self._curve, point)

    def _secret(self, scalar: bytes) -> ec.EllipticCurvePrivateKey:
        if len(scalar) != self._size:
            raise ValueError("wrong length")
        return ec.derive_private_key(int.from_bytes(scalar), self._curve)

    def _encapsulator(self, public: bytes) -> Encapsulate:
        peer = self._public(public)

        def encapsulate() -> tuple[bytes, bytes]:
            ephemeral = ec.generate_private_key(self._curve)
            return ephemeral.exchange(ec.ECDH(), peer), _point(ephemeral)

        return encapsulate

    def _decapsulator(self, secret: bytes) -> Decapsulate:
        key = self._secret(secret)
        return lambda ciphertext: key.exchange(ec.ECDH(), self._public(ciphertext))

    def _signer(self, secret: bytes) -> Sign:
        key = self._secret(secret)
        return lambda message: key.sign(message, self._ecdsa)


def _point(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def _rsa_generate() -> tuple[bytes, bytes]:
    """The public key is the modulus alone, so that no peer chooses a costly exponent."""
    key = rsa.generate_private_key(_RSA_EXPONENT, _RSA_BITS)
    modulus = key.public_key().public_numbers().n.to_bytes(_RSA_BITS // 8)
    return modulus, key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())


def _rsa_public(public: bytes) -> rsa.RSAPublicKey:
    modulus = int.from_bytes(public)
    if modulus.bit_length() != _RSA_BITS or modulus % 2 == 0:
        raise ValueError("not a modulus")
    return rsa.RSAPublicNumbers(_RSA_EXPONENT, modulus).public_key()


def _rsa_secret(secret: bytes) -> rsa.RSAPrivateKey:
    key = load_der_private_key(secret, None)
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size != _RSA_BITS:
        raise ValueError("another kind of key")
    return key


def _rsa_encapsulator(public: bytes) -> Encapsulate:
    key = _rsa_public(public)
    return lambda: (shared := os.urandom(32), key.encrypt(shared, _OAEP))


def _rsa_decapsulator(secret: bytes) -> Decapsulate:
    key = _rsa_secret(secret)
    return lambda ciphertext: key.decrypt(ciphertext, _OAEP)


def _rsa_signer(secret: bytes) -> Sign:
    key = _rsa_secret(secret)
    return lambda message: key.sign(message, _PSS, SHA256())


def _ed25519_signer(seed: bytes) -> Sign:
    return Ed25519PrivateKey.from_private_bytes(seed).sign


def public_of(signature: str, secret: bytes) -> bytes:
    """For Ed25519 or ECDSA."""
    if signature == "Ed25519":
        return raw_pair(Ed25519PrivateKey.from_private_bytes(secret))[0]
    return _CURVES[signature.removeprefix("ECDSA-")].public_of(secret)


P384 = _Curve(ec.SECP384R1(), SHA384())
_CURVES = {
    "P256": _Curve(ec.SECP256R1(), SHA256()),
    "P384": P384,
    "P521": _Curve(ec.SECP521R1(), SHA512()),
}

SCHEMES: dict[str, RawKem | RawSignature] = {
    **{f"ECDH-{name}": curve.ecdh() for name, curve in _CURVES.items()},
    **{f"ECDSA-{name}": curve.ecdsa() for name, curve in _CURVES.items()},
    "X25519": RawKem(
        SEED,
        lambda: raw_pair(X25519PrivateKey.generate()),
        x25519_to,
        lambda secret: x25519_from(secret)[1],
    ),
    "Ed25519": RawSignature(
        SEED,
        lambda: raw_pair(Ed25519PrivateKey.generate()),
        lambda public: as_verify(Ed25519PublicKey.from_public_bytes(public).verify),
        _ed25519_signer,
    ),
    "RSA-3072-OAEP": RawKem(PKCS8, _rsa_generate, _rsa_encapsulator, _rsa_decapsulator),
    "RSA-3072": RawSignature(
        PKCS8,
        _rsa_generate,
        lambda public: as_verify(_rsa_public(public).verify, _PSS, SHA256()),
        _rsa_signer,
    ),
}
