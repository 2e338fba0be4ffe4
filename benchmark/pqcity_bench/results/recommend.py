"""The best KEM and signature for a node, going by times on the back ends that would be deployed.

The lab's back ends are never quoted, nor a candidate that has an advisory. A pair's bytes are the
KEM ciphertext and the signature, plus a share of both public keys, as if they were sent once a day.
"""

from itertools import product
from math import inf
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_crypto import ALGORITHMS, Algorithm, advisories
from pqcity_crypto.backends import COMPILED, DEFAULT_INSTALL
from pqcity_crypto.flaws import flawed_last

from ..studies.folder import Measurements
from ..studies.rows import Primitive
from ..studies.timing import OPERATIONS
from ..units import duration, size
from .figures import Figure, figure

_DAY = 86_400


class Needs(NamedTuple):
    level: int = 3
    max_bytes: int | None = None
    max_ms: float | None = None
    per_minute: float = 1
    candidates: bool = False
    """Whether what is not yet a standard will do. Legacy and broken schemes never do."""
    native: bool = True
    """Whether node and server have the compiled core. They never have the lab."""

    @property
    def rate(self) -> float:
        """Messages a second."""
        return self.per_minute / 60


class Cost(NamedTuple):
    """Of one algorithm, for each message."""

    algorithm: Algorithm
    node: Figure
    server: Figure
    bytes: float


class Choice(NamedTuple):
    kem: Cost
    signature: Cost

    @property
    def node_us(self) -> float:
        return sum(cost.node.value for cost in self)

    @property
    def server_us(self) -> float:
        return sum(cost.server.value for cost in self)

    @property
    def bytes(self) -> int:
        return round(sum(cost.bytes for cost in self))

    @property
    def name(self) -> str:
        return " + ".join(cost.algorithm.name for cost in self)

    def faster_than(self, other: "Choice") -> bool:
        """An algorithm that both pairs have is left out, with its uncertainty."""
        ours = sum(cost.node.high + cost.server.high for cost in self if cost not in other)
        return ours < sum(cost.node.low + cost.server.low for cost in other if cost not in self)


def best(data: Measurements, node: str, server: str, needs: Needs) -> list[Choice]:
    """The pair with fewest bytes under a time budget alone; otherwise the fastest that fits.

    Gives every pair that ties for that place, those with fewest bytes first.
    """
    statuses = ("standard", "candidate")[: 1 + needs.candidates]
    suitable = [
        cost
        for cost in costs(data, node, server, needs)
        if cost.algorithm.level >= needs.level and cost.algorithm.status in statuses
        if not any(advisories(f.row.algorithm, f.row.backend) for f in (cost.node, cost.server))
    ]
    kinds = ([c for c in suitable if c.algorithm.kind == kind] for kind in ("kem", "signature"))
    pairs = [Choice(*pair) for pair in product(*kinds)]
    if not pairs:
        raise PqcityError(
            f"no suitable KEM and signature of level {needs.level} or more were measured: "
            "run `pqcity bench primitives`"
        )
    wider = "" if needs.candidates else "add --candidates, "
    most_us = min(1e6 / needs.rate, (needs.max_ms or inf) * 1000)
    quick = [p for p in pairs if p.node_us <= most_us and p.server_us * needs.rate <= 1e6]
    if not quick:
        fastest = min(pairs, key=lambda pair: pair.node_us)
        raise PqcityError(
            f"no pair is fast enough; the fastest takes {duration(fastest.node_us)} on the node "
            f"and {duration(fastest.server_us)} on the server: allow more time, lower the rate, "
            'or use mode = "channel"'
        )
    fitting = [pair for pair in quick if pair.bytes <= (needs.max_bytes or inf)]
    if not fitting:
        raise PqcityError(
            f"no pair that is fast enough adds only {needs.max_bytes:,} bytes; the least is "
            f'{min(pair.bytes for pair in quick):,}: allow more, {wider}or use mode = "channel"'
        )
    if needs.max_ms and not needs.max_bytes:
        fewest = min(pair.bytes for pair in fitting)
        fitting = [pair for pair in fitting if pair.bytes == fewest]
    tied = [pair for pair in fitting if not any(other.faster_than(pair) for other in fitting)]
    return sorted(tied, key=lambda pair: pair.bytes)


def recommend(data: Measurements, node: str | None, server: str | None, needs: Needs) -> str:
    """Lines for `node.toml`."""
    node = _device(data, node, "--device")
    pair, *ties = best(data, node, _device(data, server or node, "--server-device"), needs)
    lines = [
        f"# Each message: {duration(pair.node_us)} on {node!r}, {duration(pair.server_us)} on the "
        f"server, {pair.bytes:,} bytes",
        f"# ({size(pair.bytes * needs.rate * _DAY)} a day) besides its header and readings.",
    ]
    lines += [f"# A tie in time: {tie.name}, {tie.bytes:,} bytes." for tie in ties]
    for row, *figures, _ in pair:
        if row.status != "standard":
            lines.append(f"# {row.name} is a {row.status}. {row.reason}")
        times = (f"{f.row.operation} {f.amount} ({f.basis})" for f in figures)
        lines.append(f'{row.kind} = "{row.name}"  # {", ".join(times)}')
    return "\n".join(lines)


def costs(data: Measurements, node: str, server: str, needs: Needs) -> list[Cost]:
    """Of each KEM and signature that both devices could deploy, and have measured."""
    rows = {(r.device, r.algorithm, r.backend, r.operation): r for r in data.good(Primitive)}
    installed = set(DEFAULT_INSTALL).difference(() if needs.native else COMPILED)
    failed = {(r.device, *r.job) for r in data.all(Primitive) if r.problem.startswith("failed")}

    def deployed(device: str, one: Algorithm, operation: str) -> Primitive | None:
        """On the back end that pqcity would choose there, which need not be the fastest."""
        for backend in flawed_last(one.name, filter(installed.__contains__, one.backends)):
            row = rows.get((device, one.name, backend, operation))
            if row or (device, one.name, backend) in failed:
                return row
        return None

    found = []
    for one in (one for one in ALGORITHMS if one.kind != "cipher"):
        _, first, second = OPERATIONS[one.kind]
        here, there = deployed(node, one, first), deployed(server, one, second)
        if here and there:
            # The daily sync may carry the public key, which for McEliece outweighs all else.
            sent = (here.output_bytes or 0) + one.public_bytes / (needs.rate * _DAY)
            found.append(Cost(one, figure(here), figure(there), sent))
    return found


def _device(data: Measurements, name: str | None, option: str) -> str:
    if name is None and len(data.devices) == 1:
        return data.devices[0]
    if name is None or name not in data.devices:
        raise PqcityError(f"give {option} as one of {', '.join(map(repr, data.devices))}")
    return name
