"""Follows a request's path, and writes what it ends at."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from msgspec import DecodeError, Raw, json
from werkzeug.exceptions import BadRequest, NotFound

from ....query.conditions import Condition, compare
from ....query.moving import WITHOUT_OWN_PLACE, Moving
from ....store import Database
from . import model, options
from .budget import Budget
from .features import FeatureFinder
from .model import FEATURES, KINDS, OWN_FEATURES, SINGLE, Entity, OwnFeature
from .observations import ObservationFinder
from .options import Options
from .series import SeriesFinder

MAX_SEGMENTS = 8
PAGE_BYTES = 8_000_000  # past this or the next, each collection ends early, with a nextLink
PAGE_SECONDS = 3
_SEGMENT = re.compile(r"(\w+)(?:\((.*)\))?")
_COMPONENTS = ["@iot.id", "phenomenonTime", "resultTime", "result"]  # of a dataArray, by default


class Answer:
    def __init__(self, db: Database, root: str, budget: Budget, moving: Moving) -> None:
        self._root, self._budget, self._bytes = root, budget, 0
        self._features = FeatureFinder(db, budget, moving)
        self._series = SeriesFinder(db, budget, self._features)
        self._observations = ObservationFinder(db, budget, self._series, self._features)

    def resource(self, path: str, query: Iterable[tuple[str, str]]) -> object:
        """What to send as JSON, or a string to send as it is."""
        segments = path.removesuffix("/$ref").split("/")
        if len(segments) > MAX_SEGMENTS:
            raise BadRequest(f"The path has over {MAX_SEGMENTS} segments.")
        kind, owner_kind, series_id = "", "", None
        row: Entity | None = None
        owner: Entity | None = None
        for at, segment in enumerate(segments):
            if row and segment in ("id", "@iot.id", *KINDS[kind].properties):
                return _property(kind, row, path.split("/")[at:])
            match = _SEGMENT.fullmatch(segment)
            name, id = match.groups() if match else (segment, None)
            if name not in (KINDS[kind].links if row else () if kind else KINDS):
                raise NotFound(f"There is no {segment!r} here. See {self._root}")
            series_id = model.series_id(row) if row else None
            owner, owner_kind, kind, row = row, kind, SINGLE.get(name, name), None
            if name in SINGLE and id is None and owner:
                row = self._related(name, owner)
            elif id is not None:
                row = self._one(kind, id, series_id)
        chosen = options.parse(kind, query)
        if path.endswith("/$ref"):
            chosen = chosen._replace(select=["@iot.selfLink"], expand={}, as_arrays=False)
        if row and chosen.as_arrays:
            raise BadRequest("$resultFormat=dataArray is for a collection of Observations.")
        if row:
            return self._entity(kind, row, chosen)
        page = self._page(kind, owner_kind, owner, chosen, path)
        return {key or "value": value for key, value in page.items()}

    def _one(self, kind: str, written: str, series_id: int | None) -> Entity:
        ids = [int(written)] if re.fullmatch(r"[0-9]{1,18}", written) else []
        row: Entity | None
        if kind == "Observations":
            row = next(self._observations.load(ids), None)
        elif kind == "FeaturesOfInterest" and ids and ids[0] >= OWN_FEATURES:
            row = next(self._features.load(ids), None)
        else:
            row = next(filter(KINDS[kind].exists, self._series.load(ids)), None)
        if not row or series_id not in (None, model.series_id(row)):
            raise NotFound(f"There is no {kind}({written}) here.")
        return row

    def _related(self, link: str, row: Entity) -> Entity:
        own = model.own_feature(row) if link == "FeatureOfInterest" else None
        return own or self._one(SINGLE[link], str(model.series_id(row)), None)

    def _entity(self, kind: str, row: Entity, chosen: Options) -> Raw:
        self._budget.check()
        path = f"{kind}({row.id})"
        link = self._root + path
        fields = {"@iot.id": row.id, "@iot.selfLink": link} | model.describe(kind, row)
        fields |= {f"{to}@iot.navigationLink": f"{link}/{to}" for to in KINDS[kind].links}
        if chosen.select and not chosen.as_arrays:
            fields = {key: fields[key] for key in chosen.select if key in fields}
        before = self._bytes
        for name, inner in chosen.expand.items():
            if name in SINGLE:
                fields[name] = self._entity(SINGLE[name], self._related(name, row), inner)
            else:
                page = self._page(name, kind, row, inner, f"{path}/{name}")
                fields |= {name + key: value for key, value in page.items()}
        if chosen.as_arrays:
            written = json.encode([fields.get(key) for key in chosen.select or _COMPONENTS])
        else:
            written = json.encode(fields)
        self._bytes = before + len(written)
        return Raw(written)

    def _page(
        self, kind: str, owner_kind: str, owner: Entity | None, chosen: Options, path: str
    ) -> dict[str, Any]:
        """The entities are under the empty key, to which the other keys are suffixes."""
        series_id = model.series_id(owner) if owner else None
        if kind == "Observations":
            found = self._observations.page(series_id, chosen, _belonging(owner_kind, owner))
        else:
            found = self._series.page(kind, series_id, chosen)
        page: dict[str, Any] = {} if found.total is None else {"@iot.count": found.total}
        entities: list[tuple[int, Raw]] = []
        last = None
        for row in found.rows:
            late = chosen.expand and self._budget.spent() > PAGE_SECONDS
            if last and (len(entities) == chosen.top or self._bytes > PAGE_BYTES or late):
                kept = {k: v for k, v in chosen.written.items() if not k.startswith("$skip")}
                query = urlencode(kept | found.onwards[last.id], quote_via=quote, safe="$")
                page["@iot.nextLink"] = f"{self._root}{path}?{query}"
                break
            entities.append((model.series_id(row), self._entity(kind, last := row, chosen)))
        if chosen.as_arrays:
            return page | {"": self._arrays(entities, chosen)}
        return page | {"": [entity for _, entity in entities]}

    def _arrays(self, rows: list[tuple[int, Raw]], chosen: Options) -> list[dict[str, Any]]:
        """One for each Datastream."""
        by_series: dict[int, list[Raw]] = {}
        for series_id, row in rows:
            by_series.setdefault(series_id, []).append(row)
        components = [key.removeprefix("@iot.") for key in chosen.select or _COMPONENTS]
        return [
            {
                "Datastream@iot.navigationLink": f"{self._root}Datastreams({series_id})",
                "components": components,
                "dataArray@iot.count": len(array),
                "dataArray": array,
            }
            for series_id, array in by_series.items()
        ]


def _belonging(owner_kind: str, owner: Entity | None) -> Condition:
    """Of its series' readings. One that brings its own feature does not belong to the series'."""
    if isinstance(owner, OwnFeature):
        return compare("id", "=", owner.reading.id)
    return WITHOUT_OWN_PLACE if owner_kind == FEATURES else Condition()


def _property(kind: str, row: Entity, path: list[str]) -> object:
    """`path` leads into the entity's JSON, and may end in `$value`."""
    keys = path[:-1] if path[-1] == "$value" else path
    fields = dict.fromkeys(KINDS[kind].properties) | model.describe(kind, row)
    value = Raw(json.encode(fields | {"id": row.id, "@iot.id": row.id}))
    for key in keys:
        members = {}
        with suppress(DecodeError):
            members = json.decode(value, type=dict[str, Raw])
        if key not in members:
            raise NotFound(f"There is no {key!r} here.")
        value = members[key]
    if keys == path:
        return {"@iot.id" if keys == ["id"] else keys[-1]: value}
    text = bytes(value).decode()
    return json.decode(text, type=str) if text.startswith('"') else text
