"""Several series in one chart."""

import time
from typing import NamedTuple

from flask import Blueprint, request

from ....query import hours, means
from ....query.means import Figures
from ....query.overview import Overview
from ....query.series import Series
from ....store import Database
from ..visitors import Audience, open_to
from . import charts, history, times
from .choice import KEYS, Choice, measure_of
from .lists import asked_search
from .site import Site, here
from .times import Range

MOST = 20  # series, each of which has a colour and dash of its own
POINTS, ALL_POINTS = 750, 6000  # of one series, which are a month's hours, and of them all
OFFERED = 8  # series to add


class Compared(NamedTuple):
    series: Series
    past: history.History | None
    figures: Figures | None


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/compare")
    @open_to(Audience.PUBLIC)
    def compare() -> str:
        city, choice, now = site.overview(), Choice.asked(), time.time()
        found = choice.lines(site, city) if choice.terms() else []
        lines, wanted = found[:MOST], asked_search("add")
        with site.connect() as db:
            span, mistake = times.range_to_show(
                request.args, site.zone, *_ranges(db, lines, now), now
            )
            rows = _compared(db, lines, span)
        values = [
            charts.Values(
                past.lines if past else [], charts.limits_of(s), s.full_title()[:120], s.unit
            )
            for s, past, _ in rows
        ]
        offered = _offered(city, lines, wanted)
        return site.render(
            "compare.html",
            city.time,
            choice=choice,
            found=len(found),
            most=MOST,
            rows=rows,
            ids=[each.id for each in lines],
            span=span,
            mistake=mistake,
            steps=sorted({each.past.step for each in rows if each.past}),
            chart=charts.comparison(values, span, site.zone),
            wanted=wanted,
            offered=offered[:OFFERED],
            matches=len(offered),
            comparing=_comparing,
        )


def _comparing(ids: list[int]) -> str:
    """This page's address for just these series."""
    return here(**dict.fromkeys(KEYS) | {"id": ",".join(map(str, ids))})


def _ranges(db: Database, lines: list[Series], now: float) -> tuple[Range, Range]:
    """The whole range of these series, and the usual one. Each takes in that of every series."""
    dated = [each for each in lines if any(part.last_time is not None for part in each.parts())]
    if not dated:
        return times.latest("24h", now), times.latest("24h", now)
    wholes = [history.whole_range(db, each, now) for each in dated]
    whole = Range(min(each.since for each in wholes), max(each.until for each in wholes), "all")
    usual = (history.usual_range(each, own, now) for each, own in zip(dated, wholes, strict=True))
    longest = min(usual, key=lambda each: each.since)
    return whole, whole if longest.last == "all" else longest


def _compared(db: Database, lines: list[Series], span: Range) -> list[Compared]:
    ids = {id for each in lines if not hours.stale(db, each.part_ids()) for id in each.part_ids()}
    figures = means.between(db, ids, span.since, span.until) if ids else {}
    points = min(POINTS, ALL_POINTS // max(len(lines), 1))
    return [
        Compared(each, history.read(db, each, span, points, len(lines)), figures.get(each.id))
        for each in lines
    ]


def _offered(city: Overview, lines: list[Series], search: str) -> list[Series]:
    """Those of a measure that is in the chart come first."""
    ids, measures = {each.id for each in lines}, set(map(measure_of, lines))
    others = (each for each in city.series.find(search) if each.id not in ids)
    return sorted(others, key=lambda each: measure_of(each) not in measures)
