"""How the rate of both operations together grows with workers, as threads and as processes."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from statistics import median

from msgspec import structs

from pqcity_crypto import Algorithm, KeyPair

from ..machine import cores
from .clocks import LEAST_ROUNDS
from .isolate import Failed, isolated
from .primitives import TIMEOUT_SECONDS
from .rows import Scaling
from .run import Run
from .timing import operations, scheme

USUAL = ("X-Wing", "ML-KEM-768", "ML-DSA-65", "Falcon-512")
_MOST_WORKERS = 16
_LEAD = 0.05  # seconds for every worker to be ready, so that all run at once


def measure(run: Run, algorithms: Sequence[Algorithm], seconds: float) -> list[Scaling]:
    """On the back end that pqcity would choose. `seconds` is for each algorithm."""
    jobs = [
        Scaling(algorithm=row.name, backend=row.available[0])
        for row in algorithms
        if row.available and row.kind != "cipher"
    ]
    return run.measure(
        jobs, lambda job: isolated(sweep, job, seconds, limit=seconds + TIMEOUT_SECONDS)
    )


def sweep(job: Scaling, seconds: float) -> list[Scaling]:
    # A fork would share the pipes to a back end that is a program of its own.
    context = get_context("spawn")
    keys = scheme(job.algorithm, job.backend).generate()
    most = min(cores(), _MOST_WORKERS)
    counts = sorted({min(2**power, most) for power in range(5)})
    with ThreadPoolExecutor(most) as threads, ProcessPoolExecutor(most, context) as processes:
        pools = {"threads": threads, "processes": processes}
        for pool in pools.values():
            _rate(pool, most, job, keys, 0, lead=0.3)  # starts the workers and loads the library
        turns = {(using, count): list[float]() for using in pools for count in counts}
        each = seconds / len(turns) / LEAST_ROUNDS
        for _ in range(LEAST_ROUNDS):
            for using, count in random.sample([*turns], len(turns)):
                turns[using, count].append(_rate(pools[using], count, job, keys, each))
    rates = {setting: median(values) for setting, values in turns.items()}
    return [
        structs.replace(job, workers=n, using=using, per_second=r, speedup=r / rates[using, 1])
        for (using, n), r in rates.items()
    ]


def _rate(
    pool: Executor, workers: int, job: Scaling, keys: KeyPair, seconds: float, lead: float = _LEAD
) -> float:
    start = time.monotonic() + lead
    futures = [pool.submit(_work, job, keys, start, seconds) for _ in range(workers)]
    done, ends = zip(*(future.result() for future in futures), strict=True)
    return float(sum(done) / (max(ends) - start))


def _work(job: Scaling, keys: KeyPair, start: float, seconds: float) -> tuple[int, float]:
    both, done = operations(scheme(job.algorithm, job.backend), keys), 0
    both.prepare_first()  # these two load the keys; the calls that they give are not made
    both.prepare_second(b"", (b"", b""))
    time.sleep(max(0, start - time.monotonic()))
    while not done or time.monotonic() < start + seconds:
        first, given = both.prepare_first()
        second, expected = both.prepare_second(given, first())
        if second() != expected:
            raise Failed("a wrong answer with several workers")
        done += 1
    return done, time.monotonic()
