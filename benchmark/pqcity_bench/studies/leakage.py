"""Whether an operation's time depends on its input: Welch's t-test, in the manner of dudect.

Two classes of input are timed in random order. A test is made twice, and is flagged if both t
values pass `THRESHOLD` with one sign. A flag shows a difference, not that it reveals a secret.
"""

import gc
import random
from collections.abc import Sequence
from statistics import median
from time import monotonic, perf_counter_ns

from msgspec import structs

from pqcity_crypto import Algorithm

from ..stats import percentile, welch
from . import leak_subjects
from .isolate import Failed, isolated
from .leak_subjects import COMPARISONS, CONTROL, Experiment
from .primitives import TIMEOUT_SECONDS, why_unavailable
from .rows import Leak
from .run import Run

THRESHOLD = 4.5
LIMITS = (
    "Passing does not prove constant time. The test cannot see a difference below the size shown, "
    "one that needs chosen ciphertexts or another key (as KyberSlash does), one on another "
    "processor or compiler, or a leak through anything but time."
)
USUAL = (
    "X-Wing",
    "ML-KEM-768",
    "HQC-128",
    "HQC-1",
    "Classic-McEliece-348864",
    "BIKE-L1",
    "FrodoKEM-640-AES",
    "sntrup761",
    "NTRU-HPS-2048-509",
    "Kyber768-R3",
)
_BLOCK = 32  # timings between which the host's speed is taken as steady
_LEAST_BLOCKS, _MOST_BLOCKS = 4, 10_000
_CROPS = (50, 75, 90, 99)  # percentiles, above which the times are mostly interruptions


def measure(run: Run, kems: Sequence[Algorithm], seconds: float) -> list[Leak]:
    """`seconds` is for each t-test. The controls and pqcity's comparisons are always included."""
    jobs = [Leak(subject=subject, backend="python") for subject in COMPARISONS] + [
        Leak(subject=row.name, backend=backend, problem=why_unavailable(row, backend))
        for row in kems
        for backend in row.backends
    ]
    limit = 6 * seconds + TIMEOUT_SECONDS
    return run.measure(jobs, lambda job: isolated(examine, job, seconds, limit=limit))


def examine(job: Leak, seconds: float) -> list[Leak]:
    rows = []
    for experiment in leak_subjects.experiments(job.subject, job.backend):
        samples = [_sample(experiment, seconds) for _ in range(2)]
        rows.append(judge(structs.replace(job, classes=experiment.classes), *samples))
    if job.subject == CONTROL and not rows[0].flagged:
        raise Failed("this leak was missed, so the machine is too noisy: raise --seconds")
    return rows


def judge(row: Leak, *samples: Sequence[tuple[bool, float]]) -> Leak:
    """Each of two samples lists times, marked True for the first class.

    The first sample picks the crop that shows most, and the second must confirm it.
    """
    tests = {crop: [_compare(sample, crop) for sample in samples] for crop in _CROPS}
    pair = max(tests.values(), key=lambda pair: abs(pair[0][0] / pair[0][1]))
    first, second = (difference / error for difference, error in pair)
    return structs.replace(
        row,
        runs=sum(map(len, samples)),
        flagged=min(first, second) > THRESHOLD or max(first, second) < -THRESHOLD,
        first_t=first,
        second_t=second,
        difference_ns=(pair[0][0] + pair[1][0]) / 2,
        detectable_ns=THRESHOLD * max(error for _, error in pair),
    )


def _compare(sample: Sequence[tuple[bool, float]], crop: int) -> tuple[float, float]:
    """Long times are capped and not dropped, so that a class which is always slower stays."""
    cap = percentile([time for _, time in sample], crop)
    times = [[min(time, cap) for mark, time in sample if mark is side] for side in (True, False)]
    difference, error = welch(*times)
    return difference, error or 1  # a coarse clock can make them all equal


def _sample(experiment: Experiment, seconds: float) -> list[tuple[bool, float]]:
    """Times are taken from their block's median, which cancels drift."""
    sample: list[tuple[bool, float]] = []
    end, marks = monotonic() + seconds, [True, False] * (_BLOCK // 2)
    for block in range(_MOST_BLOCKS):
        if block >= _LEAST_BLOCKS and monotonic() > end:
            break
        made = {True: [experiment.first() for _ in marks[::2]]}
        made[False] = [experiment.second() for _ in marks[::2]]
        random.shuffle(marks)
        # Copies, in the order of use: otherwise the cache would tell a fixed input from the rest.
        times = _time(experiment, [bytes(memoryview(made[mark].pop())) for mark in marks])
        middle = median(times)
        sample += zip(marks, (time - middle for time in times), strict=True)
    return sample


def _time(experiment: Experiment, inputs: list[bytes]) -> list[int]:
    operation, times = experiment.operation, []
    gc.disable()
    try:
        for given in inputs:
            start = perf_counter_ns()
            operation(given)
            times.append(perf_counter_ns() - start)
    finally:
        gc.enable()
    return times
