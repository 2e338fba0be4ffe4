"""Testing each kind of published claim. A verdict and its summary come from the same figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from ..machine import Machine
from ..studies.folder import Measurements
from ..studies.payload import ECIES
from ..studies.rows import Count, Handshake, Payload, Primitive, Step
from ..units import duration, ratio
from .figures import Figure, cheapest, figure

CONFIRMED, TIE, CONTRADICTED = "confirmed", "a tie", "contradicted"
NEEDS_PI, NOT_MEASURED = "not testable without a Pi", "not measured"
TIME_FACTOR = 2
ORDER_FACTOR = 10
"""For a ratio between two algorithms, which turns on the libraries and the processor."""
BYTES_MARGIN = 0.1

Hardware = Callable[[Machine], bool]


class Outcome(NamedTuple):
    verdict: str = NOT_MEASURED
    ours: str = ""
    """The figure that decided it, in a few words."""
    details: tuple[str, ...] = ()
    by_count: str = ""
    """The verdict on a ranking when instructions on ARM take the place of time."""


class Ranking(NamedTuple):
    """Names are of families or of algorithms."""

    winners: tuple[str, ...]
    rivals: tuple[str, ...]
    steps: tuple[str, ...]
    slowest: bool = False

    def test(self, data: Measurements) -> Outcome:
        timed, counted = data.good(Primitive), data.good(Count)
        portable, fastest = self._on(_portable(timed)), self._on(timed)
        by_count = self._on(_portable(counted))
        live = self._on(data.good(Step))
        bases = {"Portable code": portable, "Fastest back ends": fastest, "In messages": live}
        bases["Counts"] = by_count
        details = [f"{basis}: {o.verdict}. {o.details[0]}" for basis, o in bases.items() if o.ours]
        verdict, ours, *_ = next((o for o in (portable, fastest) if o.ours), live)
        return Outcome(verdict, ours, tuple(details), by_count.verdict if by_count.ours else "")

    def _on(self, rows: Sequence[Primitive | Count]) -> Outcome:
        """The claim must hold on every device and at every step, so its worst case decides."""
        devices = list(dict.fromkeys(row.device for row in rows))
        contests = [
            contest
            for device in devices
            for step in self.steps
            for contest in self._contests([row for row in rows if row.device == device], step)
        ]
        if not contests:
            return Outcome()
        order = CONTRADICTED, TIE, CONFIRMED

        def closeness(contest: tuple[str, Figure, Figure]) -> tuple[int, float]:
            lead = contest[2].value / contest[1].value
            return order.index(contest[0]), 1 / lead if self.slowest else lead

        verdict, winner, rival = min(contests, key=closeness)
        step, lead = rival.row.operation, rival.value / winner.value
        gap = f"takes {ratio(lead)} as long" if lead >= 1 else f"is {ratio(1 / lead)} as fast"
        where = f" on {rival.row.device}" if devices[1:] or isinstance(rival.row, Count) else ""
        ours = f"{step}: {rival.row.algorithm} {gap}"
        return Outcome(verdict, ours, (f"The deciding case is {step}{where}: {winner}, {rival}.",))

    def _contests(
        self, rows: Sequence[Primitive | Count], step: str
    ) -> Iterator[tuple[str, Figure, Figure]]:
        """The best of the claimed winners against each rival."""
        figures = cheapest(rows, step)[:: -1 if self.slowest else 1]
        claimed = [one for one in figures if _among(one, self.winners)]
        for rival in figures if claimed else ():
            if _among(rival, self.rivals) and rival not in claimed:
                less, more = (rival, claimed[0]) if self.slowest else (claimed[0], rival)
                verdict = CONFIRMED if less.below(more) else TIE
                yield CONTRADICTED if more.below(less) else verdict, claimed[0], rival


def times(
    data: Measurements,
    hardware: Hardware,
    names: Sequence[str],
    published_ms: Mapping[str, tuple[float, float]],
) -> Outcome:
    """`names` are the study's algorithm, then its substitutes. The nearest back end is taken."""
    alike = [machine.device for machine in data.all(Machine) if hardware(machine)]
    if not alike:
        return _counts(data, names, [*published_ms]) if hardware is not not_a_pi else Outcome()
    nearest: list[tuple[float, Figure]] = []
    for device in alike:
        rows = _first_named(data.good(Primitive, device), names)
        for step, (low, high) in published_ms.items():
            ours = [figure(row) for row in rows if row.operation == step]
            off = [(max(low * 1000 / f.value, f.value / 1000 / high), f) for f in ours]
            nearest += sorted(off, key=lambda pair: pair[0])[:1]
    if not nearest:
        return Outcome()
    factor, furthest = max(nearest, key=lambda pair: pair[0])
    summary = f"{furthest.row.operation}: {furthest.amount} ({furthest.basis})"
    details = tuple(f"{f.row.device}, {f.row.operation}: {f}." for _, f in nearest)
    return Outcome(_verdict(factor <= TIME_FACTOR), summary, details)


def zero_against_pi3(data: Measurements) -> Outcome:
    found = [[m for m in data.all(Machine) if board(name)(m)] for name in ("Pi Zero 2", "Pi 3")]
    if not all(found):
        return Outcome(NEEDS_PI)
    zero, three = (
        {(*r.job, r.operation): figure(r).value for r in data.good(Primitive, machines[0].device)}
        for machines in found
    )
    if not (ratios := [zero[key] / three[key] for key in zero.keys() & three.keys()]):
        return Outcome()
    middle = median(ratios)
    ours = f"{middle - 1:+.0%}, the median of {len(ratios)} times"
    return Outcome(_verdict(1.1 <= middle <= 1.3), ours)


def handshake(data: Measurements, published: int, instead: str = "") -> Outcome:
    """OpenSSL has no Falcon, so its one public key and two signatures are put in by arithmetic."""
    suites = {(row.group, row.signature): row for row in data.good(Handshake)}
    if not (row := suites.get(("MLKEM768", "ML-DSA-65"))):
        return Outcome()
    total, how = (row.client_bytes or 0) + (row.server_bytes or 0), ""
    if instead:
        sent = {
            r.algorithm: (r.public_bytes or 0) + 2 * (r.output_bytes or 0)
            for r in data.good(Primitive)
        }
        if not {instead, "ML-DSA-65"} <= sent.keys():
            return Outcome()
        total, how = total + sent[instead] - sent["ML-DSA-65"], ", computed from its sizes"
    return Outcome(_verdict(abs(total / published - 1) <= BYTES_MARGIN), f"{total:,} bytes{how}")


def growth(data: Measurements, published: float) -> Outcome:
    for small, large in _payloads(data, (ECIES, 500_000_000), (ECIES, 16 * 10**9)):
        ours = (large.encrypt_us or 0) / (small.encrypt_us or 1)
        details = f"16 GB takes {_encrypting(large)}, and 0.5 GB {_encrypting(small)}."
        return Outcome(_verdict(_near(ours, published, TIME_FACTOR)), ratio(ours), (details,))
    return Outcome()


def each_block(data: Measurements, published: float) -> Outcome:
    """Judged by the study's own method, which is a KEM for every block."""
    for ecies, kem in _payloads(data, (ECIES, 500_000_000), ("ML-KEM-768", 500_000_000)):
        theirs, once = (
            (time or 0) / (ecies.encrypt_us or 1)
            for time in (kem.each_block_extrapolated_us, kem.encrypt_us)
        )
        ours = f"{ratio(theirs)}, extrapolated; {ratio(once)} with one encapsulation"
        details = (
            f"ECIES takes {_encrypting(ecies)}. ML-KEM-768 takes {_encrypting(kem)} with one "
            f"encapsulation, and would take {duration(kem.each_block_extrapolated_us)} with one "
            "for each block."
        )
        return Outcome(_verdict(_near(theirs, published, ORDER_FACTOR)), ours, (details,))
    return Outcome()


def board(*names: str) -> Hardware:
    return lambda machine: any(f"Raspberry {name} " in machine.board + " " for name in names)


def has_cortex_a53(machine: Machine) -> bool:
    return machine.cpu == "Cortex-A53"


def not_a_pi(machine: Machine) -> bool:
    return "Raspberry" not in machine.board


def _counts(data: Measurements, names: Sequence[str], steps: Sequence[str]) -> Outcome:
    """No count can settle a time, so these stand only in the details."""
    rows = _first_named(_portable(data.good(Count)), names)
    found = [figure(row) for row in rows if row.operation in steps]
    return Outcome(NEEDS_PI, "", tuple(f"{f.row.device}, {f.row.operation}: {f}." for f in found))


def _portable(rows: Sequence[Primitive | Count]) -> list[Primitive | Count]:
    """PQClean's portable C. Rainbow's only code is that too."""
    return [row for row in rows if row.backend == "pqclean" or row.family == "Rainbow"]


def _first_named(
    rows: Sequence[Primitive | Count], names: Sequence[str]
) -> list[Primitive | Count]:
    return next(filter(None, ([row for row in rows if row.algorithm == n] for n in names)), [])


def _among(one: Figure, names: Sequence[str]) -> bool:
    return one.row.family in names or one.row.algorithm in names


def _payloads(
    data: Measurements, one: tuple[str, int], other: tuple[str, int]
) -> Iterator[tuple[Payload, Payload]]:
    rows = {(r.device, r.cipher, r.kem, r.size_bytes): r for r in data.good(Payload)}
    for key, row in rows.items():
        if key[2:] == one and (twin := rows.get((*key[:2], *other))):
            yield row, twin


def _encrypting(row: Payload) -> str:
    basis = filter(None, (row.kem_backend, f"{row.runs} run{'s' * (row.runs != 1)}"))
    return f"{duration(row.encrypt_us)} ({', '.join(basis)})"


def _near(ours: float, theirs: float, factor: float) -> bool:
    return 1 / factor <= ours / theirs <= factor


def _verdict(holds: bool) -> str:
    return CONFIRMED if holds else CONTRADICTED
