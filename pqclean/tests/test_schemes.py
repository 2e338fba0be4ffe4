"""Every KEM and signature, on every back end, keeps the promises of the interface."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import combinations

import pytest

from pqcity_crypto import ALGORITHMS, CryptoError, kem, signature
from pqcity_crypto.backends import COMPILED, DEFAULT_INSTALL
from support.compiled import needs_core

MESSAGE = b"21.5 degrees"


def is_slow(row):
    if row.family == "Classic-McEliece":
        return "348864" not in row.name
    return row.family in ("SPHINCS+", "SLH-DSA") and row.name.endswith("s")


def case(row, *backends):
    """`make test-lab` runs the optional cases, and fails if it has not installed a back end."""
    optional = is_slow(row) or not {*backends} <= {*DEFAULT_INSTALL}
    marks = [pytest.mark.optional] if optional else []
    if {*backends} & {*COMPILED}:
        marks.append(needs_core)
    if "pqclean" in backends:
        marks.append(
            pytest.mark.skipif(not find_spec("pqcrypto"), reason="pqcrypto has no wheel here")
        )
    return pytest.param(row, *backends, id="/".join((row.name, *backends)), marks=marks)


def cases(kind, size):
    rows = (row for row in ALGORITHMS if row.kind == kind)
    return [case(row, *chosen) for row in rows for chosen in combinations(row.backends, size)]


def scheme(row, backend):
    return (kem if row.kind == "kem" else signature)(row.name, backend)


@cache
def keys(row, backend):
    return scheme(row, backend).generate()


@cache
def signed(row, backend):
    return scheme(row, backend).signer(keys(row, backend).secret)(MESSAGE)


def flip(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def junk(size):
    return bytes(size), b"\xff" * size, random.Random(size).randbytes(size)


def resized(data):
    return b"", data[:1], data[:-1], data + b"\x01", data * 2


def assert_sizes(row, backend):
    public, secret = keys(row, backend)
    assert len(public) == row.public_bytes
    match scheme(row, backend).key_format:
        case "expanded":
            assert len(secret) == row.secret_bytes
        case "seed":
            assert len(secret) == (64 if row.family == "ML-KEM" else 32)
        case _:
            assert row.secret_bytes - 8 <= len(secret) <= row.secret_bytes


def assert_bad_keys_are_refused(row, backend, with_public, with_secret):
    public, secret = keys(row, backend)
    for bad in resized(public):
        with pytest.raises(CryptoError, match=f"public key: {len(bad)} bytes"):
            with_public(bad)
    for bad in resized(secret):
        with pytest.raises(CryptoError, match="secret key"):
            with_secret(bad)


@pytest.mark.parametrize(("row", "backend"), cases("kem", 1))
def test_kem(row, backend):
    chosen, pair = scheme(row, backend), keys(row, backend)
    assert (chosen.name, chosen.backend) == (row.name, backend)
    assert_sizes(row, backend)
    encapsulate, decapsulate = chosen.encapsulator(pair.public), chosen.decapsulator(pair.secret)
    shared, ciphertext = encapsulate()
    assert type(shared) is type(ciphertext) is bytes
    assert len(shared) >= 16 and len(ciphertext) == row.output_bytes
    assert decapsulate(ciphertext) == decapsulate(memoryview(ciphertext)) == shared
    assert encapsulate()[0] != shared

    for bad in (flip(ciphertext, 0), flip(ciphertext, -1), *junk(len(ciphertext))):
        with suppress(CryptoError):
            assert decapsulate(bad) != shared
    for bad in resized(ciphertext):
        with pytest.raises(CryptoError, match=f"ciphertext: {len(bad)} bytes"):
            decapsulate(bad)
    assert_bad_keys_are_refused(row, backend, chosen.encapsulator, chosen.decapsulator)
    for bad in junk(row.public_bytes):
        with suppress(CryptoError):
            assert len(chosen.encapsulator(bad)()[1]) == row.output_bytes


@pytest.mark.parametrize(("row", "backend"), cases("signature", 1))
def test_signature(row, backend):
    chosen, pair, good = scheme(row, backend), keys(row, backend), signed(row, backend)
    assert (chosen.name, chosen.backend) == (row.name, backend)
    assert_sizes(row, backend)
    assert type(good) is bytes
    assert len(good) <= row.output_bytes if row.output_varies else len(good) == row.output_bytes
    verify = chosen.verifier(pair.public)
    assert verify(MESSAGE, good) is verify(bytearray(MESSAGE), memoryview(good)) is True

    assert verify(MESSAGE + b"!", good) is verify(b"", good) is False
    for bad in (flip(good, 1), flip(good, len(good) // 2), *resized(good), *junk(len(good))):
        assert verify(MESSAGE, bad) is False
    assert_bad_keys_are_refused(row, backend, chosen.verifier, chosen.signer)
    for bad in junk(row.public_bytes):
        with suppress(CryptoError):
            assert chosen.verifier(bad)(MESSAGE, good) is False


@pytest.mark.parametrize(("row", "one", "other"), cases("kem", 2))
def test_kem_back_ends_agree(row, one, other):
    for owner, peer in (one, other), (other, one):
        public, secret = keys(row, owner)
        shared, ciphertext = scheme(row, peer).encapsulator(public)()
        assert scheme(row, owner).decapsulator(secret)(ciphertext) == shared
        if scheme(row, peer).key_format == scheme(row, owner).key_format:
            assert scheme(row, peer).decapsulator(secret)(ciphertext) == shared


@pytest.mark.parametrize(("row", "one", "other"), cases("signature", 2))
def test_signature_back_ends_agree(row, one, other):
    for owner, peer in (one, other), (other, one):
        public, secret = keys(row, owner)
        assert scheme(row, peer).verifier(public)(MESSAGE, signed(row, owner))
        # A hash-based key has one encoding, and signing with it again takes seconds.
        if scheme(row, peer).key_format == scheme(row, owner).key_format and not is_slow(row):
            made = scheme(row, peer).signer(secret)(MESSAGE)
            assert scheme(row, owner).verifier(public)(MESSAGE, made)


def one_of_each_family():
    first = {(r.kind, r.family, b): (r, b) for r in reversed(ALGORITHMS) for b in r.backends}
    return [case(row, backend) for row, backend in first.values() if row.kind != "cipher"]


@pytest.mark.parametrize(("row", "backend"), one_of_each_family())
def test_threads_share_loaded_keys(row, backend):
    chosen, (public, secret) = scheme(row, backend), keys(row, backend)
    if row.kind == "kem":
        encapsulate, decapsulate = chosen.encapsulator(public), chosen.decapsulator(secret)

        def holds(_):
            shared, ciphertext = encapsulate()
            return decapsulate(ciphertext) == shared
    else:
        sign, verify = chosen.signer(secret), chosen.verifier(public)

        def holds(number):
            message = b"x" * number
            made = sign(message)
            return verify(message, made) and not verify(b"y", made)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(holds, range(12)))


def named(*prefixes):
    rows = (row for row in ALGORITHMS if row.name.startswith(prefixes))
    return [case(row, backend) for row in rows for backend in row.backends]


@pytest.mark.parametrize(("row", "backend"), named("X-Wing", "ML-KEM", "Kyber"))
def test_a_coefficient_out_of_range_is_refused(row, backend):
    public = (3329).to_bytes(3, "little") + keys(row, backend).public[3:]
    with pytest.raises(CryptoError, match="public key"):
        scheme(row, backend).encapsulator(public)()


@pytest.mark.parametrize(("row", "backend"), named("X-Wing", "X25519"))
def test_a_point_of_small_order_is_refused(row, backend):
    chosen, (public, secret) = scheme(row, backend), keys(row, backend)
    with pytest.raises(CryptoError, match="public key"):
        chosen.encapsulator(public[:-32] + bytes(32))()
    with pytest.raises(CryptoError, match="ciphertext"):
        chosen.decapsulator(secret)(chosen.encapsulator(public)()[1][:-32] + bytes(32))


@pytest.mark.parametrize(("row", "backend"), named("Classic-McEliece-6960119f"))
def test_a_set_padding_bit_is_refused(row, backend):
    chosen, (public, secret) = scheme(row, backend), keys(row, backend)
    with pytest.raises(CryptoError, match="public key"):
        chosen.encapsulator(public[:676] + b"\x20" + public[677:])
    with pytest.raises(CryptoError, match="ciphertext"):
        chosen.decapsulator(secret)(bytes(193) + b"\x08")
