"""What five studies found, each beside our measurement. Every verdict is worked out from the rows.

A ranking is tested on every device. A time is tested only on the study's own kind of hardware.
"""

import math
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from ..machine import Machine
from ..studies.folder import Measurements
from ..studies.payload import ECIES
from ..studies.rows import Handshake, Payload, Primitive
from ..units import duration

CONFIRMED, CONTRADICTED = "confirmed", "contradicted"
NEEDS_PI, NOT_MEASURED = "not testable without a Pi", "not measured"
TIME_FACTOR = 2
BYTES_MARGIN = 0.1

Outcome = tuple[str, str]
"""The verdict, and our figures."""
Hardware = Callable[[Machine], bool]

_NOTHING = NOT_MEASURED, ""
_KEMS = ("Kyber", "ML-KEM", "HQC", "Classic-McEliece")
_SIGNATURES = ("Dilithium", "ML-DSA", "Falcon", "SPHINCS+", "SLH-DSA", "Rainbow")
_KYBER, _DILITHIUM = ("Kyber768-R3", "ML-KEM-768"), ("Dilithium3-R3", "ML-DSA-65")
_KEM_STEPS = ("keygen", "encapsulate", "decapsulate")


class Finding(NamedTuple):
    study: str
    claim: str
    verdict: str
    ours: str


def findings(data: Measurements) -> Iterator[Finding]:
    def rank(among: tuple[str, ...], steps: str, *winners: str, slowest: bool = False) -> Outcome:
        rows = [row for row in data.good(Primitive) if row.family in among]
        # Rainbow's only code is portable too.
        portable = [row for row in rows if row.backend == "pqclean" or row.family == "Rainbow"]
        alike, best = (_ranking(data, r, steps.split(), winners, slowest) for r in (portable, rows))
        if alike == _NOTHING or alike[0] == best[0]:
            return best if alike == _NOTHING else alike
        return alike[0], f"{alike[1]}. But {best[0]} on the fastest back ends: {best[1]}"

    def times(hardware: Hardware, names: tuple[str, ...], **ms: float) -> Outcome:
        return _times(data, hardware, names, {step: (t, t) for step, t in ms.items()})

    def kem(hardware: Hardware, names: tuple[str, ...], *ms: float) -> tuple[str, Outcome]:
        claim = f"{names[0]}: {' / '.join(map(str, ms))} ms to make keys, encapsulate, decapsulate"
        return claim, times(hardware, names, **dict(zip(_KEM_STEPS, ms, strict=True)))

    def signature(on: Hardware, names: tuple[str, ...], *ms: float) -> tuple[str, Outcome]:
        claim = f"{names[0]}: {ms[0]} / {ms[1]} ms to sign, verify"
        return claim, times(on, names, sign=ms[0], verify=ms[1])

    pi3, pi4 = _board("Pi 3", "Pi Zero 2"), _board("Pi 4")
    small, large = ("Classic-McEliece-348864",), ("Classic-McEliece-8192128",)
    # fmt: off
    studies = {
        "Seedorf et al. 2025 (Pi 3B, Zero 2 W)": [
            ("Kyber is the fastest KEM at every step",
             rank(_KEMS, " ".join(_KEM_STEPS), "Kyber", "ML-KEM")),
            ("HQC encapsulates slowest", rank(_KEMS, "encapsulate", "HQC", slowest=True)),
            ("McEliece takes 100 to 250 ms to decapsulate",
             _times(data, pi3, small, {"decapsulate": (100, 250)})),
            ("McEliece takes over 17 s to make its largest key",
             _times(data, pi3, large, {"keygen": (17_000, math.inf)})),
            ("Dilithium signs fastest", rank(_SIGNATURES, "sign", "Dilithium", "ML-DSA")),
            ("Falcon-512 verifies fastest", rank(_SIGNATURES, "verify", "Falcon-512")),
            ("Falcon makes keys fastest", rank(_SIGNATURES, "keygen", "Falcon")),
            ("Rainbow V signs in 234 ms", times(pi3, ("Rainbow-V-Classic",), sign=234)),
            ("The Zero 2 W is about 20% slower than the Pi 3B", _zero_against_pi3(data)),
        ],
        "Fitzgibbon and Ottaviani 2024 (Pi 4)": [
            kem(pi4, _KYBER, 0.11, 0.11, 0.08),
            kem(pi4, ("HQC-192",), 24, 48, 73),
            kem(pi4, ("BIKE-L3",), 200, 10, 162),
            signature(pi4, _DILITHIUM, 0.9, 0.31),
            signature(pi4, ("Falcon-1024",), 1.59, 0.21),
            ("TLS 1.3 with Kyber-768 and Dilithium3 takes 11,694 bytes", _tls(data, 11_694)),
            ("With Falcon-1024 it takes 7,480 bytes", _tls(data, 7_480, "Falcon-1024")),
        ],
        "Abbasi et al. 2025 (Cortex-A53)": [
            kem(_a53, _KYBER, 1.18, 0.9, 1.12),
            signature(_a53, _DILITHIUM, 1.55, 1.03),
        ],
        "Algar-Fernandez et al. 2026 (laptops)": [
            ("Kyber takes about 50 ms (timed with the start of a process)",
             times(_larger, _KYBER, encapsulate=50)),
        ],
        "The Quantum Apocalypse 2024": [
            ("ECIES takes 35 times as long for 16 GB as for 0.5 GB (487 s, 14 s)", _growth(data)),
            ("Kyber takes 3,000 times as long as ECIES for 0.5 GB (42,339 s)", _gap(data)),
        ],
    }
    # fmt: on
    for study, claims in studies.items():
        yield from (Finding(study, claim, *outcome) for claim, outcome in claims)


def fastest(rows: list[Primitive], operation: str) -> list[Primitive]:
    """Each algorithm on its fastest back end, fastest first."""
    best: dict[str, Primitive] = {}
    for row in sorted((row for row in rows if row.operation == operation), key=_time):
        best.setdefault(row.algorithm, row)
    return list(best.values())


def _ranking(
    data: Measurements,
    among: list[Primitive],
    steps: list[str],
    winners: tuple[str, ...],
    slowest: bool,
) -> Outcome:
    held, said = [], []
    for device in data.devices:
        rows = [row for row in among if row.device == device]
        for step in steps:
            order = fastest(rows, step)[:: -1 if slowest else 1]
            claimed = [row for row in order if {row.family, row.algorithm} & set(winners)]
            rivals = [row for row in order if row not in claimed]
            if claimed and rivals:
                held.append(order[0] in claimed)
                both = f"{_say(claimed[0])} against {_say(rivals[0])}"
                said.append(f"{_on(data, device)}{step}: {both}")
    return (_verdict(all(held)), "; ".join(said)) if held else _NOTHING


def _times(
    data: Measurements,
    hardware: Hardware,
    names: tuple[str, ...],
    published_ms: dict[str, tuple[float, float]],
) -> Outcome:
    """`names` are the study's algorithm, then its substitutes. Any back end may match."""
    alike = [machine.device for machine in data.all(Machine) if hardware(machine)]
    held, said = [], []
    for device in alike or data.devices:
        rows = data.good(Primitive, device)
        name = next((name for name in names if any(r.algorithm == name for r in rows)), None)
        for step, (low, high) in published_ms.items():
            ours = sorted(
                (r for r in rows if (r.algorithm, r.operation) == (name, step)), key=_time
            )
            near = [r for r in ours if low / TIME_FACTOR <= _time(r) / 1000 <= high * TIME_FACTOR]
            if ours:
                held.append(bool(near))
                shown = (alike and near) or ours
                said.append(f"{_on(data, device)}{step}: {_say(shown[0])}")
    if not alike:
        return NOT_MEASURED if hardware is _larger else NEEDS_PI, "; ".join(said)
    return (_verdict(all(held)), "; ".join(said)) if held else _NOTHING


def _zero_against_pi3(data: Measurements) -> Outcome:
    found = [[m for m in data.all(Machine) if _board(name)(m)] for name in ("Pi Zero 2", "Pi 3")]
    if not all(found):
        return NEEDS_PI, ""
    zero, three = (
        {(r.algorithm, r.backend, r.operation): _time(r) for r in data.good(Primitive, m[0].device)}
        for m in found
    )
    if not (ratios := [zero[key] / three[key] for key in zero.keys() & three.keys()]):
        return _NOTHING
    ratio = median(ratios)
    return _verdict(1.1 <= ratio <= 1.3), f"{ratio - 1:+.0%}, the median of {len(ratios)} times"


def _tls(data: Measurements, published: int, instead: str = "") -> Outcome:
    """OpenSSL has no Falcon, so its one public key and two signatures are put in by arithmetic."""
    suites = {(row.group, row.signature): row for row in data.good(Handshake)}
    if not (row := suites.get(("MLKEM768", "ML-DSA-65"))):
        return _NOTHING
    total, how = (row.client_bytes or 0) + (row.server_bytes or 0), "with ML-KEM-768 and ML-DSA-65"
    if instead:
        sent = {
            r.algorithm: (r.public_bytes or 0) + 2 * (r.output_bytes or 0)
            for r in data.good(Primitive)
        }
        if not {instead, "ML-DSA-65"} <= sent.keys():
            return _NOTHING
        total, how = total + sent[instead] - sent["ML-DSA-65"], f"computed from {instead}'s sizes"
    return _verdict(abs(total / published - 1) <= BYTES_MARGIN), f"{total:,} bytes, {how}"


def _growth(data: Measurements) -> Outcome:
    for small, large in _compared(data, (ECIES, 500_000_000), (ECIES, 16 * 10**9)):
        ratio = (large.encrypt_us or 0) / (small.encrypt_us or 1)
        times = f"{duration(large.encrypt_us)}, {duration(small.encrypt_us)}"
        return _verdict(_near(ratio, 487 / 14)), f"{ratio:.0f} times ({times})"
    return _NOTHING


def _gap(data: Measurements) -> Outcome:
    for ecies, kem in _compared(data, (ECIES, 500_000_000), ("ML-KEM-768", 500_000_000)):
        ratio = (kem.encrypt_us or 0) / (ecies.encrypt_us or 1)
        return _verdict(_near(ratio, 42_339 / 14)), (
            f"{ratio:.2f} times with one ML-KEM-768 encapsulation ({duration(kem.encrypt_us)}); "
            f"one for each block would take {duration(kem.each_block_extrapolated_us)}"
        )
    return _NOTHING


def _compared(
    data: Measurements, one: tuple[str, int], other: tuple[str, int]
) -> Iterator[tuple[Payload, Payload]]:
    rows = {(r.device, r.cipher, r.kem, r.size_bytes): r for r in data.good(Payload)}
    for key, row in rows.items():
        if key[2:] == one and (twin := rows.get((*key[:2], *other))):
            yield row, twin


def _board(*names: str) -> Hardware:
    return lambda machine: any(f"Raspberry {name} " in machine.board + " " for name in names)


def _a53(machine: Machine) -> bool:
    return machine.cpu == "Cortex-A53"


def _larger(machine: Machine) -> bool:
    return "Raspberry" not in machine.board


def _near(ours: float, theirs: float) -> bool:
    return 1 / TIME_FACTOR <= ours / theirs <= TIME_FACTOR


def _verdict(holds: bool) -> str:
    return CONFIRMED if holds else CONTRADICTED


def _time(row: Primitive) -> float:
    return row.median_us or 0


def _say(row: Primitive) -> str:
    return f"{row.algorithm} {duration(row.median_us)} ({row.backend})"


def _on(data: Measurements, device: str) -> str:
    return f"{device}, " if len(data.devices) > 1 else ""
