"""Each measure of the pipeline, beside its baselines from the same run."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pqcity_broker import mosquitto
from pqcity_core.errors import PqcityError
from pqcity_crypto import compiled

from ..machine import peak_kb
from ..stats import percentile
from ..testbed import serving
from . import baseline, disk, ingest, node, plaintext, prototype, telegraf
from .node import Job

HEADING = ["Measure", "pqcity", "Beside", "Result"]
Line = list[str]


class Plan(NamedTuple):
    scale: float  # multiplies every count
    runs: int  # a rate is the median of this many, in turns with its baselines
    telegraf: Path | None

    def count(self, full: int) -> int:
        return max(baseline.NODES, round(full * self.scale))


def measure(plan: Plan, parts: list[str]) -> Iterator[Line]:
    if not mosquitto.find():
        raise PqcityError(f"This benchmark needs Mosquitto. {mosquitto.HOW_TO_INSTALL}")
    for name in parts or PARTS:
        yield from PARTS[name](plan)


def _end_to_end(plan: Plan) -> Iterator[Line]:
    for size, ours, theirs in ((100, 2000, 300), (1, 5000, 400)):
        rates = []
        for _ in range(plan.runs):
            with serving() as server:
                job = Job(plan.count(ours) * size, size)
                rate = job.readings / node.measure(server.enrol("node"), job).seconds
            with TemporaryDirectory(prefix="pqcity-bench-") as folder:
                rates.append((rate, prototype.rate(Path(folder), plan.count(theirs) * size, size)))
        rate, prototypes = map(median, zip(*rates, strict=True))
        cells = f"{rate:,.0f}/s", f"prototype {prototypes:,.0f}/s", f"{rate / prototypes:.2f} times"
        yield [f"Node to database, {size} a message", *cells]


def _ingest(plan: Plan) -> Iterator[Line]:
    for title, messages, size in (
        ("Ingest, 100 a message", plan.count(2000), 100),
        ("Ingest, 1 a frame on a channel", plan.count(30_000), 1),
    ):
        ours: Callable[..., float] = partial(ingest.pqcity, messages, size, channel=size == 1)
        rivals: dict[str, Callable[[], float]] = {}
        if plan.telegraf:
            start = partial(telegraf.consumer, plan.telegraf)
            rivals["Telegraf"] = partial(baseline.measure, start, messages, size)
        rivals["plaintext"] = partial(baseline.measure, plaintext.consumer, messages, size)
        if not compiled.absence():
            rivals["no compiled core"] = partial(ours, compiled=False)
        turns = [[run() for run in (ours, *rivals.values())] for _ in range(plan.runs)]
        own, *others = map(median, zip(*turns, strict=True))
        for name, other in zip(rivals, others, strict=True):
            yield [title, f"{own:,.0f}/s", f"{name} {other:,.0f}/s", f"{own / other:.2f} times"]


def _disk(plan: Plan) -> Iterator[Line]:
    readings, singles = plan.count(100_000), plan.count(40_000)
    for title, size in (
        (f"Disk for each of {readings:,} in pages", partial(disk.bytes_a_reading, readings)),
        ("The same, none alike", partial(disk.bytes_a_reading, readings, alike=False)),
        (
            f"Disk for each of {singles:,} in a batch of its own",
            partial(disk.bytes_a_reading, singles, one_a_batch=True),
        ),
    ):
        yield [title, f"{size():,.0f} B", "", ""]


def _latency(plan: Plan) -> Iterator[Line]:
    with serving() as server:
        times = node.measure(server.enrol("node"), Job(plan.count(2000))).latencies
    p50, p99 = (1000 * percentile(sorted(times), percent) for percent in (50, 99))
    yield ["Capture to receipt, unbatched", f"median {p50:.1f} ms", "", f"p99 {p99:.1f} ms"]


def _growth(plan: Plan) -> Iterator[Line]:
    """The first run fills the caches, and the next ones are the baseline."""
    readings, stored, runs = plan.count(1000) * 100, 0, plan.runs

    def deliver(readings: int) -> tuple[float, float]:
        nonlocal stored
        result = node.measure(folder, Job(readings, 100, stored))
        stored += readings
        return 1e6 * result.seconds / readings, (result.peak_kb + peak_kb(server.pid)) / 1024

    def usual() -> tuple[float, ...]:
        return tuple(map(median, zip(*(deliver(readings) for _ in range(runs)), strict=True)))

    with serving() as server:
        folder = server.enrol("node")
        deliver(readings)
        small, base = stored + readings * (runs // 2), usual()
        tenfold = deliver(10 * readings)
        deliver(max(100, 10 * small - stored))
        large = usual()
    for title, figures in (
        (f"{10 * readings:,} readings, against {readings:,}", tenfold),
        (f"a store of {10 * small:,}, against {small:,}", large),
    ):
        for what, unit, ours, theirs in zip(
            ("Time a reading", "Peak memory, node and server"),
            ("µs", "MB"),
            figures,
            base,
            strict=True,
        ):
            cells = f"{ours:.1f} {unit}", f"{theirs:.1f} {unit}", f"{ours / theirs - 1:+.0%}"
            yield [f"{what}: {title}", *cells]


PARTS: dict[str, Callable[[Plan], Iterator[Line]]] = {
    "node": _end_to_end,
    "ingest": _ingest,
    "disk": _disk,
    "latency": _latency,
    "growth": _growth,
}
