"""How a trial is going, and what it found."""

from collections import defaultdict
from typing import NamedTuple

from pqcity_core.protocol.trial import Pair

from ..store import Database, trials
from ..store.trials import Part
from . import costs
from .costs import Cost


class Progress(NamedTuple):
    received: int
    expected: int  # less what the parts that ended early will never send
    is_over: bool
    unheard: dict[str, float]  # the nodes that have yet to begin, and until when they may


class Result(NamedTuple):
    cost: Cost
    nodes: int  # that sent
    wire_bytes: int  # of the mean message


class Shortfall(NamedTuple):
    node: str
    cause: str
    pairs: list[Pair]
    received: int


def progress(parts: list[Part]) -> Progress:
    begun = {part.name for part in parts if part.key_id}
    return Progress(
        received=sum(part.received for part in parts),
        expected=sum(part.messages if part.due else part.received for part in parts),
        is_over=not any(part.due for part in parts),
        unheard={part.name: part.due for part in parts if part.due and part.name not in begun},
    )


def results(db: Database, trial: int) -> list[Result]:
    """By device, and then in the order in which the pairs were given."""
    rows = db.rows(
        "SELECT kem, signature, device, min(place), count(DISTINCT node), avg(wire_bytes)"
        " FROM trial_message m JOIN profile p ON p.id = m.profile WHERE trial = ?"
        " GROUP BY 1, 2, 3 ORDER BY 3, 4",
        trial,
    )
    found = {(*cost.pair, cost.device): cost for cost in costs.of_trial(db, trial)}
    return [
        Result(found[kem, signature, device], nodes, round(wire_bytes))
        for kem, signature, device, _, nodes, wire_bytes in rows
    ]


def shortfalls(db: Database, trial: int) -> list[Shortfall]:
    by_cause = defaultdict[tuple[str, str], list[Part]](list)
    for part in trials.parts_of(db, trial):
        if part.cause:
            by_cause[part.name, part.cause].append(part)
    return [
        Shortfall(node, cause, [p.pair for p in parts], sum(p.received for p in parts))
        for (node, cause), parts in sorted(by_cause.items())
    ]
