"""What a Datastream says about its series, read leniently: services stray from the standard."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import zip_longest
from math import isfinite
from typing import Any
from urllib.parse import unquote

from msgspec import json, structs

from pqcity_core.protocol.limits import MAX_LABEL
from pqcity_core.protocol.records import SeriesInfo

from ...readings.jsontext import UNREADABLE, WINDOW, Value, text_of

Fields = Mapping[str, Value]
Described = dict[str, SeriesInfo]  # by series
Place = tuple[float, float]  # longitude, latitude

MULTI = "multi-"  # MultiDatastreams number themselves apart from Datastreams
MAX_COMPONENTS = 100  # a result with more stays whole
_NO_DATA_KEYS = {"nodatavalue", "nodata", "missingvalue", "fillvalue"}  # in letters alone
_UNIT_KEYS = ("symbol", "unit", "name")
_LINK = re.compile(r"/(Multi)?Datastreams\(([^)]+)\)(?:/Observations)?/?$", re.IGNORECASE)


def series_in_link(link: str) -> str:
    match = _LINK.search(link)
    if not match:
        return ""
    written = unquote(match[2])
    return (MULTI if match[1] else "") + written.removeprefix("'").removesuffix("'")


def series_of(datastream: Fields, multi: bool) -> str:
    if id := text_of(datastream.get("@iot.id") or datastream.get("id")):
        return MULTI + id if multi else id
    link = text_of(datastream.get("@iot.selfLink"))
    return series_in_link(link) or text_of(datastream.get("name"))[:MAX_LABEL]


def describe(datastream: Fields, place: Place | None) -> SeriesInfo:
    """`place` is that of the Thing around the Datastream, if there is one."""
    place = place or _point(_load(datastream, "Thing")) or _point(_load(datastream, "observedArea"))
    unit = _load(datastream, "unitOfMeasurement") or _load(datastream, "unitOfMeasurements")
    observed = _load(datastream, "ObservedProperty") or _load(datastream, "ObservedProperties")
    return SeriesInfo(
        name=_words(_load(datastream, "name")),
        property=_words(observed, "name"),
        unit=_words(unit, *_UNIT_KEYS),
        longitude=place[0] if place else None,
        latitude=place[1] if place else None,
        no_data=_no_data(_load(datastream, "properties")),
    )


def component_series(series: str, index: int) -> str:
    return f"{series}[{index}]"


def is_component(series: str) -> bool:
    return series.startswith(MULTI) and series.endswith("]")


def describe_components(series: str, datastream: Fields, whole: SeriesInfo) -> Described:
    """A MultiDatastream lists its units and properties in the order of its components."""
    lists = (_load(datastream, key) for key in ("unitOfMeasurements", "ObservedProperties"))
    pairs = zip_longest(
        *(each[:MAX_COMPONENTS] if isinstance(each, list) else [] for each in lists)
    )
    found = {}
    for index, (unit, observed) in enumerate(pairs):
        property = _words(observed, "name")
        name = f"{whole.name or series}: {property or index}"[:MAX_LABEL]
        found[component_series(series, index)] = structs.replace(
            whole, name=name, property=property, unit=_words(unit, *_UNIT_KEYS)
        )
    return found


def place_of(entity: Fields) -> Place | None:
    return _point(_load(entity, "Locations") or _load(entity, "location"))


def merge(known: SeriesInfo, more: SeriesInfo) -> SeriesInfo:
    return structs.replace(
        known, **{k: v for k, v in structs.asdict(more).items() if v is not None}
    )


def _load(entity: Fields, key: str) -> Any:
    value = entity.get(key)
    try:
        return json.decode(bytes(value)) if value and len(value) <= WINDOW else None
    except UNREADABLE:
        return None


def _no_data(properties: Any) -> float | None:
    """The standard has no field for it. HydroServer's is `noDataValue`, among the properties."""
    for key, value in properties.items() if isinstance(properties, dict) else ():
        if re.sub("[^a-z]", "", key.lower()) in _NO_DATA_KEYS and not isinstance(value, bool):
            with suppress(TypeError, ValueError, OverflowError):
                if isfinite(number := float(value)):
                    return number
    return None


def _words(value: Any, *keys: str) -> str | None:
    words = []
    for one in value if isinstance(value, list) else [value]:
        choices = map(one.get, keys) if isinstance(one, dict) else [one]
        words += [word for word in choices if isinstance(word, str) and word][:1]
    return ", ".join(words)[:MAX_LABEL] or None


def _point(value: Any) -> Place | None:
    """The first position of a Thing, a Location or GeoJSON, if it can be in degrees."""
    while value:
        match value:
            case [int() | float() | str() as x, int() | float() | str() as y, *_]:
                with suppress(ValueError, OverflowError):
                    if abs(float(x)) <= 180 and abs(float(y)) <= 90:
                        return float(x), float(y)
                break
            case [first, *_]:
                value = first
            case dict():
                inner = ("Locations", "location", "geometry", "coordinates")
                value = next(filter(None, map(value.get, inner)), None)
            case _:
                break
    return None
