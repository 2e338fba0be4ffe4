"""What a `$filter` is made of, and its value for one series.

Series are tested here and not in SQL, where the case of letters and the order of text would differ
from one database to the next.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import DecodeError, Raw, json
from werkzeug.exceptions import BadRequest
from werkzeug.exceptions import NotImplemented as Lacking

from . import geometry
from .model import FEATURES, KINDS, SINGLE, Described, OwnFeature


class Literal(NamedTuple):
    type: str  # number, boolean, string, time, shape or null
    value: Any


class Property(NamedTuple):
    type: str  # number, string, time or position
    kind: str
    path: tuple[str, ...]  # the property's name, and the keys that lead into it


class Call(NamedTuple):
    """Of a function or an operator."""

    type: str
    name: str
    arguments: tuple["Expression", ...]


Expression = Literal | Property | Call


def _substring(text: str, start: float, length: float = float("inf")) -> str:
    first = int(min(max(start, 0), len(text)))
    return text[first : first + int(min(max(length, 0), len(text)))]


# By name and the types of the arguments: the type of the result, and how to compute it.
FUNCTIONS: dict[tuple[str, ...], tuple[str, Callable[..., Any]]] = {
    ("substringof", "string", "string"): ("boolean", lambda part, whole: part in whole),
    ("contains", "string", "string"): ("boolean", operator.contains),
    ("startswith", "string", "string"): ("boolean", str.startswith),
    ("endswith", "string", "string"): ("boolean", str.endswith),
    ("length", "string"): ("number", len),
    # SensorThings counts from 1 here, unlike OData, and from 0 in `substring`.
    ("indexof", "string", "string"): ("number", lambda whole, part: whole.find(part) + 1),
    ("substring", "string", "number"): ("string", _substring),
    ("substring", "string", "number", "number"): ("string", _substring),
    ("tolower", "string"): ("string", str.lower),
    ("toupper", "string"): ("string", str.upper),
    ("trim", "string"): ("string", str.strip),
    ("concat", "string", "string"): ("string", operator.add),
    ("st_contains", "shape", "position"): ("boolean", geometry.Shape.contains),
    ("st_within", "position", "shape"): ("boolean", lambda at, shape: shape.contains(at)),
}
for _name in ("geo.intersects", "st_intersects"):
    FUNCTIONS[_name, "shape", "position"] = "boolean", geometry.Shape.intersects
    FUNCTIONS[_name, "position", "shape"] = "boolean", lambda at, shape: shape.intersects(at)
_OF_READINGS = {"id": "number", "phenomenonTime": "time", "result": "number"}
_NOT_TEXT = dict.fromkeys(("location", "feature", "observedArea"), "position")
_NOT_TEXT |= {"id": "number", "time": "time"}
_OBJECTS = ("properties", "unitOfMeasurement", "location", "feature", "observedArea")


def find_property(kind: str, written: str) -> Property:
    """The path may go through related entities, as `Datastream/Thing/name` does."""
    path = written.replace("@iot.id", "id").split("/")
    while path[1:] and path[0] in KINDS[kind].links:
        if (link := path.pop(0)) == "Observations":
            raise Lacking(f"This service cannot choose {kind} by their Observations.")
        kind = SINGLE.get(link, link)
    name, keys = path[0], path[1:]
    if name != "id" and name not in KINDS[kind].properties:
        raise BadRequest(f"{kind} have no property {'/'.join(path)!r}.")
    if kind == "Observations" and name in _OF_READINGS and not keys:
        return Property(_OF_READINGS[name], kind, (name,))
    if kind == "Observations" or name.endswith("Time"):
        raise Lacking(f"This service cannot filter or order {kind} by {'/'.join(path)}.")
    if keys and name not in _OBJECTS:
        raise BadRequest(f"{kind} have no property {'/'.join(path)!r}.")
    return Property("string" if keys else _NOT_TEXT.get(name, "string"), kind, tuple(path))


def is_about_readings(expression: Expression) -> bool:
    if isinstance(expression, Call):
        return any(map(is_about_readings, expression.arguments))
    return isinstance(expression, Property) and expression.kind == "Observations"


def is_about_features(expression: Expression) -> bool:
    if isinstance(expression, Call):
        return any(map(is_about_features, expression.arguments))
    return isinstance(expression, Property) and expression.kind == FEATURES


def possible_ids(test: Expression) -> frozenset[int] | None:
    """The only series that can pass, where the test names them."""
    match test:
        case Call(_, "eq", (Property(path=("id",)), Literal(value=int(id)))):
            return frozenset([id])
        case Call(_, "and" | "or" as word, parts):
            named = [ids for ids in map(possible_ids, parts) if ids is not None]
            if word == "and":
                return min(named, key=len, default=None)
            return frozenset().union(*named) if len(named) == len(parts) else None
    return None


def evaluator(expression: Expression) -> Callable[[Described], Any]:
    """A function of what is missing gives None, and a comparison with it is false."""
    if isinstance(expression, Literal):
        return lambda _: expression.value
    if isinstance(expression, Property):
        return _reader(expression)
    parts = [evaluator(argument) for argument in expression.arguments]
    match expression.name:
        case "and":
            return lambda series: all(part(series) for part in parts)
        case "or":
            return lambda series: any(part(series) for part in parts)
        case "not":
            return lambda series: not parts[0](series)
        case "is null":
            return lambda series: parts[0](series) is None
        case "eq" | "gt" | "ge" | "lt" | "le" as name:
            function = getattr(operator, name)
        case name:
            _, function = FUNCTIONS[name, *(argument.type for argument in expression.arguments)]

    def call(series: Described) -> Any:
        values = [part(series) for part in parts]
        return None if None in values else function(*values)

    return call


def _reader(property: Property) -> Callable[[Described], Any]:
    kind, (name, *keys) = KINDS[property.kind], property.path
    columns = {"id": operator.attrgetter("id"), "time": operator.attrgetter("first_hour")}
    whole = columns.get(name) or kind.properties[name]

    def read(row: Described) -> Any:
        if isinstance(row, OwnFeature) and property.kind == FEATURES:
            return _of_own_feature(row, property)
        series = row.series if isinstance(row, OwnFeature) else row
        value = whole(series) if kind.exists(series) else None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if property.type == "position":
            return value and geometry.position(value)
        return None if isinstance(value, dict | list) else value

    return read


def _of_own_feature(feature: OwnFeature, property: Property) -> Any:
    """A source may have written anything. What is not of the property's type is missing."""
    name, *keys = property.path
    value = feature.id if name == "id" else feature.properties.get(name)
    try:
        value = json.decode(value) if isinstance(value, Raw) else value
    except DecodeError:  # a number that no float holds
        return None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if property.type == "position":
        return geometry.position(value)
    return value if name == "id" or isinstance(value, str) else None
