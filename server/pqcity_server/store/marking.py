"""Marks, which make a stretch of readings invalid, and the table that mirrors the ledger's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, json

from pqcity_core.overlay import FAR
from pqcity_core.tabular import timestamp

from ..config.derived import origin_of
from ..config.selection import Candidate
from .database import Database

# A source, and one of its series or all of them. Both are ids, never names.
SeriesName = tuple[str, str | None]


class Cut(Struct, frozen=True, array_like=True):
    """A marked stretch begins within a window of this series, or of all that are chosen here."""

    source: str
    series: str | None
    window_start: float


class Mark(Struct, frozen=True):
    """The root signs this as it is encoded. `until` is left out."""

    id: str
    made: float
    node: str
    series: tuple[SeriesName, ...]  # with none, all of the node's, and those to come
    since: float
    until: float
    digest: bytes  # of the salted reason, which an erasure can take away
    lifts: tuple[str, ...] = ()  # with any, it only takes these marks off its own stretch
    cuts: tuple[Cut, ...] = ()  # at its `edge`

    @property
    def edge(self) -> float:
        """Where it makes a marked stretch begin."""
        return self.until if self.lifts else self.since

    def names(self, source: str, series: str) -> bool:
        return not self.series or (source, series) in self.series or (source, None) in self.series

    def in_words(self) -> str:
        since, until = (
            timestamp(t) if abs(t) < FAR else "any time" for t in (self.since, self.until)
        )
        what = "taken off" if self.lifts else "invalid"
        return f"{self.node}, {[*self.series] or 'all series'}, from {since} until {until}: {what}"


class Piece(NamedTuple):
    """A stretch over which a mark has not been taken off."""

    mark: Mark
    since: float
    until: float


class MarkRow(NamedTuple):
    id: str
    node: str
    reason: str
    event: bytes


class _Event(Struct):
    mark: Mark


def in_force(marks: Iterable[Mark], sent: Candidate) -> Iterator[Piece]:
    """Those of a node's `marks` that lie over this series or over the one that it is derived from,
    the oldest first. A window is invalid if any part of it is."""
    source, ids = sent.source, {sent.series, origin_of(sent).measured.series}
    own = sorted((m for m in marks if any(m.names(source, id) for id in ids)), key=_by_age)
    window_starts = {
        each.edge: cut.window_start
        for each in own
        for cut in each.cuts
        if cut.source == source and cut.series in (None, *ids)
    }
    lifted = defaultdict[str, list[tuple[float, float]]](list)
    for each in own:
        for id in each.lifts:
            lifted[id].append((each.since, each.until))
    for mark in (each for each in own if not each.lifts):
        start = mark.since
        for since, until in [*sorted(lifted[mark.id]), (mark.until, mark.until)]:
            if start < (end := min(since, mark.until)):
                yield Piece(mark, window_starts.get(start, start), end)
            start = max(start, until)


def _by_age(mark: Mark) -> tuple[float, str]:
    return mark.made, mark.id


def by_node(db: Database, nodes: Collection[str] | None = None) -> dict[str, list[Mark]]:
    query = "SELECT event FROM mark"
    rows = db.rows(query) if nodes is None else db.among(query + " WHERE node IN {}", [*nodes])[0]
    found = defaultdict[str, list[Mark]](list)
    for (event,) in rows:
        mark = json.decode(event, type=_Event).mark
        found[mark.node].append(mark)
    return found


def reasons(db: Database, ids: Collection[str]) -> dict[str, str]:
    return dict(db.among("SELECT id, reason FROM mark WHERE id IN {}", [*ids])[0])


def held(db: Database) -> set[MarkRow]:
    return set(map(MarkRow._make, db.rows("SELECT id, node, reason, event FROM mark")))


def replace(db: Database, wanted: set[MarkRow]) -> None:
    """Inside a transaction that runs alone."""
    before = held(db)
    db.among("DELETE FROM mark WHERE id IN {}", [row.id for row in before - wanted])
    db.insert("mark", sorted(wanted - before))
