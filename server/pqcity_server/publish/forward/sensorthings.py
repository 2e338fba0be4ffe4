"""`type = "sensorthings"`: an Observation for each reading, in a Datastream for each series.

Nothing is remembered of the service's ids. Entities are found by name, and an Observation by its
time and `parameters`, so a repeat adds nothing and a correction changes the one that is there.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

from msgspec import DecodeError, Struct, field, json

from pqcity_core.observation import parse_time
from pqcity_core.tabular import timestamp

from ...config.forward import Target
from ...query.readings import Reading
from .. import export
from .http import Answer, Http
from .sender import Failed, InternalError, Item, Outcome, escape

GEOJSON = {"encodingType": "application/geo+json"}
NOWHERE: dict[str, Any] = {"type": "Feature", "geometry": None, "properties": {}}
OBSERVATION_TYPE = "http://www.opengis.net/def/observationType/OGC-OM/2.0/OM_Observation"
UNKNOWN = "http://www.opengis.net/def/nil/OGC/0/unknown"
Link = dict[str, int | str]  # {"@iot.id": 5}


class _Entity(Struct):
    id: int | str = field(name="@iot.id")
    name: str | None = None
    parameters: dict[str, Any] | None = None


class _Page(Struct):
    value: list[_Entity]


class _Refused(Exception):
    pass


class SensorThings(Http):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._links: dict[int, dict[str, Link]] = {}  # for the Observations of each series

    def send(self, items: Sequence[Item]) -> Iterator[Outcome]:
        for item in items:
            try:
                self._put(item)
            except _Refused as refusal:
                yield Outcome([item], str(refusal))
            else:
                yield Outcome([item])

    def _put(self, item: Item) -> None:
        r, written = item.reading, export.members(item.reading.text)
        if r.time is None:
            raise _Refused("it has no readable time")
        # Left out of the cache until this succeeds, in case somebody has deleted the entities.
        links = self._links.pop(r.series.id, None) or self._describe(r)
        end = _instant(written.get("phenomenonTime")) or r.time
        span = "/".join(map(timestamp, sorted({r.time, end})))
        parameters: dict[str, Any] = {"pqcity_id": item.id, "observation_id": r.observation_id}
        if r.flag:
            why = {"value_flag": r.flag, "mark_reason": r.mark_reason}
            parameters |= {"raw_result": written.get("result")} | why
        body = {
            "phenomenonTime": span,
            "resultTime": timestamp(_instant(written.get("resultTime")) or end),
            "result": export.published_result(r, written.get("result")),
            "parameters": parameters,
        }
        place = {"FeatureOfInterest": own} if (own := export.feature_of(r)) else {}
        held = {
            each.id: each.parameters.get("pqcity_id")
            for start in {r.time, item.entry.replaced_time or r.time}
            for each in self._within(links["Datastream"], start, start + abs(end - r.time))
            if each.parameters and each.parameters.get("observation_id") == r.observation_id
        }
        try:
            if item.id not in held.values() and not (held and self._change(min(held), body)):
                self._observe(body | links | place, r.time)
        except _Refused:
            # A service that takes no null result must not go on showing an invalid one.
            if not (r.is_overlaid and r.value is None and all(map(self._delete, held))):
                raise
        self._links[r.series.id] = links

    def _observe(self, fields: dict[str, Any], start: float) -> None:
        try:
            self._post("Observations", fields)
        except InternalError:
            if (span := fields["phenomenonTime"]) == timestamp(start):
                raise
            # django-ogc-sensorthings fails on an interval.
            fields["phenomenonTime"], fields["parameters"]["interval"] = timestamp(start), span
            self._post("Observations", fields)

    def _delete(self, id: int | str) -> bool:
        """False if this account may not."""
        answer = self.request("DELETE", path=_path("Observations", id))
        return answer.status not in (403, 405) and bool(_accepted(answer))

    def _within(self, datastream: Link, start: float, end: float) -> list[_Entity]:
        """To the whole second, since a service may keep no finer times."""
        return self._find(
            _path("Datastreams", datastream["@iot.id"]) + "/Observations",
            f"phenomenonTime ge {timestamp(math.floor(start))} and "
            f"phenomenonTime le {timestamp(math.ceil(end))}",
        )

    def _post(self, kind: str, fields: dict[str, Any]) -> Answer:
        return _accepted(self.request("POST", json.encode(fields), path=f"/{kind}"))

    def _change(self, id: int | str, body: dict[str, Any]) -> bool:
        """False if this account may only add Observations."""
        answer = self.request("PATCH", json.encode(body), path=_path("Observations", id))
        return answer.status not in (403, 405) and bool(_accepted(answer))

    def _describe(self, r: Reading) -> dict[str, Link]:
        name = " | ".join(escape(part, "|") for part in r.series.origin().values() if part)
        name = re.sub(" $", "%20", name)  # a service may strip a name, and then not find it
        origin = r.series.origin() | {"district": r.line.district}
        common = {"name": name, "description": r.line.name or name, "properties": origin}
        place = r.series.longitude, r.series.latitude
        point = None if None in place else {"type": "Point", "coordinates": place}
        located = {"Locations": [common | GEOJSON | {"location": point}]} if point else {}
        feature = point or NOWHERE
        sensor = {"encodingType": "text/html", "metadata": UNKNOWN}
        observed = dict.fromkeys(
            ("name", "description"), (r.line.property or "").strip() or "unknown"
        )
        unit = dict.fromkeys(("name", "symbol"), r.line.unit or "") | {"definition": UNKNOWN}
        datastream = self._existing("Datastreams", name) or self._add(
            "Datastreams",
            **common,
            unitOfMeasurement=unit,
            observationType=OBSERVATION_TYPE,
            Thing=self._entity("Things", common | located),
            Sensor=self._entity("Sensors", common | sensor),
            ObservedProperty=self._entity("ObservedProperties", observed | {"definition": UNKNOWN}),
        )
        subject = self._entity("FeaturesOfInterest", common | GEOJSON | {"feature": feature})
        return {"Datastream": datastream, "FeatureOfInterest": subject}

    def _entity(self, kind: str, fields: dict[str, Any]) -> Link:
        return self._existing(kind, fields["name"]) or self._add(kind, **fields)

    def _existing(self, kind: str, name: str) -> Link | None:
        found = self._find(f"/{kind}", f"name eq {_literal(name)}")
        return next(({"@iot.id": each.id} for each in found if each.name == name), None)

    def _add(self, kind: str, **fields: Any) -> Link:
        answer = self._post(kind, fields)
        if not (found := re.search(rf"{kind}\((?:(\d+)|'?(.+?)'?)\)", unquote(answer.location))):
            raise Failed(f"it did not say where it put a new entity among its {kind}")
        return {"@iot.id": int(found[1]) if found[1] else found[2].replace("''", "'")}

    def _find(self, path: str, condition: str) -> list[_Entity]:
        query = f"$filter={quote(condition, safe='')}&$top=100&$count=false"
        answer = self.request("GET", path=path, query=query)
        try:
            return json.decode(_accepted(answer).body, type=_Page).value
        except DecodeError:
            raise Failed("its answer is not SensorThings. The URL should end in /v1.1") from None


def _accepted(answer: Answer) -> Answer:
    if answer.refusal:
        raise _Refused(answer.refusal)
    return answer


def _instant(token: Any) -> float | None:
    """Of a time as JSON; an interval's end."""
    return parse_time(bytes(token or b"").decode().strip('"').rpartition("/")[2])[0]


def _literal(value: int | str) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def _path(kind: str, id: int | str) -> str:
    return f"/{kind}(" + quote(_literal(id), safe="'") + ")"
