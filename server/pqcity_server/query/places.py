"""Where a line is, and where it has been, by the places that its readings bring."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError, Struct, json

from pqcity_core.overlay import LARGEST

from ..store import Database
from .series import Series
from .status import FUTURE_SECONDS

# A sensor that has lost its fix stays where it last was, if its reading of one of these ages has
# a place. To look at every reading between would cost too much where no series has one.
LOOK_BACK_SECONDS = (300, 3600)
_COORDINATES = {"lat", "latitude", "lon", "lng", "long", "longitude"}
_PLACED = """'%"FeatureOfInterest"%'"""
_BEFORE_LATEST = f"""SELECT s.id, (
        SELECT CASE WHEN r.json LIKE {_PLACED} THEN r.json END FROM reading_text r
        WHERE r.state = 1 AND r.series_id = s.id AND r.time <= (
            SELECT time FROM reading WHERE state = 1 AND series_id = s.id AND time <= ?
            ORDER BY time DESC LIMIT 1) - ?
        ORDER BY r.time DESC LIMIT 1)
    FROM series_info s WHERE s.id IN {{}}"""
_NEWEST_PLACED = f"""SELECT json FROM reading_text WHERE state = 1 AND series_id = ?
    AND time > ? AND time <= ? AND json LIKE {_PLACED} ORDER BY time DESC LIMIT 20"""
_IN_RANGE = "FROM reading WHERE state = 1 AND series_id = ? AND time >= ? AND time < ?"
_LAST_OF_EACH_STEP = """WITH step (n) AS (VALUES {steps})
    SELECT (SELECT id FROM reading WHERE state = 1 AND series_id = ?
        AND time <= ? - n * CAST(? AS {real}) ORDER BY time DESC LIMIT 1) FROM step"""


class Visit(NamedTuple):
    time: float
    value: float | None
    latitude: float
    longitude: float


class Track(NamedTuple):
    visits: list[Visit]  # oldest first
    is_thinned: bool


class _Shape(Struct):
    """A GeoJSON Point, or a Feature that holds one."""

    coordinates: list[float] = []
    geometry: "_Shape | None" = None


class _Feature(Struct):
    feature: _Shape


class _Reading(Struct):
    FeatureOfInterest: _Feature


def place_in(text: str | None) -> tuple[float, float] | None:
    """The latitude and longitude of a reading's own FeatureOfInterest, if that is a point."""
    with suppress(DecodeError, RecursionError, ValueError):
        if text:
            shape = json.decode(text, type=_Reading).FeatureOfInterest.feature
            longitude, latitude, *_ = (shape.geometry or shape).coordinates
            if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
                return latitude, longitude
    return None


def is_coordinate(line: Series) -> bool:
    """Whether it seems to be the latitude or longitude of a node's `position`. The node does not
    say so, and this goes by the usual names, so it may decide only how prominent a series is."""
    words = re.findall("[a-z]+", f"{line.series} {line.property or ''}".lower())
    return bool(line.own_place) and not _COORDINATES.isdisjoint(words)


def fill(db: Database, lines: Sequence[Series], now: float) -> None:
    """Sets `own_place` of lines whose status is filled."""
    latest = now + FUTURE_SECONDS
    dated = {each.id: each for each in lines if each.last_time is not None}
    for id, text in db.among(_BEFORE_LATEST, sorted(dated), latest, 0)[0]:
        dated[id].own_place = place_in(text)
    for age in LOOK_BACK_SECONDS:
        lost = sorted(id for id, each in dated.items() if not each.place())
        for id, text in db.among(_BEFORE_LATEST, lost, latest, age)[0]:
            if earlier := place_in(text):
                since = (dated[id].last_time or 0) - age
                newer = (place_in(row[0]) for row in db.rows(_NEWEST_PLACED, id, since, latest))
                dated[id].own_place = next(filter(None, newer), earlier)


def track(db: Database, line: Series, since: float, until: float, most: int) -> Track:
    """Of a series with over `most` readings, it takes that many, spread evenly in time."""
    ids, is_thinned = set[int](), False
    for part in line.parts():
        within = part.id, since, until
        rows = db.rows(f"SELECT id {_IN_RANGE} LIMIT {most + 1}", *within)
        if len(rows) > most:
            rows, is_thinned = _spread(db, within, most), True
        ids |= {id for (id,) in rows if id is not None}
    query = "SELECT time, value, json FROM line_reading WHERE id IN {}"
    visits = _visits(db.among(query, sorted(ids))[0])
    return Track(sorted(visits, key=lambda visit: visit.time), is_thinned)


def _spread(db: Database, within: tuple[int, float, float], most: int) -> list[tuple[int, ...]]:
    first, last = (
        db.value(f"SELECT time {_IN_RANGE} ORDER BY time {order} LIMIT 1", *within)
        for order in ("ASC", "DESC")
    )
    steps = ", ".join(f"({n})" for n in range(most))
    query = _LAST_OF_EACH_STEP.format(steps=steps, real=db.dialect.real)
    return db.rows(query, within[0], last, (last - first) / most)


def _visits(rows: Iterable[tuple[float, float | None, str]]) -> Iterable[Visit]:
    for time, value, text in rows:
        if place := place_in(text):
            yield Visit(time, value if value is None or abs(value) < LARGEST else None, *place)
