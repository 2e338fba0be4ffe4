"""The cores that `make test-native-arm` cross-builds, under qemu's Cortex-A53 and A7."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from pqcity_crypto import ALGORITHMS, cipher, kdf, kem, signature
from pqcity_crypto.backends import COMPILED

pytestmark = pytest.mark.optional

BUILD = Path(__file__).parents[2] / "build"

# The Pi's side: uses the keys that it is sent, and answers with keys of its own.
PI = """
import json, platform, sys
from pqcity_crypto import algorithm, kem, signature

answers = {}
for name, fields in json.load(sys.stdin).items():
    public, secret, sent = map(bytes.fromhex, fields)
    if algorithm(name).kind == "kem":
        scheme = kem(name)
        own = scheme.generate()
        parts = [scheme.decapsulator(secret)(sent), *own, *scheme.encapsulator(own.public)()]
    else:
        scheme = signature(name)
        own, verify = scheme.generate(), scheme.verifier(public)
        verdicts = bytes([verify(b"down", sent), verify(b"forged", sent)])
        parts = [verdicts, own.public, scheme.signer(own.secret)(b"up")]
    answers[name] = [scheme.backend, *(part.hex() for part in parts)]
json.dump([platform.machine(), answers], sys.stdout)
"""

ROWS = [row for row in ALGORITHMS if row.backends[0] in COMPILED and row.kind != "cipher"]


def here(row):
    """Another library than the core's, if there is one that reads its keys."""
    other = (name for name in ("cryptography", "pqclean") if name in row.available)
    return (kem if row.kind == "kem" else signature)(row.name, next(other, None))


@pytest.mark.parametrize("core", [True, False])
@pytest.mark.parametrize(("arch", "machine"), [("arm64", "aarch64"), ("armhf", "armv7l")])
def test_a_pi_and_this_machine_agree(arch, machine, core):
    rows = [row for row in ROWS if core or "cryptography" in row.backends]
    sent, secrets = {}, {}
    for row in rows:
        scheme = here(row)
        pair = scheme.generate()
        if row.kind == "kem":
            secrets[row.name], output = scheme.encapsulator(pair.public)()
        else:
            output = scheme.signer(pair.secret)(b"down")
        sent[row.name] = [part.hex() for part in (*pair, output)]

    env = os.environ | {"PQCITY_NATIVE": str(+core)}
    reply = subprocess.check_output(
        [BUILD / arch / "python", "-c", PI], input=json.dumps(sent).encode(), env=env
    )
    ran_on, answers = json.loads(reply)
    assert ran_on == machine

    for row in rows:
        used, *fields = answers[row.name]
        assert used == (row.backends[0] if core else "cryptography")
        if row.kind == "kem":
            opened, _, secret, shared, ciphertext = map(bytes.fromhex, fields)
            assert opened == secrets[row.name]
            assert here(row).decapsulator(secret)(ciphertext) == shared
        else:
            verdicts, public, made = map(bytes.fromhex, fields)
            assert list(verdicts) == [True, False]
            assert here(row).verifier(public)(b"up", made)


@pytest.mark.parametrize("arch", ["arm64", "armhf"])
@pytest.mark.parametrize("name", [row.name for row in ALGORITHMS if row.kind == "cipher"])
def test_a_pi_derives_and_encrypts_as_this_machine_does(arch, name):
    code = f"""if True:
        from pqcity_crypto import cipher, kdf
        key = kdf.hkdf_sha512(b"secret", b"info", 32)
        print(cipher("{name}", "native").encrypt(key, bytes(12), bytes(999), b"context").hex())
    """
    sealed = bytes.fromhex(subprocess.check_output([BUILD / arch / "python", "-c", code]).decode())
    key = kdf.reference(b"secret", b"info", 32)
    assert cipher(name, "cryptography").decrypt(key, bytes(12), sealed, b"context") == bytes(999)
