"""The front page, which leads with what is wrong, and the search of the whole city."""

import time
from collections.abc import Iterable
from itertools import chain, groupby
from typing import NamedTuple

from flask import Blueprint

from ....query import mutes, places, troubles
from ....query.kinds import CROSSINGS
from ....query.overview import Overview
from ....query.search import Catalogue
from ....query.series import Series
from ....query.troubles import Trouble
from ....store import Database
from ... import export
from ..visitors import Audience, open_to, visitor
from . import charts, first_steps, history
from .lists import asked_search, urgency
from .site import Site

ALIKE = 3  # troubles of one kind that are shown, before a link to the rest
CARDS, CARD_POINTS, COSTS, FOUND_ROWS, PAST_ROWS = 6, 150, 3, 10, 5


class Card(NamedTuple):
    series: Series
    chart: charts.Chart | None
    result: str | None  # the latest, of a series with no numbers


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/")
    @open_to(Audience.DISTRICTS)
    def front() -> str:
        city = site.overview()
        if search := asked_search():
            nodes = sorted(city.nodes.find(search), key=urgency)
            series = sorted(city.series.find(search), key=urgency)
            found = {"search": search, "nodes": nodes, "series": series, "rows": FOUND_ROWS}
            of_server = (each for each in city.troubles if each.about == "server")
            own = Catalogue(of_server, lambda each: (each.label, each.kind)).find(search)
            return site.render("search.html", city.time, server_troubles=own, **found)
        with site.connect() as db:
            wrong, past = site.troubles(db, time.time()), troubles.past(db, PAST_ROWS)
            muting = mutes.current(db, time.time())
            cards = [_card(db, site, each, city.time) for each in _featured(city)]
        is_waiting = city.series.counts["empty"] == len(city.series.items)
        steps = None
        if is_waiting and visitor().sees_everything:
            steps = first_steps.remaining(city, site.server)
        return site.render(
            "front.html",
            city.time,
            is_waiting=is_waiting,
            steps=steps,
            city=city,
            groups=_grouped(each for each in wrong if not each.muted),
            muted=_grouped(each for each in wrong if each.muted),
            mutes=muting,
            past=past,
            apart={each.id: each.apart for each in city.series.items if each.apart},
            alike=ALIKE,
            lost=[node.lost for node in city.nodes.items if node.lost and node.is_in_service],
            cards=cards,
            costs=city.costs[:COSTS],
        )


def _grouped(found: Iterable[Trouble]) -> list[list[Trouble]]:
    return [list(alike) for _, alike in groupby(found, lambda each: (each.about, each.kind))]


def _featured(city: Overview) -> list[Series]:
    """The latest to pass a limit, then those of many measures and nodes, then any with readings."""
    dated = [each for each in city.series.items if each.last_time is not None]
    dated = [each for each in dated if not places.is_coordinate(each)]
    live = [each for each in dated if each.state in ("active", "new")]
    crossed = (each for kind in CROSSINGS for each in city.series.find(tag=f"trouble:{kind}"))
    past_limit = sorted({each.id: each for each in crossed}.values(), key=urgency)[: CARDS // 2]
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
        limits = charts.limits_of(series)
        chart = charts.chart(past.lines, span, site.zone, series.unit, limits, small=True)
        return Card(series, chart, None)
    results = (export.result(each.text) for each in history.newest(db, series, whole, 1))
    return Card(series, None, next(results, None))
