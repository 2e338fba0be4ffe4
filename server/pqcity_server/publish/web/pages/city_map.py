"""The map: its page, the points that its script draws, and the city's base map."""

import gzip
import heapq
import time
from collections import Counter
from typing import NamedTuple

from flask import Blueprint, Response, request, send_file
from msgspec import json
from werkzeug.exceptions import NotFound

from ....query import badges, places
from ....query.kinds import CROSSINGS
from ....query.search import alphabetical
from ....query.series import Series
from ... import base_map
from .. import access
from ..visitors import Audience, open_to, visitor
from . import charts, history, times
from .choice import Choice, asked_ids, measure_name, measure_of, of_measure, with_ids
from .compare import MOST
from .site import Site, here
from .times import Range

ALL_MEASURES = "all"
LISTED, OPTIONS = 30, 200  # series beside the map, and entries of a menu
CHART_POINTS, TRACK_POINTS = 150, 1000
NAME_CHARACTERS = 80
_GONE = ("retired", "revoked")
TONES = ("danger", "warning", "quiet", "good")  # the gravest first


class Shown(NamedTuple):
    lines: list[Series]  # that have a place
    unplaced: int
    measure: str  # "" for all
    measures: list[tuple[str, int]]  # that could be chosen, each with its number of series


class Opened(NamedTuple):
    """The series that the visitor has picked."""

    series: Series
    span: Range
    chart: charts.Chart | None
    track: places.Track | None


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get("/map")
    @open_to(Audience.PUBLIC)
    def city_map() -> Response:
        city, choice = site.overview(), Choice.asked()
        picked = with_ids(city.series.items, asked_ids("at"))
        measure = choice.measure or (measure_name(measure_of(picked[0])) if picked else "")
        shown = _shown(choice._replace(measure="").lines(site, city), measure)
        districts = Counter(each.district for each in city.series.items if each.district)
        base, fault = _base(site)
        page = site.render(
            "map.html",
            city.time,
            choice=choice,
            shown=shown,
            listed=picked if len(picked) > 1 else heapq.nsmallest(LISTED, shown.lines, _rank),
            picked=picked,
            opened=_opened(site, picked[0]) if len(picked) == 1 else None,
            districts=sorted(
                (name for name, _ in districts.most_common(OPTIONS)), key=alphabetical
            ),
            points=here(
                **dict.fromkeys(("at", *times.RANGE_KEYS)), measure=shown.measure or measure
            ),
            base=base,
            base_fault=fault,
            tone=tone,
            zone_for_scripts=charts.zone_for_scripts(site.zone),
            most=MOST,
        )
        return Response(page, headers={"Content-Security-Policy": _policy(site)})

    @blueprint.get("/map/points.json")
    @open_to(Audience.PUBLIC)
    def map_points() -> Response:
        city, choice = site.overview(), Choice.asked()
        shown = _shown(choice._replace(measure="").lines(site, city), choice.measure)
        body = json.encode(
            {
                "has_one_measure": len(set(map(measure_of, shown.lines))) == 1,
                "points": list(map(_point, shown.lines)),
            }
        )
        response = Response(body, mimetype="application/json")
        if request.accept_encodings["gzip"]:
            response.data, response.content_encoding = gzip.compress(body, 1), "gzip"
        return response

    @blueprint.get("/map/base")
    @open_to(Audience.PUBLIC)
    def map_base() -> Response:
        if not (path := site.server.settings().map.path(site.server.folder)):
            return Response(status=204)
        try:
            found = base_map.load(path)
        except base_map.BadMap:
            raise NotFound(
                "The base map cannot be shown. `pqcity server doctor` says why."
            ) from None
        if found.geojson is None:
            response = send_file(path.absolute(), "application/vnd.pmtiles", etag=found.version)
            del response.headers["Content-Disposition"]
        else:
            response = Response(found.geojson, mimetype="application/geo+json")
            response.set_etag(found.version)
            response.make_conditional(request)
        response.headers["Cache-Control"] = "private, no-cache"
        return response


def tone(series: Series) -> str:
    """How its marker looks. A value that is no longer current is quiet, unless past a limit."""
    if series.troubles and any(each.kind in CROSSINGS for each in series.troubles):
        return "danger"
    if series.state not in ("active", "new"):
        return "quiet"
    return "warning" if series.troubles else "good"


def _shown(lines: list[Series], measure: str) -> Shown:
    """Unless one is asked for, the measure is the one that most series have."""
    current = [each for each in lines if each.state not in _GONE]
    placed = [each for each in current if each.place()]
    counts = Counter[str]()
    for each, count in Counter(map(measure_of, placed)).items():
        counts[measure_name(each)] += count
    if not measure and counts:
        crossed = {measure_name(measure_of(each)) for each in placed if tone(each) == "danger"}
        measure = max(counts, key=lambda name: (counts[name], name in crossed))
    measure = "" if measure == ALL_MEASURES else measure
    chosen = of_measure(current, measure)
    on_map = [each for each in chosen if each.place()]
    measures = sorted(counts.most_common(OPTIONS), key=lambda pair: alphabetical(pair[0]))
    return Shown(on_map, len(chosen) - len(on_map), measure, measures)


def _rank(series: Series) -> tuple[int, bool, float]:
    return TONES.index(tone(series)), series.value is None, -(series.value or 0)


def _point(series: Series) -> tuple[object, ...]:
    """In the order that map/points.js names."""
    is_plain = series.state == "active" and not series.troubles
    return (
        series.id,
        *(series.place() or ()),
        series.value,
        (series.unit or "")[:20],
        tone(series),
        series.full_title()[:NAME_CHARACTERS],
        (series.district or "")[:NAME_CHARACTERS],
        "" if is_plain else ", ".join(badge.text for badge in badges.of(series)),
    )


def _opened(site: Site, series: Series) -> Opened:
    now = time.time()
    with site.connect() as db:
        whole = history.whole_range(db, series, now)
        usual = history.usual_range(series, whole, now)
        span, _ = times.range_to_show(request.args, site.zone, whole, usual, now)
        past = history.read(db, series, span, CHART_POINTS)
        track = None
        if series.own_place:
            track = places.track(db, series, span.since, span.until, TRACK_POINTS)
    limits = charts.limits_of(series)
    chart = past and charts.chart(past.lines, span, site.zone, series.unit, limits, small=True)
    moves = track and len({(each.latitude, each.longitude) for each in track.visits}) > 1
    return Opened(series, span, chart or None, track if moves else None)


def _base(site: Site) -> tuple[dict[str, str | None], str]:
    """What the script draws the points on, and what is wrong with the file."""
    settings = site.server.settings().map
    base = {"tiles": settings.tiles, "attribution": settings.attribution}
    if not (path := settings.path(site.server.folder)):
        return base, ""
    try:
        found = base_map.load(path)
    except base_map.BadMap as error:
        return base, str(error) if visitor().sees_everything else "The base map cannot be shown."
    return base | {"file": "pmtiles" if found.geojson is None else "geojson"}, ""


def _policy(site: Site) -> str:
    """Leaflet and PMTiles make images in the browser. Only the city's tile address is added."""
    sources = f"img-src 'self' data: blob: {site.server.settings().map.tile_origin() or ''}"
    return access.HEADERS["Content-Security-Policy"].replace("img-src 'self'", sources.strip())
