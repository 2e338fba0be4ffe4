"""The composites and MLKEM1024-P384 are those of the drafts. Of their vectors, only secret keys
and digests stand here."""

from hashlib import sha256, sha512, shake_256

import pytest
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import ec, mldsa
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM1024PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

from pqcity_crypto import ALGORITHMS, PARTS, algorithm, cipher, kem, seeded, signature
from pqcity_crypto.backends.composite import COMPOSITES

MESSAGE = b"The quick brown fox jumps over the lazy dog."
# A vector's secret key, and the start of the SHA-256 of its public key.
VECTORS = {
    "MLDSA65-Ed25519-SHA512": (
        "23a578205289555e65ddf567601cb4715fb593a7796a8f71d668c3bca876d937"
        "60e9741f5fb8a68b3c490b93e4aa0e5d82206ef3b8e2242e1bcf4729f2e146aa",
        "10775911b6c3c2dbf3c98485be51c5cc",
    ),
    "MLDSA65-ECDSA-P256-SHA512": (
        "6ec75c5aeb0b9b214dba608aafde387bc8be031a465dd760c7d7c7ebd628e3da 30310201010420"
        "984397bcc439c060ef5109cce70b96dd735a33d0ee53a17ab997a9cce46acaab a00a06082a8648ce3d030107",
        "cdf8c2eeaa43702cb10174dd4ce83242",
    ),
    "MLDSA87-ECDSA-P384-SHA512": (
        "c820546550a403a52225825d612f205ec4501276cf1996efbd541679613d5283 303e0201010430"
        "482985a168faf19aff28218f87f5bdc90c22bf4fd26b41c8a8a858740d12e4db"
        "782a0f858dc6468d424d2b7692c6d18f a00706052b81040022",
        "f5736b5f8dd94841eea0edac1781ea5d",
    ),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_vectors_secret_key_gives_its_public_key(name):
    secret, digest = VECTORS[name]
    assert sha256(COMPOSITES[name].public_of(bytes.fromhex(secret))).hexdigest()[:32] == digest


def test_the_deterministic_half_of_a_signature_is_the_vectors():
    name = "MLDSA65-Ed25519-SHA512"
    signed = signature(name).signer(bytes.fromhex(VECTORS[name][0]))(MESSAGE)
    assert sha256(signed[-64:]).hexdigest()[:32] == "b909903776253c5af155fa007de219ab"


@pytest.mark.parametrize(
    ("name", "lattice", "curve", "digest"),
    [
        ("MLDSA65-ECDSA-P256-SHA512", mldsa.MLDSA65PublicKey, ec.SECP256R1(), hashes.SHA256()),
        ("MLDSA87-ECDSA-P384-SHA512", mldsa.MLDSA87PublicKey, ec.SECP384R1(), hashes.SHA384()),
    ],
)
def test_each_half_signs_what_the_draft_says(name, lattice, curve, digest):
    (public, secret), first = signature(name).generate(), algorithm(PARTS[name][0])
    signed, label = signature(name).signer(secret)(MESSAGE), f"COMPSIG-{name}".encode()
    message = b"CompositeAlgorithmSignatures2025" + label + b"\0" + sha512(MESSAGE).digest()
    key = lattice.from_public_bytes(public[: first.public_bytes])
    key.verify(signed[: first.output_bytes], message, label)
    point = ec.EllipticCurvePublicKey.from_encoded_point(curve, public[first.public_bytes :])
    point.verify(signed[first.output_bytes :], message, ec.ECDSA(digest))


@pytest.mark.parametrize("name", COMPOSITES)
def test_neither_half_is_enough(name):
    scheme, cut = signature(name), algorithm(PARTS[name][0]).output_bytes
    public, secret = scheme.generate()
    verify, (good, other) = scheme.verifier(public), map(scheme.signer(secret), (MESSAGE, b""))
    assert verify(MESSAGE, good)
    for bad in (good[:cut], good[cut:], good[:cut] + other[cut:], other[:cut] + good[cut:]):
        assert not verify(MESSAGE, bad)


@pytest.mark.parametrize("name", [r.name for r in ALGORITHMS if r.family in seeded.FAMILIES])
def test_a_seed_always_gives_the_same_working_key(name):
    pair, key_format = seeded.from_seed(name, bytes(32))
    assert pair == seeded.from_seed(name, bytes(32))[0] != seeded.from_seed(name, b"1" * 32)[0]
    scheme = signature(name, key_format=key_format)
    assert scheme.verifier(pair.public)(MESSAGE, scheme.signer(pair.secret)(MESSAGE))


def test_the_seed_of_a_vector_gives_its_mlkem1024_p384_key(monkeypatch):
    seed = bytes.fromhex("f1f10a30f20972ad29572652176e80ee17d2bd8a259e2b194eb05b8171a7f791")
    monkeypatch.setattr("os.urandom", lambda size: seed)
    public = kem("MLKEM1024-P384").generate().public
    assert sha256(public).hexdigest()[:32] == "b87fb8b7fe25f4b92469bbe8f6093dda"


def test_hpke_opens_what_we_sealed_with_mlkem1024_p384():
    public, seed = kem("MLKEM1024-P384").generate()
    shared, ciphertext = kem("MLKEM1024-P384").encapsulator(public)()
    suite = b"HPKE-v1HPKE" + bytes.fromhex("0051 0001 0002")  # RFC 9180, section 5.1

    def extract(salt, label):
        return HKDF.extract(hashes.SHA256(), salt, suite + label)

    context = b"\0" + extract(b"", b"psk_id_hash") + extract(b"", b"info_hash")
    key, nonce = (
        HKDFExpand(hashes.SHA256(), size, size.to_bytes(2) + suite + label + context).derive(
            extract(shared, b"secret")
        )
        for label, size in ((b"key", 32), (b"base_nonce", 12))
    )
    expanded = shake_256(seed).digest(112)
    recipient = hpke.MLKEM1024P384PrivateKey(
        MLKEM1024PrivateKey.from_seed_bytes(expanded[:64]),
        ec.derive_private_key(int.from_bytes(expanded[64:]), ec.SECP384R1()),
    )
    theirs = hpke.Suite(hpke.KEM.MLKEM1024_P384, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
    body = cipher("AES-256-GCM").encrypt(key, nonce, b"reading", b"")
    assert theirs.decrypt(ciphertext + body, recipient) == b"reading"
