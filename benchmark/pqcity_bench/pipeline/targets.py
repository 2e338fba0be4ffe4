"""Each measure of the pipeline, its baseline from the same run, and its target."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from pqcity_broker import mosquitto
from pqcity_core.errors import PqcityError
from pqcity_crypto.backends import installed

from ..stats import percentile
from ..testbed import serving
from . import disk, ingest, node, prototype, wire
from .node import DEFAULT_INSTALL, Job
from .prototype import KEM, SIGNATURE

HEADING = ["Measure", "pqcity", "Baseline", "Result", "Target", "Met"]
INSTALLS = "default install", "`native` wheel"
Line = list[str]
Count = Callable[[int], int]


def measure(scale: float, runs: int) -> Iterator[Line]:
    """`scale` multiplies every count. Rates are medians of `runs`, taking turns with baselines."""
    if not mosquitto.find():
        raise PqcityError(f"This benchmark needs Mosquitto. {mosquitto.HOW_TO_INSTALL}")

    def count(full: int) -> int:
        return max(ingest.NODES, round(full * scale))

    with TemporaryDirectory(prefix="pqcity-bench-") as temporary:
        yield from _end_to_end(Path(temporary), count, runs)
        yield from _ingest(Path(temporary), count, runs)
    yield from _disk(count)
    yield from _bytes(count)
    yield _latency(count)
    yield from _growth(count, runs)


def _end_to_end(folder: Path, count: Count, runs: int) -> Iterator[Line]:
    for size, ours, theirs, target in ((100, 2000, 300, 4), (1, 5000, 400, 6)):
        rates = []
        for _ in range(runs):
            with serving(DEFAULT_INSTALL) as bed:
                job = Job(KEM, SIGNATURE, count(ours) * size, size)
                rate = job.readings / node.measure(bed.enrol("node"), job).seconds
            rates.append((rate, prototype.rate(folder, count(theirs) * size, size)))
        title = f"Node to database, {size} a message, default install"
        yield _ratio(title, rates, "prototype", target)


def _ingest(folder: Path, count: Count, runs: int) -> Iterator[Line]:
    installs = INSTALLS if installed("native") else INSTALLS[:1]
    for title, messages, size in (
        ("Ingest, 100 a message", count(2000), 100),
        ("Ingest, 1 a frame on a channel", count(15_000), 1),
    ):
        rates = defaultdict[str, list[tuple[float, float]]](list)
        for _ in range(runs):
            plaintext = ingest.plaintext(folder, messages, size)
            for install in installs:
                tuned = install != INSTALLS[0]
                ours = ingest.pqcity(messages, size, channel=size == 1, native=tuned)
                rates[install].append((ours, plaintext))
        for install in installs:
            yield _ratio(f"{title}, {install}", rates[install], "plaintext", 1)


def _disk(count: Count) -> Iterator[Line]:
    readings = count(100_000)
    for title, alike, most in (
        (f"Disk for each of {readings:,}", True, 200),
        ("The same, none alike", False, 604),
    ):
        ours = disk.bytes_a_reading(readings, alike=alike)
        yield [title, f"{ours:,.0f} B", "", "", f"≤ {most} B", _met(ours <= most)]


def _bytes(count: Count) -> Iterator[Line]:
    singles = count(2000)
    with serving() as bed:
        whole, each = wire.message_bytes(bed, 100), wire.channel_bytes(bed, singles)
    for title, ours, plain, target in (
        ("Bytes for 100 observations as a message", whole, wire.plain_page(100), 7000),
        (f"Bytes for each of {singles:,} on a channel", each, wire.plain_singles(singles), 80),
    ):
        baseline = f"plaintext {plain.raw:,}; compressed {plain.compressed:,.0f}"
        share = f"{ours / plain.raw:.0%} of plaintext"
        yield [title, f"{ours:,.0f}", baseline, share, f"≤ {target:,}", _met(ours <= target)]


def _latency(count: Count) -> Line:
    with serving(DEFAULT_INSTALL) as bed:
        times = node.measure(bed.enrol("node"), Job(KEM, SIGNATURE, count(2000))).latencies
    p50, p99 = (1000 * percentile(sorted(times), percent) for percent in (50, 99))
    title = "Capture to receipt, unbatched"
    return [title, f"median {p50:.1f} ms", "", f"p99 {p99:.1f} ms", "≤ 20 ms", _met(p99 <= 20)]


def _growth(count: Count, runs: int) -> Iterator[Line]:
    """The first run fills the caches, and the next ones are the baseline."""
    readings, stored = count(1000) * 100, 0

    def deliver(readings: int) -> tuple[float, float]:
        nonlocal stored
        result = node.measure(folder, Job(KEM, SIGNATURE, readings, 100, stored))
        stored += readings
        return 1e6 * result.seconds / readings, (result.peak_kb + node.peak_kb(bed.pid)) / 1024

    def usual() -> tuple[float, ...]:
        return tuple(map(median, zip(*(deliver(readings) for _ in range(runs)), strict=True)))

    with serving(DEFAULT_INSTALL) as bed:
        folder = bed.enrol("node")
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
            yield [f"{what}: {title}", *cells, "≤ +20%", _met(ours <= 1.2 * theirs)]


def _ratio(title: str, rates: list[tuple[float, float]], baseline: str, target: float) -> Line:
    ours, theirs = map(median, zip(*rates, strict=True))
    cells = f"{ours:,.0f}/s", f"{baseline} {theirs:,.0f}/s", f"{ours / theirs:.2f} times"
    return [title, *cells, f"≥ {target}", _met(ours >= target * theirs)]


def _met(met: bool) -> str:
    return "yes" if met else "no"
