"""Names, the choice of a back end, and what that choice imports."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from pqcity_crypto import (
    ALGORITHMS,
    CryptoError,
    advisories,
    algorithm,
    cipher,
    flaws,
    kem,
    signature,
)
from support.compiled import needs_core

needs_pqcrypto = pytest.mark.skipif(not find_spec("pqcrypto"), reason="pqcrypto has no wheel here")


def python(code, without=(), **environment):
    hide = f"import sys; sys.modules.update(dict.fromkeys({list(without)}))\n"
    command = [sys.executable, "-c", f"{hide}from pqcity_crypto import *\n{code}"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return (done.stdout + done.stderr).strip()


def test_every_name_matches_in_any_case_and_punctuation():
    for row in ALGORITHMS:
        for spelling in row.name.lower(), row.name.replace("-", "_"), row.name.replace("-", " "):
            assert algorithm(spelling) is row
    assert algorithm(" ML\N{EN DASH}KEM.768\n").name == "ML-KEM-768"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kyber768", "standard ML-KEM-768.* Kyber768-R3"),
        ("CRYSTALS-Kyber", "standard ML-KEM-768"),
        ("Kyber512-90s", "standard ML-KEM-512.* Kyber512-90s-R3"),
        ("dilithium3", "standard ML-DSA-65.* Dilithium3-R3"),
        ("Dilithium5-AES", "standard ML-DSA-87.* Dilithium5-AES-R3"),
        ("ML-KEM-786", "did you mean ML-KEM-768"),
        ("hqc", r"did you mean HQC-1\?"),
        ("falcon", "did you mean Falcon-512"),
        ("mceliece348864", r"did you mean Classic-McEliece-348864\?"),
        ("", "`pqcity algorithms` lists"),
        pytest.param("z" * 100_000, "^unknown algorithm 'z{64}': `pqcity", id="long"),
    ],
)
def test_a_wrong_name_gets_the_right_one(name, message):
    with pytest.raises(CryptoError, match=message):
        algorithm(name)


@pytest.mark.parametrize(
    ("choose", "arguments", "message"),
    [
        (kem, ["ML-DSA-65"], "is a signature: name a KEM"),
        (signature, ["X-Wing"], "is a KEM: name a signature"),
        (cipher, ["X-Wing"], "is a KEM: name a cipher"),
        (kem, ["X-Wing", "pqclean"], "no back end 'pqclean': choose from native, cryptography"),
        (kem, ["X-Wing", None, "expanded"], "no installed back end reads"),
        (kem, ["ML-KEM-768", "cryptography", "expanded"], "cryptography does not read"),
    ],
)
def test_a_wrong_choice_says_what_would_do(choose, arguments, message):
    with pytest.raises(CryptoError, match=message):
        choose(*arguments)


@needs_pqcrypto
def test_a_stored_key_narrows_the_choice():
    assert kem("ML-KEM-768", key_format="expanded").backend == "pqclean"
    assert signature("ML-DSA-65", key_format="seed").backend in ("native", "cryptography")


def test_every_advisory_is_against_an_implementation_in_the_table():
    for advisory in flaws.ADVISORIES:
        assert all(advisory in algorithm(name).advisories for name in advisory.algorithms)


@needs_pqcrypto
def test_a_chosen_scheme_gives_its_advisories_and_what_to_do():
    design, timing = advisories("hqc128")
    assert design.startswith("HQC-128 has CVE-2025-48946 in the back end pqclean: ")
    assert "CVE-2025-52473" in timing and timing.endswith("Choose HQC-1.")
    assert advisories("X-Wing") == advisories("ML-KEM-768", "pqclean") == []


@needs_pqcrypto
def test_a_back_end_with_an_advisory_is_chosen_last_and_its_keys_still_open(monkeypatch):
    monkeypatch.setenv("PQCITY_NATIVE", "0")
    uncached, name = kem.__wrapped__, "ML-KEM-768"
    before = uncached(name)
    public, secret = before.generate()
    found = flaws.Advisory("CVE-0", "made up.", before.backend, (name,))
    monkeypatch.setattr(flaws, "ADVISORIES", (found,))
    assert (before.backend, uncached(name).backend) == ("cryptography", "pqclean")
    shared, ciphertext = uncached(name).encapsulator(public)()
    assert uncached(name, None, before.key_format).decapsulator(secret)(ciphertext) == shared
    assert advisories(name) == []
    assert advisories(name, "cryptography")[0].endswith("Use the back end pqclean.")


def test_pqcrypto_1_is_not_taken_for_pqclean(tmp_path):
    (tmp_path / "pqcrypto/kem").mkdir(parents=True)
    (tmp_path / "pqcrypto/__init__.py").touch()
    assert "pqcrypto==0.4.0" in python("signature('Falcon-512', 'pqclean')", PYTHONPATH=tmp_path)


def test_a_choice_is_made_once():
    assert kem("X-Wing") is kem("X-Wing")


def test_no_standard_algorithm_defaults_to_the_lab():
    for row in ALGORITHMS:
        if row.status == "standard":
            assert set(row.backends) <= {"native", "cryptography", "pycryptodome", "pqclean"}
            assert "pqclean" not in row.backends[:-1]


LOADED = """
libraries = {"cryptography", "Crypto", "pqcrypto", "pqcity_compiled", "pqcity_lab"}
print(sorted(libraries & set(sys.modules)))
"""


def test_the_table_imports_no_library():
    assert python("[row.available for row in ALGORITHMS]" + LOADED) == "[]"


def test_the_default_pair_imports_only_cryptography():
    code = "kem('X-Wing').generate(); signature('ML-DSA-65').generate(); cipher('AES-256-GCM')"
    assert python(code + LOADED, PQCITY_NATIVE="0") == "['cryptography']"


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("print(signature('ML-DSA-65').backend)", "cryptography"),
        (
            "kem('HQC-128')",
            "run `pip install pqcrypto==0.4.0` on 64-bit Linux with Python 3.14 or earlier",
        ),
        ("kem('BIKE-L1')", "is not installed: run `make lab` in pqcity's source folder"),
        (
            "kem('X-Wing', 'native')",
            "or run `make native` in its source folder",
        ),
    ],
)
def test_with_cryptography_alone(code, ending):
    without = ["pqcrypto", "Crypto", "pqcity_compiled", "pqcity_lab"]
    assert python(code, without).endswith(ending)


@needs_core
@pytest.mark.parametrize(("setting", "backend"), [("", "native"), ("0", "cryptography")])
def test_the_compiled_core_is_picked_up_unless_hidden(setting, backend):
    code = "print({kem('X-Wing').backend, signature('ML-DSA-65', key_format='seed').backend})"
    assert python(code, PQCITY_NATIVE=setting) == str({backend})
