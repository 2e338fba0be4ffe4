"""A request's query options, checked whole before anything is read."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from werkzeug.exceptions import BadRequest
from werkzeug.exceptions import NotImplemented as Lacking

from . import filters
from .expressions import Expression, Property, find_property
from .model import KINDS, SINGLE

DEFAULT_TOP = 100
MAX_TOP = 1_000
MAX_EXPANSIONS = 12
MAX_DEPTH = 5
MAX_ORDER_TERMS = 12
_SUPPORTED = (
    "$filter",
    "$orderby",
    "$top",
    "$skip",
    "$count",
    "$select",
    "$expand",
    "$resultFormat",
    "$skiptoken",
)
_LACKING = ("$search", "$format", "$apply", "$compute", "$levels", "$skipFilter")
_EXPANSION = re.compile(r"([\w/]+)\s*(?:\((.*)\))?", re.DOTALL)

Order = list[tuple[Property, bool]]  # each with whether it is descending; the id is among them


class Options(NamedTuple):
    written: dict[str, str]  # for the link to the next page
    filter: Expression | None
    order: Order
    top: int
    skip: int
    counted: bool
    select: list[str]
    expand: dict[str, "Options"]
    as_arrays: bool

    def size(self) -> int:
        return sum(1 + inner.size() for inner in self.expand.values())


def parse(kind: str, pairs: Iterable[tuple[str, str]], depth: int = 0) -> Options:
    written: dict[str, str] = {}
    for name, value in pairs:
        if name in _LACKING:
            raise Lacking(f"This service lacks {name}.")
        if name in written:
            raise BadRequest(f"{name} is given twice.")
        if name in _SUPPORTED:
            written[name] = value.strip()
        elif name.startswith("$") or depth:
            raise BadRequest(f"There is no option {name!r}. Use {', '.join(_SUPPORTED[:-1])}.")
    if written.get("$count", "false").lower() not in ("true", "false"):
        raise BadRequest("$count is true or false.")
    options = Options(
        written,
        filters.parse(kind, written["$filter"]) if "$filter" in written else None,
        _order(kind, written.get("$orderby")),
        min(_whole(written, "$top", DEFAULT_TOP), MAX_TOP),
        _whole(written, "$skip", 0),
        written.get("$count", "").lower() == "true",
        _select(kind, written["$select"]) if "$select" in written else [],
        _expand(kind, written["$expand"], depth + 1) if "$expand" in written else {},
        "$resultFormat" in written,
    )
    if options.as_arrays:
        _check_result_format(kind, written, depth)
    if options.size() > MAX_EXPANSIONS:
        raise BadRequest(f"$expand names over {MAX_EXPANSIONS} entities.")
    return options


def _check_result_format(kind: str, written: dict[str, str], depth: int) -> None:
    if written["$resultFormat"] != "dataArray":
        raise Lacking("The only $resultFormat of this service is dataArray.")
    if kind != "Observations" or depth or "$expand" in written:
        raise BadRequest("$resultFormat=dataArray is for Observations, and not with $expand.")


def _whole(written: dict[str, str], name: str, default: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text := written.get(name, str(default))):
        raise BadRequest(f"{name} is a whole number, 0 or more.")
    return int(text)


def _order(kind: str, text: str | None) -> Order:
    order: dict[Property, bool] = {}
    default = "phenomenonTime" if kind == "Observations" else "id"
    for term in (default if text is None else text).split(","):
        path, _, direction = " ".join(term.split()).partition(" ")
        if "(" in term:
            raise Lacking("This service orders only by properties.")
        if direction.lower() not in ("", "asc", "desc"):
            raise BadRequest(f"$orderby takes asc or desc, not {direction!r}.")
        by = find_property(kind, "id" if path == "selfLink" else path)  # QGIS offers that
        if kind == "Observations" and by.kind != kind:
            raise Lacking("This service orders Observations by phenomenonTime, result and id.")
        order.setdefault(by, direction.lower() == "desc")
    if len(order) > MAX_ORDER_TERMS:
        raise BadRequest(f"$orderby names over {MAX_ORDER_TERMS} properties.")
    order.setdefault(find_property(kind, "id"), next(iter(order.values())))
    return list(order.items())


def _select(kind: str, text: str) -> list[str]:
    keys = {name: name for name in KINDS[kind].properties}
    keys |= {name: f"{name}@iot.navigationLink" for name in KINDS[kind].links}
    keys |= {name: f"@iot.{name}" for name in ("id", "selfLink")}
    names = [name.strip().removeprefix("@iot.") for name in text.split(",")]
    for name in names:
        if name.partition("/")[0] in keys and name not in keys:
            raise Lacking(f"This service selects only whole properties, not {name}.")
        if name not in (*keys, "*"):
            raise BadRequest(f"{kind} have no property {name!r}.")
    return [] if "*" in names else [keys[name] for name in dict.fromkeys(names)]


def _expand(kind: str, text: str, depth: int) -> dict[str, Options]:
    """`A/B(x)` is read as `A($expand=B(x))`."""
    if depth > MAX_DEPTH:
        raise BadRequest(f"$expand is nested over {MAX_DEPTH} deep.")
    given: dict[str, list[tuple[str, str]]] = {}
    deeper: dict[str, list[str]] = {}
    for item in _split(text, ","):
        match = _EXPANSION.fullmatch(item)
        name, _, rest = match[1].partition("/") if match else (item, "", "")
        if not match or name not in KINDS[kind].links:
            raise BadRequest(f"{kind} have no {name!r} to expand.")
        pairs, inner = given.setdefault(name, []), deeper.setdefault(name, [])
        if rest:
            inner.append(item.partition("/")[2])
        elif match[2]:
            for option in _split(match[2], ";"):
                key, _, value = option.partition("=")
                if key.strip() == "$expand":
                    inner.append(value)
                else:
                    pairs.append((key.strip(), value))
    for name, inner in deeper.items():
        given[name] += [("$expand", ",".join(inner))] if inner else []
    return {name: parse(SINGLE.get(name, name), pairs, depth) for name, pairs in given.items()}


def _split(text: str, separator: str) -> Iterator[str]:
    """At each separator outside brackets and quotes."""
    start, depth, quoted = 0, 0, False
    for index, character in enumerate(text):
        quoted ^= character == "'"
        if not quoted:
            depth += (character == "(") - (character == ")")
            if character == separator and not depth:
                yield text[start:index].strip()
                start = index + 1
    yield text[start:].strip()
