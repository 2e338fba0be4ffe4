import pytest

from pqcity_crypto import ALGORITHMS, CryptoError, cipher

KEY, NONCE = bytes(range(32)), bytes(range(12))
ROWS = [row for row in ALGORITHMS if row.kind == "cipher"]


@pytest.fixture(params=[(r.name, b) for r in ROWS for b in r.backends], ids="/".join)
def engine(request):
    return cipher(*request.param)


@pytest.mark.parametrize("data", [b"", b"reading" * 100], ids=len)
def test_back_ends_agree(engine, data):
    sealed = engine.encrypt(KEY, NONCE, data, b"header")
    assert sealed == cipher(engine.name).encrypt(KEY, NONCE, data, b"header")
    assert len(sealed) == len(data) + 16
    assert engine.decrypt(KEY, NONCE, memoryview(sealed), b"header") == data


def test_the_ciphers_differ():
    assert len({cipher(row.name).encrypt(KEY, NONCE, b"x", b"") for row in ROWS}) == len(ROWS)


def test_any_change_is_refused(engine):
    good = [KEY, NONCE, engine.encrypt(KEY, NONCE, b"reading", b"header"), b"header"]
    for at, part in enumerate(good):
        for bad in (b"", part[:-1], part + b"\0", bytes([part[0] ^ 1]) + part[1:]):
            with pytest.raises(CryptoError):
                engine.decrypt(*good[:at], bad, *good[at + 1 :])


def test_a_short_key_does_not_mean_a_weaker_cipher(engine):
    with pytest.raises(CryptoError, match="32 bytes"):
        engine.encrypt(KEY[:16], NONCE, b"reading", b"")
