"""The state of the whole city at one moment, for the pages and the metrics to share."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....query import costs
from ....query.search import Catalogue, alphabetical
from ....store import Database, cursors
from ....store.rollups import HOUR
from ... import node_health
from ...node_health import NodeHealth
from . import series
from .series import Series


class District(NamedTuple):
    """One measure in one district, since the last hour began."""

    district: str
    property: str
    unit: str | None
    series: int
    mean: float
    low: float
    high: float


class Refusal(NamedTuple):
    node: str  # as the frames claimed
    reason: str
    suspicious: int
    frames: int
    time: float  # of the latest


class Overview(NamedTuple):
    """`readings` and `refusals` are those of this hour and the 23 before it."""

    time: float
    nodes: Catalogue[NodeHealth]
    series: Catalogue[Series]
    districts: Catalogue[District]
    refusals: Catalogue[Refusal]
    readings: int
    costs: list[costs.Cost]
    forwarding: list[cursors.Report]


def survey(db: Database) -> Overview:
    now = time.time()
    hour = int(now // HOUR) * HOUR
    since = hour - 23 * HOUR
    nodes = {node.node: node for node in node_health.survey(db, now)}
    every_series = [each for each in series.survey(db, now) if each.node in nodes]
    by_node = defaultdict[str, list[Series]](list)
    for each in every_series:
        by_node[each.node].append(each)
        excuse(each, nodes[each.node])
    for name, own in by_node.items():
        nodes[name].district = district_of(nodes[name], own)
    return Overview(
        now,
        Catalogue(
            sorted(nodes.values(), key=lambda node: alphabetical(node.label or node.node)),
            _node_words,
            _tags,
        ),
        Catalogue(
            sorted(every_series, key=lambda each: alphabetical(each.name)),
            lambda each: _series_words(each, nodes[each.node]),
            lambda each: (*_tags(each), *(f"node:{part.node}" for part in (each, *each.earlier))),
        ),
        Catalogue(_districts(db, hour), lambda row: row[:3], lambda _: ()),
        Catalogue(
            refusals(db, "hour >= ?", since),
            lambda row: (row.node, row.reason, _kind(row)),
            lambda row: (_kind(row),),
        ),
        int(db.value("SELECT sum(readings) FROM traffic WHERE hour >= ?", since) or 0),
        costs.of_fleet(db, now),
        cursors.reports(db, now),
    )


def excuse(series: Series, node: NodeHealth) -> None:
    """A series that is silent because its node is has no trouble of its own."""
    if node.state == "revoked":
        series.state, series.troubles = "revoked", []
    elif node.state != "active":
        series.troubles = [each for each in series.troubles if each.kind != "silent"]


def district_of(node: NodeHealth, own: list[Series]) -> str | None:
    """Its own, or else the one that all its series have."""
    districts = {each.district for each in own}
    return node.district or (districts.pop() if len(districts) == 1 else None)


def refusals(db: Database, where: str, *values: object) -> list[Refusal]:
    """The suspicious ones come first."""
    rows = db.rows(
        "SELECT node, reason, suspicious, CAST(sum(count) AS BIGINT), max(time) FROM refusal"
        f" WHERE {where} GROUP BY 1, 2, 3 ORDER BY 3 DESC, 4 DESC, 1, 2",
        *values,
    )
    return [Refusal(*row) for row in rows]


def _kind(refusal: Refusal) -> str:
    return "suspicious" if refusal.suspicious else "benign"


def _districts(db: Database, hour: int) -> list[District]:
    rows = db.rows(
        "SELECT s.district, s.property, s.unit, count(DISTINCT s.line),"
        " sum(h.total) / sum(h.numbers), min(h.low), max(h.high)"
        " FROM line_hourly h JOIN series s ON s.id = h.line"
        " WHERE h.hour BETWEEN ? AND ? AND h.numbers > 0 AND s.district IS NOT NULL"
        " AND s.property IS NOT NULL GROUP BY 1, 2, 3",
        *(hour - HOUR, hour),
    )
    return sorted((District(*row) for row in rows), key=lambda row: (row.property, row.district))


def _tags(item: NodeHealth | Series) -> Iterator[str]:
    yield item.state
    for trouble in item.troubles:
        yield from ("trouble", f"trouble:{trouble.kind}")


def _node_words(node: NodeHealth) -> Iterator[str | None]:
    yield from (node.node, node.label, node.district, node.state, node.kem, node.signature)
    yield from (node.device, node.version, node.source_errors)
    yield from (trouble.kind for trouble in node.troubles)


def _series_words(series: Series, node: NodeHealth) -> Iterator[str | None]:
    yield from (series.state, series.district, node.label, node.kem, node.signature)
    yield from (trouble.kind for trouble in series.troubles)
    for part in (series, *series.earlier):
        yield from (part.name, part.property, part.unit, part.node, part.source, part.series)
