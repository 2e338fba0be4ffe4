"""A report's second page: the evidence for each verdict, the machines, the tables and the plots."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

from ..machine import Machine
from ..studies import leakage, payload
from ..studies.folder import FILES, Measurements
from ..studies.rows import Count, Handshake, Leak, Pair, Payload, Primitive, Row, Scaling
from ..units import count
from . import figures, verdicts
from .findings import findings
from .inversions import inversions
from .tables import escape, gaps, markdown, table

FILE = "details.md"
_SECTIONS: dict[type[Row], tuple[str, str]] = {
    Leak: (
        "Side channels",
        f"Welch's t-test, made twice; both values must pass {leakage.THRESHOLD}. Of the controls, "
        "the loop must be flagged and `hmac.compare_digest` should not be. " + leakage.LIMITS,
    ),
    Pair: (
        "Pairs, from node to server",
        "Medians for 100 observations, not scaled by the reference operation, and too few to rank "
        "close algorithms. Bytes are the sealed frame's; packets are computed for MTU 1500 / 512 / "
        "256. The CSV file has all eight steps, and every pair in every setting.",
    ),
    Payload: (
        "Large payloads",
        f"One encapsulation, then a streamed cipher. With {payload.ECIES} this is ECIES. Each size "
        "is timed in one stretch, so close times are a tie.",
    ),
    Handshake: ("TLS 1.3 handshakes", "Over loopback; the server sends one certificate."),
    Scaling: ("Scaling with cores", "Threads gain only where a back end releases Python's lock."),
}
_RULES = f"""\
- A time is a mean. Two times tie where their 95% intervals across rounds overlap; two counts also \
tie within {figures.COUNT_MARGIN - 1:.0%}.
- A ranking must hold on every device and at every step. It is judged on PQClean's portable code, \
as in the Stuttgart study, or without that on the fastest back ends.
- A time is tested only on the study's kind of hardware, where some back end must come within a \
factor of {verdicts.TIME_FACTOR} of it; so must a growth with size. A ratio between \
two algorithms turns on libraries and processor, and must be of the same order: within a factor of \
{verdicts.ORDER_FACTOR}. Bytes must agree within {verdicts.BYTES_MARGIN:.0%}.
- ML-KEM, ML-DSA and SLH-DSA count with Kyber, Dilithium and SPHINCS+, from which they were \
standardised, and stand in for them where those are not installed, and in TLS.
- The Stuttgart study's Fukuoka payload is not available. Ours is 100 generated observations \
shaped like Toronto's bike-share feed.
- Many of Algar-Fernandez et al.'s times include starting a process. Ours never do.
- ECIES is {payload.ECIES} with HKDF and the cipher shown. A block is {payload.BLOCK_BYTES} bytes, \
which is what one encapsulation conveys."""
_COUNTED = ("X-Wing", "ML-KEM-768", "ML-DSA-65", "Falcon-512", "AES-256-GCM", "ChaCha20-Poly1305")


def page(data: Measurements, titles: Mapping[str, str], others: Sequence[str]) -> Iterator[str]:
    """`titles` are the plots', by file name. `others` are more files to link to."""
    files = [*(name for kind, name in FILES.items() if data.all(kind)), *others]
    links = ", ".join(f"[{escape(name)}]({quote(name)})" for name in files)
    yield f"# Benchmark details\n\n[The summary](README.md) rests on these files: {links}."
    yield "## Devices\n\n" + _devices(data)
    yield "## The evidence for each verdict\n\n" + _RULES
    for study, claim, outcome in findings(data):
        evidence = _bullets(outcome.details or [*filter(None, [outcome.ours])])
        yield f"**{claim}** ({study.partition(' (')[0]}): {outcome.verdict}.\n\n{evidence}".strip()
    yield from _inversions(data)
    yield from _counts(data.good(Count))
    for kind, (title, note) in _SECTIONS.items():
        if rows := _brief(data.good(Pair)) if kind is Pair else data.good(kind):
            yield f"## {title}\n\n{note}\n\n{markdown(table(rows))}"
    kinds: list[type[Row]] = [Primitive, *_SECTIONS]
    missing = [
        f"{device}, {kind.FILE}: {line}"
        for device in data.devices
        for kind in kinds
        for line in gaps([row for row in data.all(kind) if row.device == device])
    ]
    if missing:
        yield "## Not measured\n\n" + _bullets(missing)
    if titles:
        yield "## Plots"
        yield from (f"![{escape(title)}](plots/{name})" for name, title in titles.items())


def _devices(data: Measurements) -> str:
    def column(machine: Machine) -> dict[str, str]:
        metered = any(row.energy_uj for row in data.good(Primitive, machine.device))
        return {
            "": machine.device,
            "Date": machine.date,
            "Hardware": " ".join([machine.board, machine.cpu, "(virtual)" * machine.virtual]),
            "Cores": str(machine.cores),
            "Features": machine.features,
            "Governor": machine.governor or "not readable",
            "Throttling": machine.throttling or "not readable",
            "Energy": "measured" if metered else "no counter",
            "Load at the start": str(machine.load),
            "System": machine.system,
            "Versions": machine.versions,
        }

    columns = [column(machine) for machine in data.all(Machine)]
    return markdown([[name, *(one[name] for one in columns)] for name in columns[0]])


def _inversions(data: Measurements) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for larger, smaller, cause in inversions(data):
        where = f"{larger.row.device}, " * (len(data.devices) > 1)
        case = f"{where}{larger.row.operation}: {larger}, {smaller}"
        by_cause.setdefault(cause, []).append(case)
    if by_cause:
        yield "## Where a larger set is faster than a smaller one"
        yield from (f"{cause}\n\n{_bullets(cases)}" for cause, cases in by_cause.items())


def _counts(rows: list[Count]) -> Iterator[str]:
    if not rows:
        return
    devices = list(dict.fromkeys(row.device for row in rows))
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in (row for row in rows if row.algorithm in _COUNTED):
        cell = f"{count(row.instructions or 0)} ({row.runs:,} runs)"
        cells.setdefault((row.algorithm, row.backend, row.operation), {})[row.device] = cell
    lines = [[*key, *(of.get(device, "") for device in devices)] for key, of in cells.items()]
    yield "## Instructions on a Raspberry Pi's builds"
    yield (
        "Counts under qemu, not times: they leave out caches, branch prediction and the kernel. "
        "As on a Pi before the 5, there are no AES or SHA instructions. The CSV file has the "
        "other algorithms."
    )
    yield markdown([["Algorithm", "Back end", "Operation", *devices], *lines])


def _brief(pairs: list[Pair]) -> list[Pair]:
    """Each device's first pair in every setting, and its other pairs in the first setting."""
    first = {pair.device: pair.job for pair in reversed(pairs)}
    return [
        p for p in pairs if p.job[:2] == first[p.device][:2] or p.job[2:] == first[p.device][2:]
    ]


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)
