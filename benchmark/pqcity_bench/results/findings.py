"""What five studies found, each beside our measurement. Every verdict is worked out from the rows.

A ranking is tested on every device. A time is tested only on the study's own kind of hardware.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..studies.folder import Measurements
from ..studies.timing import OPERATIONS
from . import verdicts
from .verdicts import Hardware, Outcome, Ranking, board, has_cortex_a53, not_a_pi

_KEMS = ("Kyber", "ML-KEM", "HQC", "Classic-McEliece")
_SIGNATURES = ("Dilithium", "ML-DSA", "Falcon", "SPHINCS+", "SLH-DSA", "Rainbow")
_KYBER, _DILITHIUM = ("Kyber768-R3", "ML-KEM-768"), ("Dilithium3-R3", "ML-DSA-65")
_KEM_STEPS = OPERATIONS["kem"]


class Finding(NamedTuple):
    study: str
    claim: str
    outcome: Outcome


def findings(data: Measurements) -> Iterator[Finding]:
    def fastest(winners: tuple[str, ...], rivals: tuple[str, ...], *steps: str) -> Outcome:
        return Ranking(winners, rivals, steps).test(data)

    def times(hardware: Hardware, names: tuple[str, ...], **ms: float) -> Outcome:
        return verdicts.times(data, hardware, names, {step: (t, t) for step, t in ms.items()})

    def kem(hardware: Hardware, names: tuple[str, ...], *ms: float) -> tuple[str, Outcome]:
        claim = f"{names[0]}: {' / '.join(map(str, ms))} ms to make keys, encapsulate, decapsulate"
        return claim, times(hardware, names, **dict(zip(_KEM_STEPS, ms, strict=True)))

    def signature(on: Hardware, names: tuple[str, ...], *ms: float) -> tuple[str, Outcome]:
        claim = f"{names[0]}: {ms[0]} / {ms[1]} ms to sign, verify"
        return claim, times(on, names, sign=ms[0], verify=ms[1])

    pi3, pi4, falcon = board("Pi 3", "Pi Zero 2"), board("Pi 4"), ("Falcon-1024",)
    small, large = ("Classic-McEliece-348864",), ("Classic-McEliece-8192128",)
    studies = {
        "Seedorf et al. 2025 (Pi 3B, Zero 2 W)": [
            (
                "Kyber is the fastest KEM at every step",
                fastest(("Kyber", "ML-KEM"), _KEMS, *_KEM_STEPS),
            ),
            (
                "HQC encapsulates slowest",
                Ranking(("HQC",), _KEMS, ("encapsulate",), slowest=True).test(data),
            ),
            ("Dilithium signs fastest", fastest(("Dilithium", "ML-DSA"), _SIGNATURES, "sign")),
            ("Falcon-512 verifies fastest", fastest(("Falcon-512",), _SIGNATURES, "verify")),
            ("Falcon makes keys fastest", fastest(("Falcon",), _SIGNATURES, "keygen")),
            (
                "McEliece takes 100 to 250 ms to decapsulate",
                verdicts.times(data, pi3, small, {"decapsulate": (100, 250)}),
            ),
            (
                "McEliece takes over 17 s to make its largest key",
                verdicts.times(data, pi3, large, {"keygen": (17_000, math.inf)}),
            ),
            ("Rainbow V signs in 234 ms", times(pi3, ("Rainbow-V-Classic",), sign=234)),
            ("The Zero 2 W is about 20% slower than the Pi 3B", verdicts.zero_against_pi3(data)),
        ],
        "Fitzgibbon and Ottaviani 2024 (Pi 4)": [
            ("Kyber-768 beats HQC-192 at every step", fastest(_KYBER, ("HQC-192",), *_KEM_STEPS)),
            ("Dilithium3 signs faster than Falcon-1024", fastest(_DILITHIUM, falcon, "sign")),
            ("Falcon-1024 verifies faster than Dilithium3", fastest(falcon, _DILITHIUM, "verify")),
            kem(pi4, _KYBER, 0.11, 0.11, 0.08),
            kem(pi4, ("HQC-192",), 24, 48, 73),
            kem(pi4, ("BIKE-L3",), 200, 10, 162),
            signature(pi4, _DILITHIUM, 0.9, 0.31),
            signature(pi4, falcon, 1.59, 0.21),
            (
                "TLS 1.3 with Kyber-768 and Dilithium3 takes 11,694 bytes",
                verdicts.handshake(data, 11_694),
            ),
            ("With Falcon-1024 it takes 7,480 bytes", verdicts.handshake(data, 7_480, *falcon)),
        ],
        "Abbasi et al. 2025 (Cortex-A53)": [
            kem(has_cortex_a53, _KYBER, 1.18, 0.9, 1.12),
            signature(has_cortex_a53, _DILITHIUM, 1.55, 1.03),
        ],
        "Algar-Fernandez et al. 2026 (laptops)": [
            ("Kyber itself takes about 50 ms", times(not_a_pi, _KYBER, encapsulate=50)),
        ],
        "The Quantum Apocalypse 2024": [
            (
                "ECIES takes 35 times as long for 16 GB as for 0.5 GB",
                verdicts.growth(data, 487 / 14),
            ),
            (
                "Kyber on every block takes of the order of 3,000 times as long as ECIES",
                verdicts.each_block(data, 42_339 / 14),
            ),
        ],
    }
    for study, claims in studies.items():
        yield from (Finding(study, *claim) for claim in claims)
