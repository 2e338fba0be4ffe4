"""The mutes in force, and what a `Selection` mutes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..config.selection import Selection
from ..store import Database
from ..store.mutes import WHOLE_NODE
from . import series
from .troubles import Trouble

Target = tuple[str, int]  # a node's name, and a series' id or `WHOLE_NODE`
_IN_FORCE = "FROM mute m WHERE m.until > ?"
_TARGETS = "SELECT m.id, t.node, t.series_id FROM mute m JOIN mute_target t ON t.mute = m.id"


class Mute(NamedTuple):
    id: int
    what: str  # the selection, as it was typed
    reason: str
    since: float
    until: float


def current(db: Database, now: float, of: Target | None = None) -> list[Mute]:
    """All, or those that cover this series. For `WHOLE_NODE`, those of any part of the node."""
    query, values = f"SELECT {', '.join(Mute._fields)} {_IN_FORCE}", list[object]([now])
    if of:
        part = "" if of[1] == WHOLE_NODE else f" AND series_id IN ({WHOLE_NODE}, {of[1]:d})"
        query += f" AND id IN (SELECT mute FROM mute_target WHERE node = ?{part})"
        values.append(of[0])
    return [Mute(*row) for row in db.rows(f"{query} ORDER BY id", *values)]


def ids_in_view(db: Database) -> list[int]:
    """Of those that the view `troubles` honours, which goes by the database's clock."""
    return [
        id for (id,) in db.rows(f"SELECT id FROM mute WHERE until > {db.dialect.now} ORDER BY 1")
    ]


def touching(db: Database, targets: set[Target], now: float) -> list[Mute]:
    """Those that cover one of the targets, or a part of one."""
    nodes = {node for node, _ in targets}
    ids = {
        id
        for id, node, series_id in db.rows(_TARGETS)
        if {(node, series_id), (node, WHOLE_NODE)} & targets
        or (series_id == WHOLE_NODE and node in nodes)
    }
    return [each for each in current(db, now) if each.id in ids]


def targets(db: Database, selection: Selection) -> set[Target]:
    """`node` alone chooses whole nodes, and so does a district that has all of a node's series."""
    if not (selection.terms().keys() - {"node"}):
        return {(node, WHOLE_NODE) for node in series.chosen_nodes(db, selection) or ()}
    ids = series.chosen_lines(db, selection) or set()
    by_node = defaultdict[str, set[int]](set)
    for each in series.load(db):
        by_node[each.node].add(each.id)
    by_place = selection.terms().keys() <= {"node", "district"}
    return {
        (node, id)
        for node, own in by_node.items()
        for id in ([WHOLE_NODE] if by_place and own <= ids else own & ids)
    }


def set_muted(db: Database, troubles: Iterable[Trouble], now: float) -> None:
    """Sets `muted` as the view does, for troubles that are not stored."""
    muted = {(node, id) for _, node, id in db.rows(f"{_TARGETS} WHERE m.until > ?", now)}
    for each in troubles:
        each.muted = int(bool({(each.node, WHOLE_NODE), (each.node, each.series_id)} & muted))
