"""One turn of one algorithm on one back end. It imports little, since its memory is reported."""

import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from statistics import fmean
from typing import Any, NamedTuple

import pqcity_crypto as crypto

from .. import workload
from .clocks import Clock, reference_ns
from .energy import Meter
from .isolate import Failed, peak_kb

OPERATIONS = {
    "kem": ("keygen", "encapsulate", "decapsulate"),
    "signature": ("keygen", "sign", "verify"),
    "cipher": ("encrypt", "decrypt"),
}
NO_WARM_UP_COST = 50_000_000
"""Nanoseconds, or instructions, beside which a cold start is too small to need a warm-up."""
_KEPT = 16  # outputs for the second operation to work through; more would show as memory


class KeysAndOutputs(NamedTuple):
    """What one turn leaves for the next, which may not have the time to make its own."""

    keys: crypto.KeyPair
    outputs: list[tuple[Any, Any]]
    """What the first operation was given and what it made, under those keys."""


class Calls(NamedTuple):
    warm_up: int
    timed: int

    @classmethod
    def of(cls, timed: int, cost: float) -> "Calls":
        """A process's first calls load code, fill caches and may seed a generator."""
        return cls(0 if cost > NO_WARM_UP_COST else 1 + timed // 10, timed)


class Timings(NamedTuple):
    """Consecutive calls of one operation."""

    costs: list[int]
    reference_ns: float
    """The mean of the reference operation's times just before and just after."""
    energy_uj: float | None


class Estimate(NamedTuple):
    material: KeysAndOutputs
    costs: dict[str, float]
    """Roughly what one call of each operation takes."""
    columns: dict[str, int | None]


class Operations(NamedTuple):
    """Each `prepare` does what is not to be timed, and gives the call that is."""

    prepare_first: Callable[[], tuple[Callable[[], Any], Any]]
    prepare_second: Callable[[Any, Any], tuple[Callable[[], object], object]]
    """Takes what the first was given and made. Also gives the right answer."""
    size: Callable[[Any], int]


def scheme(name: str, backend: str) -> Any:
    return getattr(crypto, crypto.algorithm(name).kind)(name, backend)


def operations(chosen: Any, keys: crypto.KeyPair) -> Operations:
    """Each key is loaded once, as node and server do, and only if it is needed."""
    kind = crypto.algorithm(chosen.name).kind
    if kind == "kem":
        encapsulator, decapsulator = cache(chosen.encapsulator), cache(chosen.decapsulator)
        return Operations(
            lambda: (encapsulator(keys.public), None),
            lambda _, made: (partial(decapsulator(keys.secret), made[1]), made[0]),
            lambda made: len(made[1]),
        )
    if kind == "signature":
        signer, verifier = cache(chosen.signer), cache(chosen.verifier)
        return Operations(
            # A new 64-byte hash each time: a lattice signer's retries depend on the message.
            lambda: (partial(signer(keys.secret), message := os.urandom(64)), message),
            lambda message, made: (partial(verifier(keys.public), message, made), True),
            len,
        )
    data, key = workload.page(), keys.secret
    return Operations(
        lambda: (partial(chosen.encrypt, key, nonce := os.urandom(12), data, b""), nonce),
        lambda nonce, made: (partial(chosen.decrypt, key, nonce, made, b""), data),
        lambda made: len(made) - len(data),
    )


def estimate(name: str, backend: str, clock: Clock) -> Estimate:
    """Tries each operation. In a process of its own, it also gives the memory that they take."""
    chosen, kind = scheme(name, backend), crypto.algorithm(name).kind
    before, costs = peak_kb(), {}
    material = KeysAndOutputs(crypto.KeyPair(b"", os.urandom(32)), [])
    for operation in OPERATIONS[kind]:
        # A first call may be no guide: AWS-LC's takes half a billion instructions to seed itself.
        for calls in 1, 1, 3:
            plan = {operation: Calls(0, calls)}
            material, timings = take_turn(name, backend, material, plan, clock)
            warm, costs[operation] = operation in costs, fmean(timings[operation].costs)
            if costs[operation] > (NO_WARM_UP_COST if warm else 100 * NO_WARM_UP_COST):
                break
    both, peak = operations(chosen, material.keys), peak_kb()
    if kind == "signature" and both.prepare_second(b"another", material.outputs[0][1])[0]():
        raise Failed("verify accepted the signature of another message")
    columns = {
        "public_bytes": len(material.keys.public),
        "secret_bytes": len(material.keys.secret),
        "output_bytes": round(fmean(both.size(made) for _, made in material.outputs)),
        "peak_kb": peak,
        "growth_kb": peak - before if peak and before else None,
    }
    return Estimate(material, costs, columns)


def take_turn(
    name: str, backend: str, material: KeysAndOutputs, plan: Mapping[str, Calls], clock: Clock
) -> tuple[KeysAndOutputs, dict[str, Timings]]:
    """Runs the operations in `plan`, under a new key if it makes one, and checks every answer."""
    chosen, (first, second) = scheme(name, backend), OPERATIONS[crypto.algorithm(name).kind][-2:]
    (keys, outputs), timings = material, {}

    def generate(_: int) -> int:
        nonlocal keys
        cost, made = clock(chosen.generate)
        if first in plan or not outputs:  # otherwise `outputs` needs the key that it was made with
            keys = made
        return cost

    def make(_: int) -> int:
        call, given = both.prepare_first()
        cost, made = clock(call)
        outputs[:] = [*outputs[1 - _KEPT :], (given, made)]
        return cost

    def check(run: int) -> int:
        call, expected = both.prepare_second(*outputs[run % len(outputs)])
        cost, answer = clock(call)
        if answer != expected:
            raise Failed(f"{second} gave a wrong answer")
        return cost

    if "keygen" in plan:
        timings["keygen"] = _time_calls(generate, plan["keygen"])
    both = operations(chosen, keys)
    if first in plan:
        outputs = []
        timings[first] = _time_calls(make, plan[first])
    if second in plan:
        timings[second] = _time_calls(check, plan[second])
    return KeysAndOutputs(keys, outputs), timings


def _time_calls(step: Callable[[int], int], calls: Calls) -> Timings:
    for run in range(calls.warm_up):
        step(run)
    before, meter = reference_ns(), Meter()
    costs = [step(run) for run in range(calls.timed)]
    energy = meter.microjoules()
    return Timings(costs, (before + reference_ns()) / 2, energy and energy / calls.timed)
