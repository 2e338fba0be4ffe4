"""Works out which series continue which, for the views `line_reading` and `line_hourly`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..config.labels import Labels
from ..config.series import Place, before_resets, matches
from .database import Database

_SERIES = """SELECT s.id, n.name, o.name, s.series, s.name, s.property, s.unit, s.line, s.line_rank
    FROM series_info s JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node"""
_NEAR_RESETS = """WHERE o.node IN (SELECT node FROM source WHERE name LIKE '%#%')
    OR s.line IS NOT NULL"""


class Series(NamedTuple):
    id: int
    place: Place
    description: tuple[str | None, ...]  # the name, property and unit that the node sent
    line: int | None
    rank: int


def join(db: Database, labels: Labels) -> int:
    """Returns how many series it had to look at."""
    known = read(db, "" if labels.any_continues else _NEAR_RESETS)
    successors = dict(_after_resets(known))
    for later, earlier in by_rule(known, labels):
        successors |= {each.id: later.id for each in earlier if each.id not in successors}
    wanted = _lines(successors)
    changes = [(*to, s.id) for s in known if (to := wanted.get(s.id, (None, 0))) != s[3:]]
    if changes:
        with db.transaction(alone=True):
            for change in changes:
                db.change("UPDATE series_info SET line = ?, line_rank = ? WHERE id = ?", *change)
    return len(known)


def read(db: Database, where: str = "") -> list[Series]:
    rows = db.rows(f"{_SERIES} {where} ORDER BY s.id")
    return [Series(row[0], row[1:4], row[4:7], *row[7:]) for row in rows]


def by_rule(known: list[Series], labels: Labels) -> Iterator[tuple[Series, list[Series]]]:
    """Each series that has a `continues`, with those that it names."""
    by_node = defaultdict[str, list[Series]](list)
    by_id_at_node = defaultdict[tuple[str, str], list[Series]](list)
    for each in known:
        by_node[each.place[0]].append(each)
        by_id_at_node[each.place[0], each.place[2]].append(each)
    for later in known:
        if wanted := labels.continued_by(later.place):
            node, source, series = wanted
            names = [node] if node in by_node else [n for n in by_node if matches(node, n)]
            found = [
                each
                for name in names
                for each in by_id_at_node.get((name, series)) or by_node[name]
                if each is not later
                and matches(series, each.place[2])
                and any(
                    matches(source, s) for s in (each.place[1], before_resets(each.place[1])[0])
                )
            ]
            yield later, found


def _after_resets(known: list[Series]) -> Iterator[tuple[int, int]]:
    """Pairs each series of `NAME` with its successor in `NAME#2`, and so on. A reset may hand a
    series' id to another sensor, so the description must agree, and the id only breaks a tie."""
    alike = defaultdict[object, dict[int, dict[str, int]]](lambda: defaultdict(dict))
    for each in known:
        node, source, series = each.place
        name, number = before_resets(source)
        alike[node, name, each.description][number][series] = each.id
    for by_number in alike.values():
        for (_, earlier), (_, later) in pairwise(sorted(by_number.items())):
            if len(earlier) == len(later) == 1:
                yield *earlier.values(), *later.values()  # type: ignore[misc]
            else:
                yield from (
                    (id, later[series]) for series, id in earlier.items() if series in later
                )


def _lines(successors: dict[int, int]) -> dict[int, tuple[int | None, int]]:
    """The line and the rank of each. Series that continue each other in a ring stay apart."""
    predecessors = defaultdict[int, list[int]](list)
    for earlier, later in successors.items():
        predecessors[later].append(earlier)
    placed: dict[int, tuple[int | None, int]] = {}
    for latest in predecessors.keys() - successors.keys():
        members = [latest]
        for rank, id in enumerate(members):  # the list grows as it is read
            placed[id] = latest, rank
            members += sorted(predecessors.get(id, ()), reverse=True)
    return placed
