"""Our X-Wing is the one that others implement."""

from hashlib import shake_256

import pytest
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

from pqcity_crypto import cipher, kem
from support.compiled import needs_core

SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


@pytest.fixture(params=["cryptography", pytest.param("native", marks=needs_core)])
def xwing(request):
    return kem("X-Wing", request.param)


def key_and_nonce(shared):
    """The key schedule of RFC 9180, section 5.1, in base mode with no info."""
    prefix = b"HPKE-v1" + b"HPKE" + bytes.fromhex("647a 0001 0002")

    def extract(salt, label):
        return HKDF.extract(SHA256(), salt, prefix + label)

    context = b"\0" + extract(b"", b"psk_id_hash") + extract(b"", b"info_hash")
    return [
        HKDFExpand(SHA256(), size, size.to_bytes(2) + prefix + label + context).derive(
            extract(shared, b"secret")
        )
        for label, size in ((b"key", 32), (b"base_nonce", 12))
    ]


def test_we_open_what_hpke_sealed(xwing):
    public, secret = xwing.generate()
    recipient = hpke.MLKEM768X25519PublicKey(
        MLKEM768PublicKey.from_public_bytes(public[:-32]),
        X25519PublicKey.from_public_bytes(public[-32:]),
    )
    sealed = SUITE.encrypt(b"reading", recipient)
    schedule = key_and_nonce(xwing.decapsulator(secret)(sealed[:1120]))
    assert cipher("AES-256-GCM").decrypt(*schedule, sealed[1120:], b"") == b"reading"


def test_hpke_opens_what_we_sealed(xwing):
    public, seed = xwing.generate()
    expanded = shake_256(seed).digest(96)
    recipient = hpke.MLKEM768X25519PrivateKey(
        MLKEM768PrivateKey.from_seed_bytes(expanded[:64]),
        X25519PrivateKey.from_private_bytes(expanded[64:]),
    )
    shared, ciphertext = xwing.encapsulator(public)()
    body = cipher("AES-256-GCM").encrypt(*key_and_nonce(shared), b"reading", b"")
    assert SUITE.decrypt(ciphertext + body, recipient) == b"reading"


def test_the_seed_of_the_drafts_first_vector_gives_its_public_key(xwing, monkeypatch):
    seed = bytes.fromhex("7f9c2ba4e88f827d616045507605853ed73b8093f6efbc88eb1a6eacfa66ef26")
    monkeypatch.setattr("os.urandom", lambda size: seed)
    public = xwing.generate().public.hex()
    assert public.startswith("e2236b35a8c24b39")
    assert public.endswith("23593d4ba32d9abac8cd049040ef6534")
