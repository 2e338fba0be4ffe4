"""The standard's entities, as the store holds them.

A series is one Datastream, with one Thing, Sensor, ObservedProperty and FeatureOfInterest. If its
position is known it also has a Location and a HistoricalLocation. All have the series' id.
A reading that brings a FeatureOfInterest of its own has that one, under `OWN_FEATURES` plus its id.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Raw

from pqcity_core.observation import parse_time
from pqcity_core.tabular import timestamp

from ....query.readings import Reading
from ....query.series import Series
from ...export import feature_of, members, published_result

_INSTANT = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,12})?(Z|[-+]\d\d:\d\d)"
_TIME = re.compile(f"{_INSTANT}(/{_INSTANT})?")
OWN_FEATURES = (
    2**52
)  # above every id of a series, and with a reading's id still exact in JavaScript


class OwnFeature(NamedTuple):
    id: int
    series: Series
    reading: Reading
    properties: dict[str, Any]


FEATURES = "FeaturesOfInterest"
Described = Series | OwnFeature  # what a filter tests outside SQL
Entity = Series | Reading | OwnFeature  # for the public, a series has no node and no source


class Kind(NamedTuple):
    """An entity set. The properties of an Observation come from `observation`."""

    links: tuple[str, ...]  # those that are not in `SINGLE` lead to collections
    properties: dict[str, Callable[[Series], Any]]
    exists: Callable[[Series], bool] = lambda _: True


def _point(s: Series) -> dict[str, Any] | None:
    if s.longitude is None or s.latitude is None:
        return None
    return {"type": "Point", "coordinates": [s.longitude, s.latitude]}


def _name(s: Series) -> str:
    if s.name is not None:
        return s.name
    return f"{s.node} {s.series}" if s.node else s.series


def _description(s: Series) -> str:
    return f"Series {s.series}" + (f" of {s.source}, signed by {s.node}" if s.node else "")


def _origin(s: Series) -> dict[str, str | None]:
    fleet = {"node": s.node, "source": s.source} if s.node else {}
    return fleet | {"series": s.series, "district": s.district}


def _always(value: str) -> Callable[[Series], str]:
    return lambda _: value


_NAMED = {"name": _name, "description": _description, "properties": _origin}
_GEOJSON = {"encodingType": _always("application/geo+json")}
_DATASTREAM = {
    "unitOfMeasurement": lambda s: {"name": s.unit, "symbol": s.unit, "definition": None},
    "observationType": _always(
        "http://www.opengis.net/def/observationType/OGC-OM/2.0/OM_Observation"
    ),
    "observedArea": _point,
    "phenomenonTime": lambda _: None,
    "resultTime": lambda _: None,
}
_OBSERVED_PROPERTY = {
    "name": lambda s: "unknown" if s.property is None else s.property,
    "definition": _always("http://www.opengis.net/def/nil/OGC/0/unknown"),
}
_FEATURE = {"feature": lambda s: {"type": "Feature", "geometry": _point(s), "properties": {}}}
_OBSERVATION = "phenomenonTime resultTime result resultQuality validTime parameters"
KINDS = {
    "Things": Kind(("Datastreams", "Locations", "HistoricalLocations"), {**_NAMED}),
    "Locations": Kind(
        ("Things", "HistoricalLocations"),
        {**_NAMED, **_GEOJSON, "location": _point},
        lambda s: bool(_point(s)),
    ),
    "HistoricalLocations": Kind(
        ("Thing", "Locations"),
        {"time": lambda s: timestamp(s.first_hour or 0)},
        lambda s: s.first_hour is not None and bool(_point(s)),
    ),
    "Datastreams": Kind(
        ("Thing", "Sensor", "ObservedProperty", "Observations"), {**_NAMED, **_DATASTREAM}
    ),
    "Sensors": Kind(
        ("Datastreams",),
        {**_NAMED, "encodingType": _always("text/plain"), "metadata": _description},
    ),
    "ObservedProperties": Kind(("Datastreams",), {**_NAMED, **_OBSERVED_PROPERTY}),
    "FeaturesOfInterest": Kind(("Observations",), {**_NAMED, **_GEOJSON, **_FEATURE}),
    "Observations": Kind(
        ("Datastream", "FeatureOfInterest"), dict.fromkeys(_OBSERVATION.split(), lambda _: None)
    ),
}
SINGLE = {
    "Thing": "Things",
    "Sensor": "Sensors",
    "ObservedProperty": "ObservedProperties",
    "Datastream": "Datastreams",
    "FeatureOfInterest": "FeaturesOfInterest",
}


def describe(kind: str, row: Entity) -> dict[str, Any]:
    """An entity's properties, less the optional ones that it lacks."""
    if isinstance(row, OwnFeature):
        return row.properties
    if not isinstance(row, Series):
        return observation(row)
    values = {name: of(row) for name, of in KINDS[kind].properties.items()}
    return {name: value for name, value in values.items() if value is not None}


def series_id(row: Entity) -> int:
    return row.id if isinstance(row, Series) else row.series.id


def own_feature(row: Entity | None) -> OwnFeature | None:
    if isinstance(row, Reading) and (properties := feature_of(row)):
        return OwnFeature(OWN_FEATURES + row.id, row.series, row, properties)
    return None


def observation(reading: Reading) -> dict[str, Any]:
    """No token passes through a float."""
    written = members(reading.text)
    fields: dict[str, Any] = {
        "@pqcity.observation_id": reading.observation_id,
        "phenomenonTime": _time(written.get("phenomenonTime")) or timestamp(reading.time or 0),
        "resultTime": _time(written.get("resultTime")),
        "result": published_result(reading, written.get("result")),
    }
    if reading.flag:
        fields["@pqcity.raw_result"] = written.get("result")
        fields["@pqcity.value_flag"] = reading.flag
        fields["@pqcity.mark_reason"] = reading.mark_reason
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
