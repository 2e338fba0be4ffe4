"""The Stuttgart experiment: one payload from a node to a server, under many pairs.

The round trip runs from the start of sealing until the receipt is checked. `steps.csv` has each
algorithm's own times from those messages, by which `report` judges the study's rankings if
`primitives` was not run.
"""

import logging
import random
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from msgspec import structs

from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE
from pqcity_crypto import ALGORITHMS, Algorithm, algorithm

from ..stats import percentile
from ..testbed import enrolled_node
from . import primitives
from .clocks import Budget
from .probe import Probe, Trip
from .rows import STEPS, Pair
from .run import Declined, Run
from .steps import AlgorithmTimes

_TCP_IP_BYTES = 40
_SETTINGS = tuple(product(("mqtt", "http"), (True, False)))


def select(kems: Sequence[str], signatures: Sequence[str]) -> list[tuple[Algorithm, Algorithm]]:
    """Every pair of those named. With none named, each of `_usual` beside the default."""
    kem, signature = algorithm(DEFAULT_KEM), algorithm(DEFAULT_SIGNATURE)
    if not (kems or signatures):
        return beside_default(_usual())
    return list(
        product(
            primitives.select(kems, "kem") if kems else [kem],
            primitives.select(signatures, "signature") if signatures else [signature],
        )
    )


def beside_default(algorithms: Sequence[Algorithm]) -> list[tuple[Algorithm, Algorithm]]:
    """The steps are timed apart, so every combination would add nothing but hours."""
    kem, signature = algorithm(DEFAULT_KEM), algorithm(DEFAULT_SIGNATURE)
    kems = [(row, signature) for row in algorithms if row.kind == "kem"]
    signatures = [(kem, row) for row in algorithms if row.kind == "signature"]
    return list(dict.fromkeys([(kem, signature), *kems, *signatures]))


def _usual() -> list[Algorithm]:
    """The first set of each family at each level."""
    first = {(row.kind, row.family, row.level): row for row in reversed(ALGORITHMS)}
    return sorted(first.values(), key=ALGORITHMS.index)


def measure(
    run: Run,
    node: Path | None,
    pairs: Sequence[tuple[Algorithm, Algorithm]],
    budget: Budget,
    transport: str | None = None,
    compression: bool | None = None,
) -> list[Pair]:
    """Without the folder of an enrolled `node`, a node and a server are set up on loopback."""
    with ExitStack() as stack:
        # The node's log would break up the progress bar, and what goes wrong is in the rows.
        logging.disable(logging.ERROR)
        stack.callback(logging.disable, logging.NOTSET)
        folder = node or stack.enter_context(enrolled_node())
        probe = stack.enter_context(closing(Probe(folder, run.device)))
        jobs = [
            Pair(
                kem=kem.name,
                signature=signature.name,
                transport=over,
                compression=compressed,
                server=probe.server,
                problem=primitives.why_unavailable(kem)
                or primitives.why_unavailable(signature)
                or probe.lacks(over),
            )
            for kem, signature in pairs
            for over, compressed in _SETTINGS
            if transport in (None, over) and compression in (None, compressed)
        ]
        times: dict[str, AlgorithmTimes] = {}
        rows = run.interleave(jobs, lambda job: _Setting(probe, job, budget, times), budget.rounds)
        run.save([row for each in times.values() for row in each.rows()])
        return rows


def packets(size: int, mtu: int) -> int:
    """Full TCP segments over IPv4, for the frame alone."""
    return -(-size // (mtu - _TCP_IP_BYTES))


class _Setting:
    """One pair, over one transport, compressed or not."""

    def __init__(
        self, probe: Probe, job: Pair, budget: Budget, times: dict[str, AlgorithmTimes]
    ) -> None:
        """It adds to `times` the algorithms that no earlier setting has."""
        if refusal := probe.sync(job.kem, job.signature, job.transport):
            raise Declined(refusal)
        self._job, self._trips = job, list[Trip]()
        self._send = partial(probe.send, job.kem, job.signature, job.transport, job.compression)
        warm_up = self._send()
        rounds, self._calls = budget.plan(warm_up.ns)
        self._rounds = random.sample(range(budget.rounds), rounds)
        backends = {job.kem: warm_up.kem_backend, job.signature: warm_up.signature_backend}
        self._times = {
            name: AlgorithmTimes(name, backend, budget, has_server=job.server == "loopback")
            for name, backend in backends.items()
            if name not in times
        }
        times |= self._times

    def take_turn(self, number: int) -> None:
        if number in self._rounds:
            self._trips += (trips := [self._send() for _ in range(self._calls)])
            for each in self._times.values():
                each.add(number, trips)

    def rows(self) -> list[Pair]:
        return [_row(structs.replace(self._job, rounds=len(self._rounds)), self._trips)]


def _row(job: Pair, trips: list[Trip]) -> Pair:
    steps = {
        f"{step}_us": median(times) / 1000
        for step, times in zip(
            STEPS, zip(*(trip.steps for trip in trips), strict=True), strict=True
        )
    }
    round_trips = [trip.ns / 1000 for trip in trips]
    size = round(median(trip.frame_bytes for trip in trips))
    return structs.replace(
        job,
        kem_backend=trips[0].kem_backend,
        signature_backend=trips[0].signature_backend,
        runs=len(trips),
        round_trip_us=median(round_trips),
        round_trip_p95_us=percentile(round_trips, 95) if trips[1:] else None,
        frame_bytes=size,
        receipt_bytes=round(median(trip.receipt_bytes for trip in trips)),
        **{f"packets_{mtu}": packets(size, mtu) for mtu in (1500, 512, 256)},
        **steps,
    )
