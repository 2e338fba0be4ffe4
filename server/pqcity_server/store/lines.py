"""Works out which series continue which, for the views `line_reading` and `line_hourly`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..config.labels import Labels
from ..config.selection import Candidate, SeriesIndex, before_resets
from .database import Database
from .units import plain_unit

_SERIES = """SELECT s.id, n.name, o.name, s.series, s.name, s.property, s.unit, s.line, s.line_rank,
        coalesce(s.set_unit, s.unit)
    FROM series_info s JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node"""
_NEAR_RESETS = """WHERE o.node IN (SELECT node FROM source WHERE name LIKE '%#%')
    OR s.line IS NOT NULL"""


class Member(NamedTuple):
    """A series as its node described it, and its place in a line."""

    sent: Candidate
    measure: tuple[str | None, str | None]  # its property and unit
    place: tuple[int | None, int]  # the line, and its rank there
    unit: str | None  # as it is shown

    def fits(self, other: "Member") -> bool:
        """Whether their values can stand under one unit."""
        return not (self.unit and other.unit) or plain_unit(self.unit) == plain_unit(other.unit)


def join(db: Database, labels: Labels) -> int:
    """Returns how many series it had to look at."""
    known = read(db, "" if labels.any_continues else _NEAR_RESETS)
    successors = dict(_after_resets(known))
    for later, earlier in by_rule(known, labels) if labels.any_continues else ():
        if later.fits(earlier):
            successors.setdefault(earlier.sent.id, later.sent.id)
    wanted = _lines(successors)
    changes = [
        (*place, each.sent.id)
        for each in known
        if (place := wanted.get(each.sent.id, (None, 0))) != each.place
    ]
    if changes:
        with db.transaction(alone=True):
            for change in changes:
                db.change("UPDATE series_info SET line = ?, line_rank = ? WHERE id = ?", *change)
    return len(known)


def joined(db: Database) -> dict[int, int]:
    """The line of each series that does not stand alone."""
    return dict(db.rows("SELECT id, line FROM series_info WHERE line IS NOT NULL"))


def read(db: Database, where: str = "") -> list[Member]:
    return [
        Member(Candidate(id, node, source, series, name), (property, unit), (line, rank), shown)
        for id, node, source, series, name, property, unit, line, rank, shown in db.rows(
            f"{_SERIES} {where} ORDER BY s.id"
        )
    ]


def by_rule(known: list[Member], labels: Labels) -> Iterator[tuple[Member, Member]]:
    """Each series that has a `continues`, with each of those that it names."""
    members, sent = {each.sent.id: each for each in known}, [each.sent for each in known]
    covered, index = labels.covered(sent), SeriesIndex(labels.nodes, sent)
    rules = {id: rule for rule, ids in covered if rule.continues is not None for id in ids}
    for later in known:
        if rule := rules.get(later.sent.id):
            for id in sorted(index.select(rule.continued_by(later.sent)) - {later.sent.id}):
                if members[id].sent.series == later.sent.series or not rule.continues_same_id():
                    yield later, members[id]


def _after_resets(known: list[Member]) -> Iterator[tuple[int, int]]:
    """Pairs each series of `NAME` with its successor in `NAME#2`, and so on. A reset may hand a
    series' id to another sensor, so the description must agree, and the id only breaks a tie."""
    alike = defaultdict[object, dict[int, dict[str, int]]](lambda: defaultdict(dict))
    for sent, measure, *_ in known:
        source, number = before_resets(sent.source)
        alike[sent.node, source, sent.name, measure][number][sent.series] = sent.id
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
