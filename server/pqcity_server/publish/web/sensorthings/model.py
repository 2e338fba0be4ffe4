"""The standard's entities, as the store holds them.

A series is one Datastream, with one Thing, Sensor, ObservedProperty and FeatureOfInterest, and a
Location if its place is known. All six have the series' id.
"""

import re
from typing import Any, NamedTuple

from msgspec import Raw

from pqcity_core.observation import parse_time
from pqcity_core.tabular import timestamp

from ....store import Row
from ...export import members

_INSTANT = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,12})?(Z|[-+]\d\d:\d\d)"
_TIME = re.compile(f"{_INSTANT}(/{_INSTANT})?")
_TYPES = "http://www.opengis.net/def/observationType/OGC-OM/2.0/"
_NAME = "coalesce(s.name, s.node || ' ' || s.series)"
_PROPERTY = "coalesce(s.property, 'unknown')"
_DESCRIPTION = "'Series ' || s.series || ' of ' || s.source || ', signed by ' || s.node"
SERIES = f"""SELECT s.id, {_NAME}, {_DESCRIPTION}, {_PROPERTY}, s.unit, s.longitude, s.latitude,
    s.node, s.source, s.series, s.district FROM series s"""
PLACED = "s.longitude IS NOT NULL AND s.latitude IS NOT NULL"


class Series(NamedTuple):
    id: int
    name: str
    description: str
    property: str
    unit: str | None
    longitude: float | None
    latitude: float | None
    node: str
    source: str
    series: str
    district: str | None


class Column(NamedTuple):
    """What a query can compare and order by: of `reading r`, or of the view `series s`."""

    sql: str
    type: str  # number, string or time


class Kind(NamedTuple):
    links: str  # those that are not in `SINGLE` lead to collections
    fields: str
    columns: dict[str, Column]
    exists: str = "1 = 1"


_ID = Column("s.id", "number")
_NAMED = {"id": _ID, "name": Column(_NAME, "string"), "description": Column(_DESCRIPTION, "string")}
_NAMED |= {
    f"properties/{name}": Column(f"s.{name}", "string")
    for name in ("node", "source", "series", "district")
}
_COMMON = "name description properties"
KINDS = {
    "Things": Kind("Datastreams Locations HistoricalLocations", _COMMON, _NAMED),
    "Locations": Kind(
        "Things HistoricalLocations", f"{_COMMON} encodingType location", _NAMED, PLACED
    ),
    "HistoricalLocations": Kind("Thing Locations", "time", {"id": _ID}, "1 = 0"),
    "Datastreams": Kind(
        "Thing Sensor ObservedProperty Observations",
        f"{_COMMON} unitOfMeasurement observationType observedArea phenomenonTime resultTime",
        _NAMED | {f"unitOfMeasurement/{k}": Column("s.unit", "string") for k in ("name", "symbol")},
    ),
    "Sensors": Kind("Datastreams", f"{_COMMON} encodingType metadata", _NAMED),
    "ObservedProperties": Kind(
        "Datastreams", f"{_COMMON} definition", _NAMED | {"name": Column(_PROPERTY, "string")}
    ),
    "FeaturesOfInterest": Kind("Observations", f"{_COMMON} encodingType feature", _NAMED),
    "Observations": Kind(
        "Datastream FeatureOfInterest",
        "phenomenonTime resultTime result resultQuality validTime parameters",
        {
            "id": Column("r.id", "number"),
            "phenomenonTime": Column("r.time", "time"),
            "result": Column("r.value", "number"),
        },
    ),
}
SINGLE = {
    "Thing": "Things",
    "Sensor": "Sensors",
    "ObservedProperty": "ObservedProperties",
    "Datastream": "Datastreams",
    "FeatureOfInterest": "FeaturesOfInterest",
}


def observation(row: Row) -> dict[str, Any]:
    """No token passes through a float."""
    _, _, key, time, text = row
    written = members(text)
    fields = {
        "@pqcity.observation_id": key,
        "phenomenonTime": _time(written.get("phenomenonTime")) or timestamp(time),
        "resultTime": _time(written.get("resultTime")),
        "result": written.get("result"),
    }
    period, parameters = _time(written.get("validTime")), written.get("parameters")
    optional = {
        "validTime": period if period and "/" in period else None,
        "resultQuality": written.get("resultQuality"),
        "parameters": parameters if bytes(parameters or b"").startswith(b"{") else None,
    }
    return fields | {name: value for name, value in optional.items() if value}


def _time(token: Raw | None) -> str | None:
    """As written if that is the standard's form, which clients insist on; otherwise in UTC."""
    text = bytes(token or b"").decode().strip('"')
    times = [parse_time(end)[0] for end in text.split("/")[:2]]
    if None in times:
        return None
    return text if _TIME.fullmatch(text) else "/".join(timestamp(time or 0) for time in times)


def describe(kind: str, s: Series) -> dict[str, Any]:
    placed = s.longitude is not None and s.latitude is not None
    point = {"type": "Point", "coordinates": [s.longitude, s.latitude]} if placed else None
    origin = {"node": s.node, "source": s.source, "series": s.series, "district": s.district}
    fields: dict[str, Any] = {"name": s.name, "description": s.description, "properties": origin}
    match kind:
        case "Locations":
            fields |= {"encodingType": "application/geo+json", "location": point}
        case "FeaturesOfInterest":
            feature = {"type": "Feature", "geometry": point, "properties": {}}
            fields |= {"encodingType": "application/geo+json", "feature": feature}
        case "Sensors":
            fields |= {"encodingType": "text/plain", "metadata": s.description}
        case "ObservedProperties":
            fields |= {
                "name": s.property,
                "definition": "http://www.opengis.net/def/nil/OGC/0/unknown",
            }
        case "Datastreams":
            fields["unitOfMeasurement"] = {"name": s.unit, "symbol": s.unit, "definition": None}
            fields["observationType"] = _TYPES + "OM_Observation"
    return fields
