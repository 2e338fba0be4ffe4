"""Sets of benchmarks, with budgets in proportion to one figure."""

from collections.abc import Sequence
from pathlib import Path

from pqcity_core.protocol.keys import DEFAULT_CIPHER

from . import leakage, pairs, payload, primitives, scaling, tls
from .clocks import Budget
from .run import Run

FOR_A_PI = (
    "X-Wing",
    "ML-KEM",
    "HQC-1",
    "HQC-3",
    "HQC-128",
    "HQC-192",
    "Classic-McEliece-348864",
    "Classic-McEliece-8192128",
    "ML-DSA",
    "Falcon",
    "SLH-DSA-SHA2-128f",
    "SPHINCS+-SHA2-128f",
    "AES",
    "ChaCha20",
)
"""Enough for a recommendation, and for the published findings that a default install can test."""


def measure(
    run: Run, node: Path | None, names: Sequence[str], seconds: float, largest: int, openssl: str
) -> None:
    """`pairs` goes first: it alone needs another machine, and a mistake there should show early."""
    chosen = primitives.select(names)
    sweep = pairs.beside_default(chosen) if names else pairs.select((), ())
    pairs.measure(run, node, sweep, Budget(seconds / 8))
    primitives.measure(run, chosen, Budget(seconds))
    scaling.measure(run, primitives.select(names or scaling.USUAL), 2 * seconds)
    longest = max(60, 40 * seconds)
    payload.measure(run, primitives.select(payload.USUAL), DEFAULT_CIPHER, largest, longest)
    tls.measure(run, openssl, Budget(seconds))
    kems = [row for row in primitives.select(names or leakage.USUAL) if row.kind == "kem"]
    leakage.measure(run, kems, seconds)
