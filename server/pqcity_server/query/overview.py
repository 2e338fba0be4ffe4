"""The state of the whole city at one moment, for the pages and the metrics to share."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from ..config.selection import Selection
from ..store import Database, Row, cursors
from ..store.rollups import HOUR
from . import badges, costs, limits, means, nodes, places, refusals, series, server, status, watch
from .limits import Limit
from .means import Figures
from .namesakes import tell_apart
from .nodes import Node
from .refusals import Refusal
from .search import Catalogue, alphabetical
from .series import Series
from .troubles import Trouble


class District(NamedTuple):
    """One measure in one district, since the last hour began."""

    district: str
    property: str
    unit: str | None
    series: int
    mean: float
    low: float
    high: float


class Overview(NamedTuple):
    """`readings` and `refusals` are those of this hour and the 23 before it."""

    time: float
    troubles: list[Trouble]
    nodes: Catalogue[Node]
    series: Catalogue[Series]
    districts: Catalogue[District]
    refusals: Catalogue[Refusal]
    readings: int
    costs: list[costs.Cost]
    forwarding: list[cursors.Report]
    limits: dict[int, list[Limit]]  # by line


def survey(db: Database, folder: Path, now: float) -> Overview:
    troubles = watch.current(db, folder, now)
    fleet = {node.node: node for node in nodes.load(db, troubles)}
    lines = [each for each in series.lines(db) if each.node in fleet]
    status.fill(db, lines, troubles)
    places.fill(db, lines, now)
    tell_apart(lines)
    settings = limits.settings_of(folder)
    by_node = defaultdict[str, list[Series]](list)
    for each in lines:
        by_node[each.node].append(each)
    for name, own in by_node.items():
        fleet[name].district = district_of(fleet[name], own)
    return Overview(
        now,
        troubles,
        Catalogue(
            sorted(fleet.values(), key=lambda node: alphabetical(node.label or node.node)),
            lambda node: (*node.words(), *badges.words(node)),
            _node_tags,
        ),
        series_catalogue(sorted(lines, key=lambda each: alphabetical(each.title())), fleet),
        district_catalogue(db, now, lines),
        Catalogue(
            refusals.recent(db, now, hours=24),
            lambda row: (row.node, row.reason, _kind(row)),
            lambda row: (_kind(row),),
        ),
        server.readings_last_day(db, now),
        costs.of_fleet(db, now),
        cursors.reports(db, now),
        limits.of_lines(db, settings.limit, lines) if settings else {},
    )


def series_catalogue(lines: list[Series], fleet: dict[str, Node]) -> Catalogue[Series]:
    return Catalogue(
        lines,
        lambda each: _series_words(each, fleet.get(each.node)),
        lambda each: (*_tags(each), *(f"node:{part.node}" for part in each.parts())),
    )


def district_catalogue(db: Database, now: float, lines: list[Series]) -> Catalogue[District]:
    return Catalogue(_districts(db, int(now // HOUR) * HOUR, lines), lambda row: row[:3])


def find_series(
    db: Database, folder: Path, now: float, selection: Selection, search: str
) -> list[Series]:
    """The chosen series whose lines the survey's search would find, each by itself."""
    troubles = watch.current(db, folder, now)
    ids = series.chosen_ids(db, selection, strict=False)
    lines = series.lines(db, ids)
    status.fill(db, [part for line in lines for part in line.parts()], troubles)
    if search:
        fleet = {node.node: node for node in nodes.load(db)}
        lines = Catalogue(lines, lambda each: _series_words(each, fleet[each.node])).find(search)
    found = (part for line in lines for part in line.parts() if ids is None or part.id in ids)
    return sorted(found, key=lambda each: (each.node, each.source, each.id))


def district_of(node: Node, own: list[Series]) -> str | None:
    """Its own, or else the one that all its series have."""
    districts = {each.district for each in own}
    return node.district or (districts.pop() if len(districts) == 1 else None)


def _kind(refusal: Refusal) -> str:
    return "suspicious" if refusal.suspicious else "benign"


def _districts(db: Database, hour: int, lines: list[Series]) -> list[District]:
    """Series with different kinds of mean stay apart."""
    placed = {
        each.id: (each.district, each.property, each.unit, each.mean_kind)
        for each in lines
        if each.district is not None and each.property is not None
    }
    measures = defaultdict[Row, list[Figures]](list)
    for line, own in means.between(db, None, hour - HOUR, hour + HOUR).items() if placed else ():
        if line in placed:
            measures[placed[line]].append(own)
    found = []
    for (district, measure, unit, _), each in measures.items():
        if (mean := (whole := reduce(Figures.plus, each)).mean()) is not None:
            found.append(District(district, measure, unit, len(each), mean, whole.low, whole.high))
    return sorted(found, key=lambda row: (row.property, row.district))


def _tags(item: Node | Series) -> Iterator[str]:
    yield item.state
    for trouble in item.troubles:
        yield from ("trouble", f"trouble:{trouble.kind}")


def _node_tags(node: Node) -> Iterator[str]:
    yield from _tags(node)
    if node.settings:
        yield f"settings:{node.settings}"
    if node.settings_overridden:
        yield "settings:overridden"
    if node.update_state:
        yield f"update:{node.update_state.replace(' ', '-')}"


def _series_words(line: Series, node: Node | None) -> Iterator[str | None]:
    yield from line.words()
    yield from badges.words(line)
    yield from (node.kem, node.signature) if node else ()
