"""What only the optional back ends can get wrong."""

import multiprocessing
import subprocess
import sys
import threading

import pytest

from pqcity_crypto import ALGORITHMS, kem, signature

pytestmark = pytest.mark.optional


def round_trip(name):
    scheme = signature(name)
    public, secret = scheme.generate()
    return scheme.verifier(public)(b"reading", scheme.signer(secret)(b"reading"))


def test_java_is_started_again_after_it_dies():
    from pqcity_crypto.backends.bouncycastle import _bridge

    assert round_trip("HAWK-512")
    first = _bridge._java
    assert round_trip("SNOVA-24-5-4") and _bridge._java is first
    first.kill()
    first.wait()
    assert round_trip("HAWK-512")


def test_javas_clock_counts_its_work():
    from pqcity_crypto.backends.bouncycastle import cpu_time_ns

    before = cpu_time_ns()
    assert round_trip("HAWK-512") and cpu_time_ns() > before > 0


def test_a_forked_child_does_not_share_its_parents_java():
    assert round_trip("HAWK-512")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        children = pool.map_async(round_trip, ["HAWK-512"] * 8)
        assert all(round_trip("SNOVA-24-5-4") for _ in range(8))
        assert all(children.get(60))


def test_java_ends_with_a_caller_that_is_killed():
    """Java inherits stderr, so the pipe closes only when both have gone."""
    code = "import os, pqcity_crypto as c; c.signature('HAWK-512'); os.kill(os.getpid(), 9)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (-9, b"")


def test_large_keys_do_not_overflow_a_small_stack():
    def work():
        scheme = kem("Classic-McEliece-8192128f", "pqclean-rs")
        public, secret = scheme.generate()
        shared, ciphertext = scheme.encapsulator(public)()
        results.append(scheme.decapsulator(secret)(ciphertext) == shared)
        results.append(round_trip("Rainbow-III-Compressed"))

    results = []
    usual = threading.stack_size(1 << 20)
    try:
        (thread := threading.Thread(target=work)).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert results == [True, True]


@pytest.mark.parametrize(
    "row", [r for r in ALGORITHMS if "native" in r.backends], ids=lambda r: r.name
)
def test_the_native_wheel_can_come_and_go_without_stranding_a_key(row):
    choose = kem if row.kind == "kem" else signature
    native, without = row.backends[:2]
    assert choose(row.name, native).key_format == choose(row.name, without).key_format


def test_native_operations_release_the_gil():
    """With switching all but off, the waiting thread runs only if an operation lets go."""
    scheme = kem("ML-KEM-768", "native")
    encapsulate = scheme.encapsulator(scheme.generate().public)
    go, ran = threading.Lock(), []
    go.acquire()
    waiter = threading.Thread(target=lambda: ran.append(go.acquire()))
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        waiter.start()
        go.release()
        assert any(encapsulate() and ran for _ in range(200_000))
    finally:
        sys.setswitchinterval(usual)
        waiter.join()
