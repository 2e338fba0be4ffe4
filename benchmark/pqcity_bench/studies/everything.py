"""Every benchmark in turn, with budgets in proportion to one figure."""

from collections.abc import Sequence
from pathlib import Path

from pqcity_core.protocol.keys import DEFAULT_CIPHER

from . import pairs, payload, primitives, scaling, tls
from .run import Run
from .timing import Budget


def measure(
    run: Run, node: Path | None, names: Sequence[str], seconds: float, largest: int, openssl: str
) -> None:
    """`pairs` goes first: it alone needs another machine, and a mistake there should show early."""
    chosen = primitives.select(names)
    sweep = pairs.beside_default(chosen) if names else pairs.select((), ())
    pairs.measure(run, node, sweep, Budget(seconds / 4))
    primitives.measure(run, chosen, Budget(seconds))
    scaling.measure(run, primitives.select(names or scaling.USUAL), 2 * seconds)
    patience = max(60, 40 * seconds)
    payload.measure(run, primitives.select(payload.USUAL), DEFAULT_CIPHER, largest, patience)
    tls.measure(run, openssl, Budget(seconds))
