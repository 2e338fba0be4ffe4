"""Instructions for each operation on a Raspberry Pi's builds, counted under qemu.

`make instructions` prepares the builds and runs this. A count is not a time: it knows nothing of
caches, of branch prediction, or of how long each instruction takes.

The 64-bit builds run on qemu's Cortex-A53, and the 32-bit ones on its Cortex-A7, since it has no
32-bit A53. AES and SHA instructions are hidden, as no Pi before the 5 has them. The kernel is not
counted. The plugin needs qemu 7.2.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import distributions, version
from pathlib import Path
from statistics import fmean

from msgspec import structs

from pqcity_crypto import Algorithm
from pqcity_crypto.backends import COMPILED

from ..machine import cores
from ..stats import interval
from . import folder, primitives, timing
from .clocks import MOST_ROUNDS, instruction_clock
from .isolate import Worker
from .rows import Count

# qemu has no 32-bit Cortex-A53. The A7 runs the same ARMv7 code, so it gives the same counts.
BUILDS = {
    "arm64": ("Cortex-A53, 64-bit", "qemu-aarch64"),
    "armhf": ("Cortex-A7, 32-bit", "qemu-arm"),
}
_LIBRARIES = {
    **dict.fromkeys(COMPILED, "pqcity"),
    "cryptography": "cryptography",
    "pycryptodome": "pycryptodome",
    "pqclean": "pqcrypto",
}
_BUDGET = 2_000_000_000  # instructions for each operation
_LEAST_ROUNDS = 3  # the work of making a key is often random
_MOST_RUNS = 1000
_TIMEOUT_SECONDS = 7200


def measure(build: Path, arch: str, algorithms: Sequence[Algorithm]) -> list[Count]:
    """`build` holds the plugin `count.so`, and what `make native-ARCH` leaves."""
    versions = {
        found.name: f"{found.name} {found.version}"
        for found in distributions(path=[f"{build}/{arch}/site"])
    } | {"pqcity": f"pqcity {version('pqcity')}"}
    jobs = [
        Count(
            device=BUILDS[arch][0],
            algorithm=row.name,
            backend=backend,
            family=row.family,
            library=versions[_LIBRARIES[backend]],
        )
        for row in algorithms
        for backend in row.backends
        if _LIBRARIES.get(backend) in versions
    ]

    def count(job: Count) -> list[Count]:
        print(job.device, job.title, file=sys.stderr)
        with closing(emulator(build, arch)) as worker:
            return _count(worker, job)

    with ThreadPoolExecutor(cores()) as pool:
        return [row for rows in pool.map(count, jobs) for row in rows]


def emulator(build: Path, arch: str) -> Worker:
    settings = f"QEMU={BUILDS[arch][1]}", f"QEMU_PLUGIN={build}/count.so"
    return Worker(["env", *settings, f"{build}/{arch}/python"])


def _count(worker: Worker, job: Count) -> list[Count]:
    """Each round has a new key, where keys are cheap enough, and new messages."""
    named = job.algorithm, job.backend
    material, costs, _ = worker.call(
        timing.estimate, *named, instruction_clock, limit=_TIMEOUT_SECONDS
    )
    plans: list[dict[str, timing.Calls]] = [{} for _ in range(MOST_ROUNDS)]
    for operation, cost in costs.items():
        runs = min(_MOST_RUNS, int(_BUDGET / cost))
        rounds = min(MOST_ROUNDS, max(_LEAST_ROUNDS, runs))
        for plan in plans[:rounds]:
            plan[operation] = timing.Calls.of(max(1, runs // rounds), cost)
    counted: dict[str, list[list[int]]] = {operation: [] for operation in costs}
    for plan in filter(None, plans):
        turn = *named, material, plan, instruction_clock
        material, timings = worker.call(timing.take_turn, *turn, limit=_TIMEOUT_SECONDS)
        for operation, timed in timings.items():
            counted[operation].append(timed.costs)
    return [_row(job, *of_operation) for of_operation in counted.items()]


def _row(job: Count, operation: str, rounds: list[list[int]]) -> Count:
    means = [fmean(counts) for counts in rounds]
    low, high = (bound and round(bound) for bound in interval(means))
    return structs.replace(
        job,
        operation=operation,
        runs=sum(map(len, rounds)),
        rounds=len(rounds),
        instructions=round(fmean(means)),
        ci_low=low,
        ci_high=high,
    )


def main(build: Path, out: Path, names: Sequence[str]) -> None:
    """With `names`, only those algorithms are counted again."""
    folder.check(out)
    algorithms, data = primitives.select(names), folder.Measurements()
    for arch in BUILDS:
        data.add_counts(measure(build, arch, algorithms))
    data.add_counts(folder.read(out, Count) if names else ())
    places = {row.name: place for place, row in enumerate(primitives.select(()))}
    rows = sorted(data.all(Count), key=lambda row: (row.device, places.get(row.algorithm, -1)))
    folder.write(out, Count, rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]), sys.argv[3:])
