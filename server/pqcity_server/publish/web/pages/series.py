"""One series' page."""

import re
import time
from typing import NamedTuple

from flask import Blueprint, request
from werkzeug.exceptions import BadRequest, NotFound

from pqcity_core.overlay import Overlay

from ....query import (
    exceedances,
    extremes,
    hours,
    means,
    mutes,
    nodes,
    overlays,
    places,
    readings,
    status,
)
from ....query import series as stored
from ....query.readings import Reading
from ....query.series import Series
from ....store import Database, Row
from ... import export
from ..visitors import Audience, open_to
from . import charts, history, times
from .site import Site
from .times import Range

POINTS, ROWS, MISDATED_ROWS = 600, 15, 5
RESULT_CHARACTERS = 2000  # the download has the rest
ID = f"<int(max={2**62}):id>"


class Shown(NamedTuple):
    reading: Reading
    result: str | None  # as the source wrote it
    written_time: str | None


class ShownOverlay(NamedTuple):
    """What lies over the range that is shown."""

    valid: tuple[float | None, float | None]
    calibrations: list[overlays.Calibration]
    marks: list[overlays.Marked]


def add_routes(blueprint: Blueprint, site: Site) -> None:
    @blueprint.get(f"/series/{ID}")
    @open_to(Audience.PUBLIC)
    def one_series(id: int) -> str:
        now = time.time()
        with site.connect() as db:
            series = find(db, id)
            series.troubles = [
                each for each in site.troubles(db, now, series.node) if each.series_id == series.id
            ]
            places.fill(db, [series], now)
            node = next(iter(nodes.load(db, name=series.node)), None)  # if the visitor may see it
            whole = history.whole_range(db, series, now)
            usual = history.usual_range(series, whole, now)
            span, mistake = times.range_to_show(request.args, site.zone, whole, usual, now)
            past = history.read(db, series, span, POINTS)
            is_stale = bool(hours.stale(db, ids := series.part_ids()))
            found = {} if is_stale else means.between(db, ids, span.since, span.until)
            summary = found.get(series.id)
            lowest, highest = extremes.of(db, series, summary, span.since, span.until)
            laid = _laid(db, series, span)
            newest = history.newest(db, series, span, ROWS + 1, _before())
            misdated = _misdated(db, series, now)
            standings = _standings(db, site, series, span, now)
            muting = mutes.current(db, now, (series.node, series.id))
        last = newest[ROWS - 1] if len(newest) > ROWS else None
        limits = charts.limits_of(series, [each.limit for each in standings])
        return site.render(
            "one_series.html",
            now,
            series=series,
            node=node,
            span=span,
            past=past,
            mistake=mistake,
            chart=past and charts.chart(past.lines, span, site.zone, series.unit, limits),
            summary=summary,
            lowest=lowest,
            highest=highest,
            is_stale=is_stale,
            laid=laid,
            why=overlays.why,
            readings=[_shown(each) for each in newest[:ROWS]],
            older=last and f"{last.time!r}_{last.id}",
            misdated=misdated,
            standings=standings,
            mutes=muting,
        )


def find(db: Database, id: int) -> Series:
    """The series, or the one that continues it."""
    for series in stored.lines(db, [id]):
        status.fill(db, [series])
        return series
    raise NotFound(f"There is no series {id}.")


def asked_range(db: Database, site: Site, series: Series, now: float) -> Range:
    whole = history.whole_range(db, series, now)
    asked = times.asked_range(request.args, site.zone, whole, now)
    return asked or history.usual_range(series, whole, now)


def _standings(
    db: Database, site: Site, series: Series, span: Range, now: float
) -> list[exceedances.Standing]:
    if not (site.server.settings().limit and (limits := site.overview().limits.get(series.id))):
        return []
    year = times.local(max(min(span.until - 1, now), 0), site.zone).year
    stored.fill_first_hours(db, [series])
    return exceedances.of_year(db, series, limits, year, site.zone, now)


def _laid(db: Database, series: Series, span: Range) -> ShownOverlay:
    by_id, ends = overlays.of(db, [series]), (span.since, span.until)
    latest = by_id.get(series.id, Overlay()).at(span.until)
    return ShownOverlay(
        (latest.valid_low, latest.valid_high),
        overlays.calibrations(db, [series], *ends)[series.id],
        overlays.marked(db, series.parts(), *ends),
    )


def _before() -> Row | None:
    """The time and id of the last reading on the table's page before this one."""
    if not (before := request.args.get("before")):
        return None
    if not (
        match := re.fullmatch(r"(-?[0-9]{1,12}(?:\.[0-9]+)?(?:e-[0-9]+)?)_([0-9]{1,18})", before)
    ):
        raise BadRequest("“before” does not name a reading. Leave it out.")
    return float(match[1]), int(match[2])


def _misdated(db: Database, series: Series, now: float) -> list[tuple[str, int, list[Shown]]]:
    """Each kind of wrong time, how many readings have it, and a few of those."""
    found = []
    for kind, after in (("undated", None), ("future", now + status.FUTURE_SECONDS)):
        count, examples = readings.misdated(db, series.id, after, MISDATED_ROWS)
        if count:
            found.append((kind, count, [_shown(each) for each in examples]))
    return found


def _shown(reading: Reading) -> Shown:
    result = export.result_or_text(reading.text)
    written = bytes(export.members(reading.text).get("phenomenonTime", b"")).decode()
    return Shown(reading, result and _cut(result), _cut(written) or None)


def _cut(text: str) -> str:
    return text if len(text) <= RESULT_CHARACTERS else f"{text[:RESULT_CHARACTERS]}…"
