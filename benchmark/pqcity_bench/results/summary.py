"""A report's first page: which pair to use, then one line for each published finding."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby, pairwise

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE

from ..studies.folder import Measurements
from ..studies.leak_subjects import COMPARISONS, CONTROL
from ..studies.rows import Leak, Primitive
from ..units import duration
from . import details
from .findings import findings
from .recommend import Choice, Needs, best, costs
from .tables import escape, markdown
from .verdicts import NEEDS_PI

PICTURE = "cost-of-a-message.png"
_AIMS = {
    "Fastest, level 1": Needs(level=1),
    "Fastest, level 3": Needs(level=3),
    "Fastest, level 5": Needs(level=5),
    "Fewest bytes in 10 ms, with non-standards": Needs(level=1, max_ms=10, candidates=True),
}


def page(data: Measurements, titles: Mapping[str, str]) -> Iterator[str]:
    yield "# Benchmark results"
    yield from _answer(data)
    if PICTURE in titles:
        yield f"![{escape(titles[PICTURE])}](plots/{PICTURE})"
    yield from _other_aims(data)
    yield from _findings(data)
    yield from _side_channels(data.good(Leak))
    yield (
        f"[The details]({details.FILE}) have the evidence, tables and plots for "
        f"{escape(', '.join(data.devices))}."
    )


def _answer(data: Measurements) -> Iterator[str]:
    defaults = {device: pair for device in data.devices if (pair := _default(data, device))}
    if not defaults:
        return
    yield (
        f"**Use the default pair, {DEFAULT_KEM} with {DEFAULT_SIGNATURE}**, unless you need one of "
        f"those below. It is at NIST's level 3, and {DEFAULT_KEM} holds if either ML-KEM-768 or "
        "X25519 does. With a default install, a signed message costs:"
    )
    yield "\n".join(
        f"- on {escape(device)}: {duration(pair.node_us)} at the node, "
        f"{duration(pair.server_us)} at the server and {pair.bytes:,} bytes ({_basis(pair)})"
        for device, pair in defaults.items()
    )


def _default(data: Measurements, device: str) -> Choice | None:
    found = {cost.algorithm.name: cost for cost in costs(data, device, device, Needs())}
    with suppress(KeyError):
        return Choice(found[DEFAULT_KEM], found[DEFAULT_SIGNATURE])
    return None


def _other_aims(data: Measurements) -> Iterator[str]:
    lines = [["Aim", "Pair", "Node", "Server", "Bytes", "Measured on"]]
    for device in data.devices:
        for aim, needs in _AIMS.items():
            with suppress(PqcityError):
                pair, *ties = best(data, device, device, needs)
                where = f", on {device}" * (len(data.devices) > 1)
                names = pair.name + (
                    f"; ties with {', '.join(t.name for t in ties)}" if ties else ""
                )
                times = duration(pair.node_us), duration(pair.server_us)
                lines.append([aim + where, names, *times, f"{pair.bytes:,}", _basis(pair)])
    if lines[1:]:
        yield markdown(lines)
        advice = "`pqcity bench recommend` answers for other needs."
        yield " ".join([*dict.fromkeys(_slowed_by_back_end(data)), advice])


def _slowed_by_back_end(data: Measurements) -> Iterator[str]:
    """Explains a smaller set that loses to the next larger one, which runs on other code."""
    for device in data.devices:
        for small, large in pairwise(costs(data, device, device, Needs())):
            alike = small.algorithm.family == large.algorithm.family
            slow, fast = small.node.row.backend, large.node.row.backend
            if alike and slow != fast and large.node.below(small.node):
                yield (
                    f"{small.algorithm.name} is slower than {large.algorithm.name} because a "
                    f"default install runs it on `{slow}`, not `{fast}`."
                )


def _basis(pair: Choice) -> str:
    rows = [figure.row for cost in pair for figure in (cost.node, cost.server)]
    backends = " and ".join(dict.fromkeys(row.backend for row in rows))
    return f"{backends}, {min(row.runs for row in rows):,}+ runs"


def _findings(data: Measurements) -> Iterator[str]:
    yield "## Published findings"
    yield (
        "Rankings are judged by time, on PQClean's portable code where that was measured, and "
        "again by its instruction counts on an emulated Cortex-A53. Counts are not times."
        if data.good(Primitive)
        else "Rankings are judged by time, in the messages of `pairs`, among what was installed."
    )
    lines = [["Published", "Verdict", "Ours", "By ARM counts"]]
    found = list(findings(data))
    judged = [one for one in found if one.outcome.verdict != NEEDS_PI]
    for study, claims in groupby(judged, lambda finding: finding.study):
        lines.append([study])
        lines += [[claim, o.verdict, o.ours, o.by_count] for _, claim, o in claims]
    yield markdown(lines)
    if waiting := len(found) - len(judged):
        yield (
            f"Another {waiting} findings are times on a Pi. To test them, run `pqcity bench pi` on "
            "the study's model, and merge its folder."
        )
    if any(not row.rounds for row in data.good(Primitive)):
        yield "Some times were not taken in rounds. They tie unless one is twice the other."


def _side_channels(rows: list[Leak]) -> Iterator[str]:
    tested = [row for row in rows if not row.subject.startswith("control")]
    if not tested:
        return
    kems = {row.job for row in tested if row.subject not in COMPARISONS}
    own = {row.job for row in tested} - kems
    flagged = dict.fromkeys(f"{r.subject} ({r.backend}; {r.classes})" for r in tested if r.flagged)
    caught = {row.device for row in rows if row.subject == CONTROL and row.flagged}
    control = "flagged" if caught >= {row.device for row in tested} else "**missed**"
    yield "## Side channels"
    yield (
        f"Of {len(kems)} decapsulations and {len(own)} of pqcity's own comparisons of secrets, "
        f"the t-test flagged {escape(', '.join(flagged)) or 'none'}. It {control} the function "
        "that leaks on purpose. Passing does not prove constant time."
    )
