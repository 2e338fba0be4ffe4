"""Results are checked, failures are recorded, and a run can be resumed."""

import os
import signal
import time
from types import SimpleNamespace

import pytest
from msgspec import structs

import pqcity_crypto as crypto
from pqcity_bench.machine import Machine
from pqcity_bench.studies import folder, payload, primitives, timing, tls
from pqcity_bench.studies.clocks import Budget, cpu_clock
from pqcity_bench.studies.isolate import Failed, Worker, isolated, peak_kb
from pqcity_bench.studies.rows import Payload, Scaling
from pqcity_bench.studies.run import Run
from pqcity_core.errors import PqcityError

BRIEF = Budget(seconds=60, runs=5)


@pytest.mark.parametrize("name", ["ML-KEM-768", "ML-DSA-65", "ChaCha20-Poly1305"])
def test_every_operation_is_tried_and_sizes_are_the_real_ones(name):
    (_, costs, sizes), known = (
        timing.estimate(name, "cryptography", cpu_clock),
        crypto.algorithm(name),
    )
    assert tuple(costs) == timing.OPERATIONS[known.kind]
    assert (sizes["public_bytes"], sizes["output_bytes"]) == (
        known.public_bytes,
        known.output_bytes,
    )


@pytest.mark.parametrize(
    ("name", "method", "answer", "complaint"),
    [
        ("ML-KEM-768", "decapsulator", bytes(32), "decapsulate gave a wrong answer"),
        ("ML-DSA-65", "verifier", False, "verify gave a wrong answer"),
        ("ML-DSA-65", "verifier", True, "accepted the signature of another message"),
    ],
)
def test_a_back_end_that_answers_wrongly_gets_no_figures(
    monkeypatch, name, method, answer, complaint
):
    monkeypatch.setattr(timing.scheme(name, "cryptography"), method, lambda _: lambda *_: answer)
    with pytest.raises(Failed, match=complaint):
        timing.estimate(name, "cryptography", cpu_clock)


def test_a_crash_a_hang_or_an_error_ends_only_its_own_process():
    worker = Worker()
    with pytest.raises(Failed, match="crashed: Killed"):
        worker.call(signal.raise_signal, signal.SIGKILL, limit=60)
    with pytest.raises(Failed, match=r"stopped after 0\.1 s"):
        isolated(time.sleep, 60, limit=0.1)
    with pytest.raises(Failed, match="ValueError: invalid literal"):
        worker.call(int, "x", limit=60)
    assert worker.call(os.write, 1, b"noise", limit=60) == 5
    worker.close()


def test_peak_memory_is_the_childs_own():
    ballast = b"x" * 100_000_000
    assert isolated(peak_kb, limit=60) < len(ballast) / 1024 < peak_kb()


def test_an_interrupted_run_goes_on_where_it_stopped_and_retries_failures(tmp_path):
    jobs, tried = [Scaling(algorithm=name, backend="b") for name in "ABCD"], []

    def measure(job, troubles=()):
        tried.append(job.algorithm)
        if job.algorithm in troubles:
            raise troubles[job.algorithm]
        return [structs.replace(job, workers=workers) for workers in (1, 2)]

    run, troubles = Run(tmp_path), {"B": Failed("=no luck"), "C": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run.measure(jobs, lambda job: measure(job, troubles))
    assert run.failures == ["B b: =no luck"]
    assert [row.problem for row in folder.read(tmp_path, Scaling)] == ["", "", "failed: =no luck"]
    assert len(Run(tmp_path).measure(jobs, measure)) == 8
    Run(tmp_path, again=True).measure(jobs[:1], measure)
    Run(tmp_path, device="another").measure(jobs[3:], measure)
    assert "".join(tried) == "ABC" + "BCD" + "A" + "D"
    assert len(folder.read(tmp_path, Scaling)) == 10


def test_one_name_cannot_stand_for_two_kinds_of_hardware(tmp_path):
    pi = Machine(device="mine", date="then", cpu="Z80", cores=1, load=0)
    folder.write(tmp_path, Machine, [pi])
    with pytest.raises(PqcityError, match="--device"):
        Run(tmp_path, "mine")


def test_what_is_not_installed_keeps_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(crypto.Algorithm, "available", ())
    run = Run(tmp_path)
    rows = primitives.measure(run, primitives.select([" bike-l1, hawk", ""]), BRIEF)
    assert [row.algorithm for row in rows] == ["BIKE-L1", "HAWK-512", "HAWK-1024"]
    assert all("make lab" in row.problem and row.mean_us is None for row in rows)
    assert not run.failures


def test_a_payload_gains_one_ciphertext_and_a_tag_for_each_chunk():
    row = payload.stream(Payload(kem="ML-KEM-768", cipher="AES-256-GCM", size_bytes=65_537))
    assert row.added_bytes == 1088 + 2 * 16
    assert row.each_block_extrapolated_bytes == 2049 * 1088


def test_a_payload_that_comes_back_changed_is_a_failure(monkeypatch):
    broken = SimpleNamespace(encrypt=lambda *given: given[2], decrypt=lambda *_: b"")
    monkeypatch.setattr(crypto, "cipher", lambda _: broken)
    with pytest.raises(Failed, match="wrong answer"):
        payload.stream(Payload(kem="X-Wing", cipher="", size_bytes=10))


def test_a_size_that_would_overrun_is_passed_over(tmp_path):
    run, known = Run(tmp_path), {"kem": "X25519", "cipher": "AES-256-GCM"}
    slow = {"encrypt_us": 5e6, "decrypt_us": 5e6, "device": run.device}
    folder.write(
        tmp_path, Payload, [Payload(size_bytes=n, **known, **slow) for n in payload.SIZES[:4]]
    )
    rows = payload.measure(run, primitives.select(["X25519"]), "aes256gcm", 10**7, 60)
    assert [row.problem for row in rows] == ["", "", "", "", "would take over 60 s"]


def test_tls_says_when_openssl_is_too_old_or_missing(tmp_path):
    old = tmp_path / "openssl"
    old.write_text("#!/bin/sh\necho OpenSSL 3.0.17 1 Jul 2025\n")
    old.chmod(0o755)
    with pytest.raises(PqcityError, match=r"is OpenSSL 3\.0\.17: name OpenSSL 3\.5"):
        tls.version(str(old))
    rows = tls.measure(Run(tmp_path), str(tmp_path / "none"), BRIEF)
    assert len(rows) == len(tls.SUITES) and all("--openssl" in row.problem for row in rows)
