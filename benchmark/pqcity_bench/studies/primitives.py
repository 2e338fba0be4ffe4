"""Key generation and both operations, for every algorithm and back end."""

from collections.abc import Sequence

from pqcity_core.errors import PqcityError
from pqcity_crypto import ALGORITHMS, Algorithm, algorithm
from pqcity_crypto.backends import BACKENDS

from . import timing
from .isolate import isolated
from .rows import Primitive
from .run import Run
from .timing import Budget

PATIENCE = 600
"""Seconds past its budget after which a job counts as hung. A Pi takes minutes over some keys."""


def select(names: Sequence[str], kind: str | None = None) -> list[Algorithm]:
    """The algorithms and families named, with or without commas; all if none is."""
    among = [row for row in ALGORITHMS if kind in (None, row.kind)]
    chosen: list[Algorithm] = []
    for name in filter(None, map(str.strip, ",".join(names).split(","))):
        family = [row for row in among if row.family.casefold() == name.casefold()]
        chosen += family or [algorithm(name)]
        if chosen[-1] not in among:
            raise PqcityError(f"{chosen[-1].name} is not a {kind}: see `pqcity algorithms`")
    return list(dict.fromkeys(chosen or among))


def absent(row: Algorithm, backend: str = "") -> str:
    """Why the algorithm, or that back end of it, cannot be measured here; "" if it can."""
    if backend and backend not in row.available:
        return f"not installed: {BACKENDS[backend].remedy}"
    return "" if row.available else f"not installed: {row.remedy or row.reason}"


def measure(run: Run, algorithms: Sequence[Algorithm], budget: Budget) -> list[Primitive]:
    jobs = [
        Primitive(
            algorithm=row.name,
            backend=backend,
            kind=row.kind,
            family=row.family,
            level=row.level,
            status=row.status,
            problem=absent(row, backend),
        )
        for row in algorithms
        for backend in row.backends or ("",)
    ]
    limit = budget.seconds + PATIENCE
    return run.measure(jobs, lambda job: isolated(timing.measure, job, budget, limit=limit))
