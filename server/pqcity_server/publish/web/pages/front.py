"""The front page, which leads with what is wrong, and the search of the whole city."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from flask import Blueprint

from pqcity_core.protocol.frames import Reason

from ....store import Database
from ... import export, server_health, words
from ...node_health import NodeHealth, Trouble
from ..city.overview import Overview
from ..city.series import Series
from . import charts, history
from .lists import asked_search, gravity, urgency
from .site import Site

ALIKE = 3  # troubles of one kind that are shown, before a link to the rest
CARDS, CARD_POINTS, COSTS, FOUND_ROWS = 6, 150, 3, 10
_A_NODES_TROUBLE = (Reason.REVOKED, Reason.CLONED, Reason.OVER_QUOTA)


class Group(NamedTuple):
    """Troubles of one kind."""

    kind: str
    of: str  # server, refusals, nodes or series
    members: list[tuple[NodeHealth | Series | None, Trouble]]  # the latest to begin first


class Card(NamedTuple):
    series: Series
    chart: charts.Chart | None
    result: str | None  # the latest, of a series with no numbers


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/")
    def front() -> str:
        city = site.overview()
        if search := asked_search():
            nodes = sorted(city.nodes.find(search), key=urgency)
            series = sorted(city.series.find(search), key=urgency)
            found = {"search": search, "nodes": nodes, "series": series, "rows": FOUND_ROWS}
            return site.render("search.html", city.time, **found)
        with site.connect() as db:
            own = server_health.survey(db, site.server.folder, city.time).troubles
            cards = [_card(db, site, each, city.time) for each in _featured(city)]
        groups = [Group(each.kind, "server", [(None, each)]) for each in own]
        groups += sorted(_groups(city), key=lambda group: gravity(group.kind))
        return site.render(
            "front.html",
            city.time,
            city=city,
            groups=groups,
            alike=ALIKE,
            lost=[node.lost for node in city.nodes.items if node.lost],
            cards=cards,
            costs=city.costs[:COSTS],
        )


def _groups(city: Overview) -> Iterator[Group]:
    for of in ("series", "nodes"):
        by_kind = defaultdict(list)
        for item in getattr(city, of).find(tag="trouble"):
            for kind, trouble in {each.kind: each for each in item.troubles}.items():
                by_kind[kind].append((item, trouble))
        for kind, members in by_kind.items():
            yield Group(kind, of, sorted(members, key=lambda member: -(member[1].since or 0)))
    suspicious = [
        r for r in city.refusals.find(tag="suspicious") if r.reason not in _A_NODES_TROUBLE
    ]
    if suspicious:
        frames = words.count(sum(each.frames for each in suspicious), "frame")
        reasons = ", ".join(dict.fromkeys(each.reason for each in suspicious))
        latest = words.span(city.time - max(each.time for each in suspicious))
        cause = f"{frames} in the last day, the latest {latest} ago: {reasons}."
        yield Group("suspicious", "refusals", [(None, Trouble("suspicious", cause, None))])


def _featured(city: Overview) -> list[Series]:
    """Those past a limit, then others of many measures and nodes, then any with readings."""
    dated = [each for each in city.series.items if each.last_time is not None]
    live = [each for each in dated if each.state in ("active", "new")]
    past_limit = city.series.find(tag="trouble:limit")[: CARDS // 2]
    varied, measures, nodes = list[Series](), set[str | None](), set[str]()
    for each in chain(past_limit, live):
        if each.property not in measures and each.node not in nodes and len(varied) < CARDS:
            varied.append(each)
            measures.add(each.property)
            nodes.add(each.node)
    ranked = chain(past_limit, varied, live[:CARDS], dated[:CARDS])
    return list({each.id: each for each in ranked}.values())[:CARDS]


def _card(db: Database, site: Site, series: Series, now: float) -> Card:
    whole = history.whole_range(db, series, now)
    span = history.usual_range(series, whole, now)
    if past := history.read(db, series, span, CARD_POINTS):
        limits = {"high": series.high, "low": series.low}
        return Card(
            series, charts.chart(past.lines, span, site.zone, limits=limits, small=True), None
        )
    results = (export.result(each.text) for each in history.newest(db, series, whole, 1))
    return Card(series, None, next(results, None))
