"""Key generation and both operations, for every algorithm and back end, in shuffled rounds.

Each round is a new process. A fixed reference operation is timed before and after each turn, and
the turn's times are scaled to the speed at which the reference takes `reference_us`, its median.
Time for which another process had the core is left out. Each turn uses a new key, where keys are
cheap enough, and every signature covers a new message.

Times include the call from Python, but neither loading the key nor a warm-up. HAWK and SNOVA keep
one Java process throughout, and their times include a pipe. If a back end crashes or answers
wrongly, the run goes on, and exits non-zero at the end.
"""

import random
from collections.abc import Sequence
from contextlib import closing
from statistics import fmean, median

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_crypto import ALGORITHMS, Algorithm, algorithm
from pqcity_crypto.backends import BACKENDS

from ..stats import summarise
from . import timing
from .clocks import Budget, cpu_clock, java_clock
from .isolate import Worker, isolated
from .rows import Primitive
from .run import Run

JAVA = "bouncycastle"
TIMEOUT_SECONDS = 600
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


def why_unavailable(row: Algorithm, backend: str = "") -> str:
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
            problem=why_unavailable(row, backend),
        )
        for row in algorithms
        for backend in row.backends or ("",)
    ]
    scale = _Scale(run.kept(jobs))
    rows: list[Primitive] = []
    # Where a process's memory happens to lie moves its times, so each round has a new process.
    # Java keeps its own throughout, or its code would never be compiled.
    with closing(Worker()) as worker, closing(Worker()) as java:

        def start(job: Primitive) -> _Implementation:
            return _Implementation(job, budget, java if job.backend == JAVA else worker, scale)

        for kind in timing.OPERATIONS:
            alike = [job for job in jobs if job.kind == kind]
            rows += run.interleave(alike, start, budget.rounds, after_round=worker.close)
    return rows


class _Scale:
    """The speed at which all of a device's times are stated, as the reference operation's time."""

    def __init__(self, earlier: Sequence[Primitive]) -> None:
        self.seen: list[float] = []
        self._fixed = next((row.reference_us * 1000 for row in earlier if row.reference_us), 0.0)

    def reference_ns(self) -> float:
        """That of the folder's earlier rows, or else the median so far, which then stays."""
        self._fixed = self._fixed or median(self.seen)
        return self._fixed


class _Implementation:
    def __init__(self, job: Primitive, budget: Budget, worker: Worker, scale: _Scale) -> None:
        self._job, self._worker, self._scale = job, worker, scale
        self._limit = budget.seconds + TIMEOUT_SECONDS
        self._clock = java_clock if job.backend == JAVA else cpu_clock
        self._material, costs, self._columns = isolated(
            timing.estimate, job.algorithm, job.backend, self._clock, limit=self._limit
        )
        self._plans: list[dict[str, timing.Calls]] = [{} for _ in range(budget.rounds)]
        self._timings: dict[str, list[timing.Timings]] = {operation: [] for operation in costs}
        for operation, cost in costs.items():
            rounds, calls = budget.plan(cost * len(costs))  # the operations share the seconds
            for plan in random.sample(self._plans, rounds):
                plan[operation] = timing.Calls.of(calls, cost)

    def take_turn(self, number: int) -> None:
        if plan := self._plans[number]:
            turn = self._job.algorithm, self._job.backend, self._material, plan, self._clock
            self._material, done = self._worker.call(timing.take_turn, *turn, limit=self._limit)
            for operation, timed in done.items():
                self._timings[operation].append(timed)
                self._scale.seen.append(timed.reference_ns)

    def rows(self) -> list[Primitive]:
        return [self._row(*measured) for measured in self._timings.items()]

    def _row(self, operation: str, timings: list[timing.Timings]) -> Primitive:
        usual = self._scale.reference_ns()
        scaled = [[cost * usual / one.reference_ns for cost in one.costs] for one in timings]
        energies = [one.energy_uj for one in timings if one.energy_uj]
        return structs.replace(
            self._job,
            operation=operation,
            reference_us=usual / 1000,
            unscaled_mean_us=fmean(cost for one in timings for cost in one.costs) / 1000,
            energy_uj=fmean(energies) if energies else None,
            **summarise(scaled),
            **self._columns,
        )
