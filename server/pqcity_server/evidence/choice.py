"""What a selection asks a proof for: one reading, or a range of one node."""

import math
from itertools import product
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.proof import Selection as ProvedRange

from ..config.selection import Selection
from ..query import readings, series
from ..query.series import Series
from ..store import open_store

SHOWN = 5


def find_reading(folder: Path, selection: Selection, observation: str) -> int:
    """The id of the current version."""
    query = "SELECT id, source, series FROM readings WHERE node = ? AND observation_id = ?"
    with open_store(folder, read_only=True) as db:
        chosen = {(s.node, s.source, s.series): s for s in series.chosen(db, selection)}
        found: dict[int, Series] = {
            id: chosen[node, source, own_id]
            for node in {each.node for each in chosen.values()}
            for id, source, own_id in db.rows(query, node, observation)
            if (node, source, own_id) in chosen
        }
    if not found:
        raise PqcityError("There is no such observation. Look in the `readings` view.")
    if len(found) > 1:
        some = "; ".join(f"id {id} in {_place(found[id])}" for id in sorted(found)[:SHOWN])
        raise PqcityError(f"Several readings match ({some}). Add --source or --series.")
    return next(iter(found))


def find_range(folder: Path, selection: Selection) -> tuple[str, ProvedRange]:
    """A proof names its node, and at most one source and one series' id. These are the ones that
    hold just the selection's readings."""
    with open_store(folder, read_only=True) as db:
        ids = readings.series_with_any(db, series.chosen_ids(db, selection), selection)
        if not (chosen := series.load(db, ids)):
            raise PqcityError("There are no such readings. Look in the `readings` view.")
        first = chosen[0]
        of_node = series.chosen_ids(db, Selection(node=(first.node,)))
        others = series.load(db, readings.series_with_any(db, of_node, selection))
    since = -math.inf if selection.since is None else selection.since
    until = math.inf if selection.until is None else selection.until
    sources = (first.source, None) if selection.source else (None, first.source)
    own_ids = (first.series, None) if selection.series else (None, first.series)
    for source, own_id in product(sources, own_ids):
        held = (s for s in others if source in (None, s.source) and own_id in (None, s.series))
        if {each.id for each in held} == ids:
            return first.node, ProvedRange(source, own_id, since, until)
    some = "; ".join(map(_place, chosen[:SHOWN]))
    raise PqcityError(
        f"A proof is of one node, and of one or all of its sources and series, but {len(chosen):,}"
        f" series match ({some}). Prove them apart, with --node, --source and --series."
    )


def _place(each: Series) -> str:
    return f"node {each.node!r}, source {each.source!r}, series {each.series!r}"
