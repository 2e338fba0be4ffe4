"""Each algorithm's part in the Stuttgart experiment, which is what that study's findings rank."""

from collections import defaultdict
from time import perf_counter_ns

import pqcity_crypto as crypto

from ..stats import summarise
from .clocks import Budget
from .probe import Trip
from .rows import STEPS, Step

_ON_THE_NODE = {"kem": "encapsulate", "signature": "sign"}
_ON_THE_SERVER = {"kem": "decapsulate", "signature": "verify"}


class AlgorithmTimes:
    """Of one algorithm, from the messages of one pair. Its keys are made in the same rounds."""

    def __init__(self, name: str, backend: str, budget: Budget, *, has_server: bool) -> None:
        """`has_server` says whether the server is this machine, so that its steps count too."""
        self._row, self._backend = crypto.algorithm(name), backend
        kind = self._row.kind
        self._generate = (crypto.kem if kind == "kem" else crypto.signature)(name, backend).generate
        self._steps = [_ON_THE_NODE[kind], *[_ON_THE_SERVER[kind]] * has_server]
        self._rounds = defaultdict[str, defaultdict[int, list[int]]](lambda: defaultdict(list))
        self._keygen_ns_left = budget.seconds * 1e9

    def add(self, number: int, trips: list[Trip]) -> None:
        for step in self._steps:
            self._rounds[step][number] += [trip.steps[STEPS.index(step)] for trip in trips]
        if self._keygen_ns_left >= 0:
            began = perf_counter_ns()
            self._generate()
            self._rounds["keygen"][number].append(ns := perf_counter_ns() - began)
            self._keygen_ns_left -= ns

    def rows(self) -> list[Step]:
        row = self._row
        return [
            Step(
                algorithm=row.name,
                backend=self._backend,
                kind=row.kind,
                family=row.family,
                level=row.level,
                status=row.status,
                operation=operation,
                **summarise(list(rounds.values())),
            )
            for operation, rounds in self._rounds.items()
        ]
