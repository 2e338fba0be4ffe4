"""What only the back ends of the compiled core can get wrong."""

import json
import subprocess
import sys
import threading
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqcity_crypto import ALGORITHMS, CryptoError, advisories, kdf, kem, signature
from pqcity_crypto.backends import COMPILED, DEFAULT_INSTALL
from support.compiled import needs_core

pytestmark = needs_core
needs_pqcrypto = pytest.mark.skipif(not find_spec("pqcrypto"), reason="pqcrypto has no wheel here")

ROWS = [row for row in ALGORITHMS if row.backends[0] in COMPILED and row.kind != "cipher"]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
PADDED_BYTES = {"Falcon-512": 666, "Falcon-1024": 1280}


def choose(row, backend=None):
    return (kem if row.kind == "kem" else signature)(row.name, backend)


def test_it_is_the_default_for_its_families_and_has_no_advisory():
    assert {row.family for row in ROWS} == {"X-Wing", "ML-KEM", "ML-DSA", "Falcon", "HQC"}
    for row in ROWS:
        assert choose(row).backend in COMPILED and not advisories(row.name)


@each_row
def test_it_can_come_and_go_without_stranding_a_key(row):
    others = [name for name in row.available if name in DEFAULT_INSTALL and name not in COMPILED]
    if not others:
        pytest.skip("no other back end gives it")
    assert choose(row).key_format == choose(row, others[0]).key_format


@given(st.binary(max_size=300), st.binary(max_size=300), st.integers(1, 200))
def test_its_hkdf_is_the_references(secret, info, length):
    assert kdf.hkdf_sha512(secret, info, length) == kdf.reference(secret, info, length)


def test_a_node_with_the_default_algorithms_loads_no_other_library():
    code = """if True:
        import sys, pqcity_node.run, pqcity_crypto as crypto
        from pqcity_core.protocol import keys
        crypto.kem(keys.DEFAULT_KEM).generate(), crypto.signature(keys.DEFAULT_SIGNATURE).generate()
        crypto.cipher(keys.DEFAULT_CIPHER), keys.derive(b"secret", next(iter(keys.Purpose)), b"")
        print({"cryptography", "Crypto", "pqcrypto"} & set(sys.modules), end="")
    """
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()"


def releases_the_gil(operation):
    """With switching all but off, the waiting thread runs only if the operation lets go."""
    go, ran = threading.Lock(), []
    go.acquire()
    waiter = threading.Thread(target=lambda: ran.append(go.acquire()))
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        waiter.start()
        go.release()
        return any(operation() and ran for _ in range(100_000))
    finally:
        sys.setswitchinterval(usual)
        waiter.join()


@each_row
def test_each_operation_releases_the_gil(row):
    scheme = choose(row)
    public, secret = scheme.generate()
    if row.kind == "kem":
        first = scheme.encapsulator(public)
        second = partial(scheme.decapsulator(secret), first()[1])
    else:
        first = partial(scheme.signer(secret), b"21.5")
        second = partial(scheme.verifier(public), b"21.5", first())
    assert all(map(releases_the_gil, (scheme.generate, first, second)))


@needs_pqcrypto
@pytest.mark.parametrize("name", PADDED_BYTES)
def test_falcon_takes_the_same_encodings_as_pqclean(name):
    ours, theirs = signature(name, "fn-dsa"), signature(name, "pqclean")
    public, secret = ours.generate()
    verifiers = ours.verifier(public), theirs.verifier(public)
    for sign in (ours.signer(secret), theirs.signer(secret)) * 5:
        made = sign(b"21.5")
        for length in range(len(made) - 1, PADDED_BYTES[name] + 3):
            changed = made.ljust(length, b"\0")[:length]
            right = length == len(made) or len(made) < length == PADDED_BYTES[name]
            assert [verify(b"21.5", changed) for verify in verifiers] == [right, right]


@needs_pqcrypto
def test_pqcleans_rare_long_falcon_signature_holds(monkeypatch):
    vector = json.loads(Path(__file__).with_name("falcon_long_signature.json").read_bytes())
    public, message, made = (bytes.fromhex(vector[k]) for k in ("public", "message", "signature"))
    assert len(made) > PADDED_BYTES["Falcon-1024"]
    verify = signature("Falcon-1024", "fn-dsa").verifier(public)
    assert verify(message, made) and not verify(message + b"!", made)
    monkeypatch.setattr("pqcity_crypto.backends.falcon.installed", lambda _: False)
    assert not verify(message, made)


def test_a_falcon_key_of_the_other_degree_is_refused():
    secret = signature("Falcon-512").generate().secret
    with pytest.raises(CryptoError, match="secret key"):
        signature("Falcon-1024").signer(secret)


@needs_pqcrypto
def test_the_hqc_of_2023_stays_with_pqclean():
    old = kem("HQC-128")
    assert old.backend == "pqclean"
    with pytest.raises(CryptoError, match="public key"):
        kem("HQC-1").encapsulator(old.generate().public)
