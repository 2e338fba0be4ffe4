"""Finds the observations in any SensorThings response, and the series that each belongs to."""

import hashlib
import json as lenient_json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator

from msgspec import Raw, Struct, field, json

from pqcity_core import native
from pqcity_core.observation import interpret, parse_time, too_deep
from pqcity_core.protocol.limits import MAX_LABEL, MAX_NESTING, MAX_RECORD_BYTES
from pqcity_core.protocol.records import Kind, Record, SeriesInfo

from ...outbox.sink import Earlier
from ...readings.items import Item
from ...readings.jsontext import (
    UNREADABLE,
    Malformed,
    Span,
    Value,
    elements,
    members,
    opener,
    text_of,
)
from .series import (
    Fields,
    Place,
    describe,
    describe_components,
    merge,
    place_of,
    series_in_link,
    series_of,
)

MAX_OBSERVATION_BYTES = 8_000_000  # of a larger one, this much goes to quarantine

_NOT_ENTITIES = {"properties", "parameters", "metadata", "location", "feature", "observedArea"}
_DATASTREAM_MARKS = ("unitOfMeasurement", "unitOfMeasurements", "observationType")
_STRING_OR_SPACE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|\s+')
_ROWS = "row of a data array"
_NONE = Raw()
_READING = int(Kind.READING)
# From the compiled core: a text, whether it has white space, its id, time, Datastream and link.
_Usual = tuple[bytes, bool, str, float, bytes | None, str]


class _Probe(Struct, gc=False):
    result: Raw = _NONE
    id: int | str | None = field(name="@iot.id", default=None)
    plain_id: int | str | None = field(name="id", default=None)
    time: str = field(name="phenomenonTime", default="")
    datastream: Raw = field(name="Datastream", default=_NONE)
    multi: Raw = field(name="MultiDatastream", default=_NONE)
    link: str = field(name="Datastream@iot.navigationLink", default="")


_probe = json.Decoder(_Probe).decode
_usual_observations = native.find("usual_observations")


class Reader:
    """One pass over a file or over a service's pages. Raises `Malformed`.

    An observation that is delimited but is not JSON raises only if `strict`; otherwise it is
    passed on as it stands, since nobody on the node can mend a service.
    """

    def __init__(self, strict: bool) -> None:
        self.described: dict[str, SeriesInfo] = {}
        # For a pass that starts in mid-file: what was captured under an item's key.
        self.earlier: Callable[[Item], Earlier | None] = lambda item: None
        self._strict = strict
        self._expanded: dict[bytes, str] = {}
        self._ties: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._ties:
            self._ties.close()

    def read(
        self,
        values: Iterable[Value],
        series: str = "",
        key: str = "",
        place: Place | None = None,
        depth: int = 0,
    ) -> Iterator[Item]:
        """`values` stand under `key`, inside an entity of that `series` and `place`."""
        for value in values:
            body = None
            if isinstance(value, Raw):
                try:
                    probe = _probe(value)
                    if probe.result and not probe.multi:
                        body = bytes(value)
                        if 32 in body or 10 in body or 13 in body or 9 in body:  # white space
                            body = json.format(body, indent=-1)
                except UNREADABLE:
                    body = None
            if body is None:
                yield from self._search(value, series, key, place, depth + 1)
                continue
            own = self._named_series(probe.datastream, probe.link)
            id = str(probe.id or "")
            if 0 < len(id) <= MAX_LABEL and "\0" not in id and not too_deep(body):
                # What `interpret` would find, without decoding the text again.
                yield Item(Record(_READING, own or series, body), id, parse_time(probe.time)[0])
            else:
                has_id = not {probe.id, probe.plain_id} <= {None, ""}
                yield self._item(body, own or series, has_id)

    def _search(
        self, value: Value, series: str, key: str, place: Place | None, depth: int
    ) -> Iterator[Item]:
        kind = opener(value)
        if depth > MAX_NESTING:
            if self._strict:
                raise Malformed(f"its entities are nested over {MAX_NESTING} deep")
        elif kind == b"[":
            is_held = _usual_observations and isinstance(value, Raw)
            if usual := is_held and _usual_observations(bytes(value)):
                yield from self._usual_items(usual, series)
            else:
                yield from self.read(elements(value), series, key, place, depth)
        elif kind != b"{":
            if isinstance(value, Span) and kind != b'"':
                self._compact(value)
        elif _is_observation(fields := members(value), key):
            owner = self._owner(fields) or series
            if len(value) > 2 * MAX_RECORD_BYTES:
                yield _oversize(value, fields, owner)
            else:
                yield self._item(self._compact(value), owner, _has_id(fields))
        elif "dataArray" in fields:
            yield from self.read(array_rows(fields), self._owner(fields) or series, _ROWS)
        else:
            place = place_of(fields) or place
            if _is_datastream(fields, key):
                multi = key.startswith("Multi") or "unitOfMeasurements" in fields
                series = self._describe(fields, multi, place)
            for name, inner in fields.items():
                if name not in _NOT_ENTITIES and opener(inner) in b"[{":
                    under = key if name == "value" else name
                    yield from self._search(inner, series, under, place, depth + 1)

    def _usual_items(self, found: list[_Usual], series: str) -> Iterator[Item]:
        for text, has_space, id, time, datastream, link in found:
            own = self._named_series(Raw(datastream or b""), link) if datastream or link else ""
            body = json.format(text, indent=-1) if has_space else text
            yield Item(Record(_READING, own or series, body), id, time)

    def _named_series(self, datastream: Raw, link: str) -> str:
        own = self._series(datastream) if datastream else ""
        return series_in_link(link) if not own and link.endswith(")") else own

    def _owner(self, fields: Fields) -> str:
        for key in ("Datastream", "MultiDatastream"):
            if key in fields and (series := self._series(fields[key], key != "Datastream")):
                return series
            if series := series_in_link(text_of(fields.get(key + "@iot.navigationLink"))):
                return series
        return ""

    def _series(self, datastream: Value, multi: bool = False) -> str:
        written = bytes(datastream) if len(datastream) < 1000 and not multi else b""
        if (series := self._expanded.get(written)) is None:
            expanded = opener(datastream) == b"{"
            series = self._describe(members(datastream), multi, None) if expanded else ""
            if written and len(self._expanded) < 2000:
                self._expanded[written] = series
        return series

    def _describe(self, datastream: Fields, multi: bool, place: Place | None) -> str:
        series = series_of(datastream, multi)
        if series and (info := describe(datastream, place)) != SeriesInfo():
            self.described[series] = merge(self.described.get(series, info), info)
            if multi:
                self.described |= describe_components(series, datastream, self.described[series])
        return series

    def _compact(self, value: Value) -> bytes:
        at = value.start if isinstance(value, Span) else None
        body = bytes(value)
        try:
            return json.format(body, indent=-1)
        except UNREADABLE:
            if len(body) > MAX_RECORD_BYTES:
                return body
        try:
            lenient_json.loads(body, parse_int=str)  # takes NaN and half a surrogate pair
        except RecursionError:
            pass
        except ValueError as error:
            if self._strict:
                place = getattr(error, "pos", 0)
                near = body.decode(errors="replace")[max(0, place - 15) : place + 15]
                raise Malformed(f"{near!r} is not valid JSON", at) from None
            return body
        return _STRING_OR_SPACE.sub(rb"\1", body)

    def _item(self, body: bytes, series: str, has_id: bool) -> Item:
        key, time, _, _ = interpret(body)
        if not has_id and (place := self._place_in_tie(series, key, body)) > 1:
            series = f"{series}#{place}"
        return Item(Record(_READING, series, body), key, time)

    def _place_in_tie(self, series: str, key: str, body: bytes) -> int:
        """Rows with no id are known by their time, so of a tie only one can stay in a series."""
        taken, name = 0, series
        while was := self.earlier(Item(Record(_READING, name, body), key)):
            taken, name = taken + 1, f"{series}#{taken + 2}"
            if was.same:
                return taken
        if self._ties is None:
            self._ties = sqlite3.connect("", check_same_thread=False)  # spills to a temporary file
            self._ties.execute(
                "CREATE TABLE row (tie, body, place, PRIMARY KEY (tie, body)) WITHOUT ROWID"
            )
            self._ties.execute("CREATE INDEX places ON row (tie, place)")
        place: int = self._ties.execute(
            "INSERT INTO row SELECT :tie, :body, max(coalesce(max(place), 0), :taken) + 1 FROM row "
            "WHERE tie = :tie ON CONFLICT DO UPDATE SET place = place RETURNING place",
            {"tie": f"{key} {series}", "body": hashlib.sha256(body).digest()[:12], "taken": taken},
        ).fetchone()[0]
        return place


def array_rows(block: Fields) -> Iterator[Raw]:
    """Each row of a data array as an object, its components being the keys."""
    if "components" not in block:
        raise Malformed("a dataArray has no components")
    names = [json.encode(text_of(name)) + b":" for name in elements(block["components"])]
    for row in elements(block["dataArray"]):
        cells = list(elements(row))
        if len(cells) != len(names):
            raise Malformed(f"a dataArray row has {len(cells)} values for {len(names)} components")
        pairs = (name + bytes(cell) for name, cell in zip(names, cells, strict=True))
        yield Raw(b"{%b}" % b",".join(pairs))


def _oversize(value: Value, fields: Fields, series: str) -> Item:
    """Bound for quarantine, so it is copied once and never parsed."""
    body = (
        value.read(value.start, MAX_OBSERVATION_BYTES) if isinstance(value, Span) else bytes(value)
    )
    written = text_of(fields.get("phenomenonTime"))
    key = text_of(fields.get("@iot.id")) or text_of(fields.get("id")) or written
    return Item(Record(_READING, series, body), key or "oversize", parse_time(written)[0])


def _has_id(fields: Fields) -> bool:
    return bool(text_of(fields.get("@iot.id")) or text_of(fields.get("id")))


def _is_observation(fields: Fields, key: str) -> bool:
    if "result" in fields or key == _ROWS:
        return True
    others = {"name", "description", "Observations", *_DATASTREAM_MARKS}
    return "phenomenonTime" in fields and others.isdisjoint(fields) and "Datastream" not in key


def _is_datastream(fields: Fields, key: str) -> bool:
    if "value" in fields:
        return False
    if "Datastream" in key or any(mark in fields for mark in _DATASTREAM_MARKS):
        return True
    if link := text_of(fields.get("@iot.selfLink")):
        return bool(series_in_link(link))
    return "Observations" in fields and "feature" not in fields and not key.startswith("Feature")
