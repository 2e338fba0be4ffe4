"""Timing one algorithm on one back end. It imports little, since its memory is reported."""

import os
from collections.abc import Callable
from statistics import fmean
from time import perf_counter_ns
from typing import Any, NamedTuple, TypeVar

from msgspec import structs

import pqcity_crypto as crypto

from .. import workload
from ..stats import summarise
from .energy import Meter
from .isolate import Failed, peak_kb
from .rows import Primitive

T = TypeVar("T")

OPERATIONS = {
    "kem": ("keygen", "encapsulate", "decapsulate"),
    "signature": ("keygen", "sign", "verify"),
    "cipher": ("encrypt", "decrypt"),
}
_LONG_NS = 500_000_000
_KEPT = 16  # outputs for the second operation to work through; more would show as memory


class Budget(NamedTuple):
    seconds: float
    runs: int = 1000


class Operations(NamedTuple):
    """Each `prepare` does what is not to be timed, and gives the call that is."""

    prepare_first: Callable[[], tuple[Callable[[], Any], Any]]
    prepare_second: Callable[[Any, Any], tuple[Callable[[], object], object]]
    """Takes what the first was given and made. Also gives the right answer."""
    size: Callable[[Any], int]


def scheme(name: str, backend: str) -> Any:
    return getattr(crypto, crypto.algorithm(name).kind)(name, backend)


def operations(chosen: Any, keys: crypto.KeyPair) -> Operations:
    """Keys are loaded here, once, as node and server do."""
    kind = crypto.algorithm(chosen.name).kind
    if kind == "kem":
        encapsulate, decapsulate = (
            chosen.encapsulator(keys.public),
            chosen.decapsulator(keys.secret),
        )
        return Operations(
            lambda: (encapsulate, None),
            lambda _, made: (lambda: decapsulate(made[1]), made[0]),
            lambda made: len(made[1]),
        )
    if kind == "signature":
        sign, verify = chosen.signer(keys.secret), chosen.verifier(keys.public)
        return Operations(
            # A new 64-byte hash each time: a lattice signer's retries depend on the message.
            _fresh(64, sign),
            lambda message, made: (lambda: verify(message, made), True),
            len,
        )
    data, key = workload.page(), keys.secret
    return Operations(
        _fresh(12, lambda nonce: chosen.encrypt(key, nonce, data, b"")),
        lambda nonce, made: (lambda: chosen.decrypt(key, nonce, made, b""), data),
        lambda made: len(made) - len(data),
    )


def measure(job: Primitive, budget: Budget) -> list[Primitive]:
    """Every operation runs at least once, however slow. Every timed second one is checked."""
    chosen, names = scheme(job.algorithm, job.backend), OPERATIONS[job.kind]
    before, each = peak_kb(), budget._replace(seconds=budget.seconds / len(names))
    timed: list[tuple[list[int], float | None]] = []
    keys = crypto.KeyPair(b"", os.urandom(32))
    outputs: list[tuple[object, object]] = []

    def generate(_: int) -> int:
        nonlocal keys
        elapsed, keys = clock(chosen.generate)
        return elapsed

    def first(_: int) -> int:
        call, given = both.prepare_first()
        elapsed, made = clock(call)
        outputs[:] = [*outputs[1 - _KEPT :], (given, made)]
        return elapsed

    def second(run: int) -> int:
        call, expected = both.prepare_second(*outputs[run % len(outputs)])
        elapsed, answer = clock(call)
        if answer != expected:
            raise Failed(f"{names[-1]} gave a wrong answer")
        return elapsed

    if "keygen" in names:
        timed.append(repeat(generate, each))
    both = operations(chosen, keys)
    timed += [repeat(first, each), repeat(second, each)]
    if job.kind == "signature" and both.prepare_second(b"another", outputs[0][1])[0]():
        raise Failed("verify accepted the signature of another message")
    peak = peak_kb()
    row = structs.replace(
        job,
        public_bytes=len(keys.public),
        secret_bytes=len(keys.secret),
        output_bytes=round(fmean(both.size(made) for _, made in outputs)),
        peak_kb=peak,
        growth_kb=peak - before if peak and before else None,
    )
    return [
        structs.replace(row, operation=name, energy_uj=energy, **summarise(times))
        for name, (times, energy) in zip(names, timed, strict=True)
    ]


def repeat(step: Callable[[int], int], budget: Budget) -> tuple[list[int], float | None]:
    """The times that `step` gave once it was warm, and the energy of one run."""
    meter = Meter()
    times = [step(0)]
    # A first call may seed a generator or load classes. Only a long one hides that cost.
    if times[0] < _LONG_NS:
        meter = Meter()
        times = [step(0)]
    start = perf_counter_ns() - times[0]
    # Stop before a run that would overshoot: one may take seconds.
    while len(times) < budget.runs * 10 // 9:
        if perf_counter_ns() - start + times[-1] > budget.seconds * 1e9:
            break
        times.append(step(len(times)))
    energy = meter.microjoules()
    return times[len(times) // 10 :][-budget.runs :], energy and energy / len(times)


def clock(call: Callable[[], T]) -> tuple[int, T]:
    start = perf_counter_ns()
    result = call()
    return perf_counter_ns() - start, result


def _fresh(size: int, use: Callable[[bytes], T]) -> Callable[[], tuple[Callable[[], T], bytes]]:
    def prepare() -> tuple[Callable[[], T], bytes]:
        given = os.urandom(size)
        return lambda: use(given), given

    return prepare
