"""What only the lab's back ends can get wrong."""

import multiprocessing
import subprocess
import sys
import threading

import pytest

from pqcity_crypto import kem, signature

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
