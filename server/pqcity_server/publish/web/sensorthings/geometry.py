"""Whether a position lies in a shape that a client wrote as WKT. Degrees count as flat x and y."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from werkzeug.exceptions import BadRequest
from werkzeug.exceptions import NotImplemented as Lacking

Position = tuple[float, float]
Ring = list[Position]

_WKT = re.compile(r"(?:SRID=(\d+);)?\s*([A-Z]+)\s*(.*)", re.DOTALL)
_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:E[-+ ]?\d++)?"  # a + that was not encoded is a space
_POSITION = re.compile(rf"(?<![\d.])({_NUMBER})\s++({_NUMBER})")
_RING = r"\(P(,P){3,}\)"  # with a P for each position
_POLYGON = rf"\({_RING}(,{_RING})*\)"
_FORMS = {"POINT": r"\(P\)", "POLYGON": _POLYGON, "MULTIPOLYGON": rf"\({_POLYGON}(,{_POLYGON})*\)"}


class Shape(NamedTuple):
    """Polygons, each an outer ring and its holes. A point is a ring from itself to itself."""

    polygons: list[list[Ring]]
    is_point: bool

    def intersects(self, at: Position) -> bool:
        return any(_side(rings, at) >= 0 for rings in self.polygons)

    def contains(self, at: Position) -> bool:
        """A polygon does not contain its own edge."""
        if self.is_point:
            return self.intersects(at)
        return any(_side(rings, at) > 0 for rings in self.polygons)


def parse(text: str) -> Shape:
    found = _WKT.fullmatch(text.strip().upper())
    srid, kind, body = found.groups() if found else (None, "", "")
    if srid not in (None, "4326"):
        raise Lacking("This service takes only longitude and latitude, which is SRID=4326.")
    if kind in ("LINESTRING", "MULTILINESTRING", "MULTIPOINT", "GEOMETRYCOLLECTION"):
        raise Lacking("This service takes only a POINT, a POLYGON or a MULTIPOLYGON.")
    outline = "".join(_POSITION.sub("P", body.replace("P", "?")).split())
    if not (kind in _FORMS and re.fullmatch(_FORMS[kind], outline)):
        raise BadRequest("Write a shape like geography'POLYGON((9 48, 10 48, 10 49, 9 48))'.")
    polygons = [
        [ring for part in polygon.split(")") if (ring := _ring(part))]
        for polygon in re.split(r"\)\s*\)", body)
    ]
    return Shape([rings for rings in polygons if rings], kind == "POINT")


def position(geojson: Any) -> Position | None:
    """Of a Point, or of a Feature that holds one."""
    match geojson:
        case {"geometry": dict(point)}:
            return position(point)
        case {"coordinates": [int() | float() as x, int() | float() as y, *_]}:
            return (x, y) if abs(x) <= 180 and abs(y) <= 90 else None
    return None


def _ring(text: str) -> Ring:
    pairs = _POSITION.findall(text)
    ring = [(float(x.replace(" ", "+")), float(y.replace(" ", "+"))) for x, y in pairs]
    return ring + ring[:1]


def _side(rings: list[Ring], at: Position) -> int:
    """1 inside, 0 on an edge, -1 outside. A ray from inside crosses an odd number of edges."""
    (x, y), inside = at, False
    for ring in rings:
        for (x1, y1), (x2, y2) in pairwise(ring):
            if y1 == y2 == y and min(x1, x2) <= x <= max(x1, x2):
                return 0
            if y1 != y2 and min(y1, y2) <= y <= max(y1, y2):
                crossing = x1 if x1 == x2 else x1 + (y - y1) / (y2 - y1) * (x2 - x1)
                if x == crossing:
                    return 0
                inside ^= x < crossing and y < max(y1, y2)
    return 1 if inside else -1
