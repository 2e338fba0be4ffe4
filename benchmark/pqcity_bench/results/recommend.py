"""The best KEM and signature for a node, going by measurements."""

from itertools import product
from math import inf
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_crypto import ALGORITHMS, Algorithm

from ..studies.folder import Measurements
from ..studies.rows import Primitive
from ..studies.timing import OPERATIONS
from ..units import duration, size

_DAY = 86_400


class Needs(NamedTuple):
    level: int = 3
    max_bytes: int | None = None
    max_ms: float | None = None
    per_minute: float = 1
    candidates: bool = False
    """Whether what is not yet a standard will do. Legacy and broken schemes never do."""

    @property
    def rate(self) -> float:
        """Messages a second."""
        return self.per_minute / 60


class Cost(NamedTuple):
    """Of one algorithm, for each message."""

    algorithm: Algorithm
    backend: str
    node_us: float
    server_us: float
    bytes: float


class Choice(NamedTuple):
    kem: Cost
    signature: Cost
    node_us: float
    server_us: float
    bytes: int


def best(data: Measurements, node: str, server: str, needs: Needs) -> Choice:
    """The pair with fewest bytes under a time budget alone; otherwise the fastest that fits."""
    costs = (_costs(data, node, server, kind, needs) for kind in ("kem", "signature"))
    pairs = [
        Choice(k, s, k.node_us + s.node_us, k.server_us + s.server_us, round(k.bytes + s.bytes))
        for k, s in product(*costs)
    ]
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
        return min(fitting, key=lambda pair: (pair.bytes, pair.node_us + pair.server_us))
    return min(fitting, key=lambda pair: (pair.node_us + pair.server_us, pair.bytes))


def recommend(data: Measurements, node: str | None, server: str | None, needs: Needs) -> str:
    """Lines for `node.toml`."""
    node = _device(data, node, "--device")
    pair = best(data, node, _device(data, server or node, "--server-device"), needs)
    lines = [
        f"# Each message: {duration(pair.node_us)} on {node!r}, {duration(pair.server_us)} on the "
        f"server, {pair.bytes:,} bytes",
        f"# ({size(pair.bytes * needs.rate * _DAY)} a day) besides its header and readings.",
    ]
    for row, backend, *_ in (pair.kem, pair.signature):
        if row.status != "standard":
            lines.append(f"# {row.name} is a {row.status}. {row.reason}")
        lines.append(f'{row.kind} = "{row.name}"  # measured on the back end {backend}')
    return "\n".join(lines)


def _device(data: Measurements, name: str | None, option: str) -> str:
    if name is None and len(data.devices) == 1:
        return data.devices[0]
    if name is None or name not in data.devices:
        raise PqcityError(f"give {option} as one of {', '.join(map(repr, data.devices))}")
    return name


def _costs(data: Measurements, node: str, server: str, kind: str, needs: Needs) -> list[Cost]:
    rows = {(r.device, r.algorithm, r.backend, r.operation): r for r in data.good(Primitive)}

    def chosen(device: str, one: Algorithm, step: int) -> Primitive | None:
        """On the back end that pqcity would choose there, which need not be the fastest."""
        keys = ((device, one.name, backend, OPERATIONS[kind][step]) for backend in one.backends)
        return next(filter(None, map(rows.get, keys)), None)

    costs, statuses = [], ("standard", "candidate")[: 1 + needs.candidates]
    for one in ALGORITHMS:
        here, there = chosen(node, one, 1), chosen(server, one, 2)
        if here and there and one.level >= needs.level and one.status in statuses:
            # The daily sync may carry the public key, which for McEliece outweighs all else.
            sent = (here.output_bytes or 0) + one.public_bytes / (needs.rate * _DAY)
            costs.append(Cost(one, here.backend, here.median_us or 0, there.median_us or 0, sent))
    return costs
