"""Follows a request's path, and writes the entities that it ends at."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, urlencode

from flask import Blueprint, Response, request
from msgspec import Raw, json
from werkzeug.exceptions import BadRequest, NotFound
from werkzeug.exceptions import NotImplemented as Lacking

from ....store import Database, Row
from ...scan import Span
from . import model, observations, options
from .filters import Condition, all_of
from .model import KINDS, SINGLE, Series
from .options import Options

MAX_QUERY_BYTES = 16_000
MAX_SEGMENTS = 8
PAGE_BYTES = 8_000_000  # past this or the next, each collection ends early, with a nextLink
PAGE_SECONDS = 3
SEARCH_SECONDS = 30
_SEGMENT = re.compile(r"(\$?\w+)(?:\((.*)\))?")
_CONFORMANCE = ["http://www.opengis.net/spec/iot_sensing/1.1/req/datamodel"]


def routes(connect: Callable[[], Database]) -> Blueprint:
    blueprint = Blueprint("sensorthings", __name__)

    @blueprint.get("/v1.1/", strict_slashes=False)
    def index() -> Response:
        sets = [{"name": kind, "url": f"{request.url_root}v1.1/{kind}"} for kind in KINDS]
        return _json({"value": sets, "serverSettings": {"conformance": _CONFORMANCE}})

    @blueprint.get("/v1.1/<path:path>")
    def resource(path: str) -> Response:
        if len(request.query_string) > MAX_QUERY_BYTES:
            raise BadRequest(f"The query is over {MAX_QUERY_BYTES:,} bytes. Split it.")
        with connect() as db:
            answer = _Answer(db, f"{request.url_root}v1.1/")
            return _json(answer.resource(path.rstrip("/"), request.args.items(multi=True)))

    return blueprint


def _json(body: object) -> Response:
    return Response(json.encode(body), mimetype="application/json")


class _Answer:
    def __init__(self, db: Database, root: str) -> None:
        self._db, self._root, self._began = db, root, time.monotonic()
        self._bytes = 0
        self._series: dict[int, Row] = {}

    def resource(self, path: str, query: Iterable[tuple[str, str]]) -> object:
        segments = path.split("/")
        if len(segments) > MAX_SEGMENTS:
            raise BadRequest(f"The path has over {MAX_SEGMENTS} segments.")
        kind, row, series_id = "", None, None
        for segment in segments:
            match = _SEGMENT.fullmatch(segment)
            name, id = match.groups() if match else (segment, None)
            if kind and name in ("$ref", "$value", "id", *KINDS[kind].fields.split()):
                raise Lacking(f"This service lacks paths that end in {name}. Use $select.")
            if name not in (KINDS[kind].links.split() if row else () if kind else KINDS):
                raise NotFound(f"There is no {segment!r} here. See {self._root}")
            series_id = _series_id(kind, row) if row else None
            kind, row = SINGLE.get(name, name), None
            if id is not None or name in SINGLE:
                row = self._one(kind, str(series_id) if id is None else id, series_id)
        chosen = options.parse(kind, query)
        if row:
            return self._entity(kind, row, chosen)
        page = self._page(kind, series_id, chosen, path)
        return {key or "value": value for key, value in page.items()}

    def _one(self, kind: str, written: str, series_id: int | None) -> Row:
        row = None
        if re.fullmatch(r"[0-9]{1,18}", written):
            id = int(written)
            if kind == "Observations":
                where, order = Condition(ids=Span(id, id)), [("r.id", False)]
                if observations.find(self._db, where, order, 1, self._began + SEARCH_SECONDS):
                    row = next(observations.load(self._db, [id]), None)
            else:
                row = self._db.row(f"{model.SERIES} WHERE s.id = ? AND {KINDS[kind].exists}", id)
        if not row or series_id not in (None, _series_id(kind, row)):
            raise NotFound(f"There is no {kind}({written}) here.")
        return row

    def _entity(self, kind: str, row: Row, chosen: Options) -> Raw:
        path = f"{kind}({row[0]})"
        link = self._root + path
        fields: dict[str, Any] = {"@iot.id": row[0], "@iot.selfLink": link}
        if kind == "Observations":
            fields |= model.observation(row)
        else:
            fields |= model.describe(kind, Series(*row))
        fields |= {f"{to}@iot.navigationLink": f"{link}/{to}" for to in KINDS[kind].links.split()}
        if chosen.select:
            fields = {key: fields[key] for key in chosen.select if key in fields}
        series_id, before = _series_id(kind, row), self._bytes
        for name, inner in chosen.expand.items():
            if name in SINGLE:
                if series_id not in self._series:
                    self._series[series_id] = self._one("Datastreams", str(series_id), None)
                fields[name] = self._entity(SINGLE[name], self._series[series_id], inner)
            else:
                page = self._page(name, series_id, inner, f"{path}/{name}")
                fields |= {name + key: value for key, value in page.items()}
        written = json.encode(fields)
        self._bytes = before + len(written)
        return Raw(written)

    def _page(self, kind: str, series_id: int | None, chosen: Options, path: str) -> dict[str, Any]:
        """The entities are under the empty key, to which the other keys are suffixes."""
        search = self._observations if kind == "Observations" else self._of_series
        count, rows, onwards = search(kind, series_id, chosen)
        page: dict[str, Any] = {} if count is None else {"@iot.count": count}
        entities: list[Raw] = []
        last = None
        for row in rows:
            late = time.monotonic() > self._began + PAGE_SECONDS and chosen.expand
            if last and (len(entities) == chosen.top or self._bytes > PAGE_BYTES or late):
                kept = {k: v for k, v in chosen.written.items() if not k.startswith("$skip")}
                query = urlencode(kept | onwards[last[0]], quote_via=quote, safe="$")
                page["@iot.nextLink"] = f"{self._root}{path}?{query}"
                break
            entities.append(self._entity(kind, last := row, chosen))
        return page | {"": entities}

    def _observations(self, kind: str, series_id: int | None, chosen: Options) -> "_Found":
        db, where, deadline = self._db, chosen.condition, self._began + SEARCH_SECONDS
        if chosen.skip > observations.MAX_SKIP:
            raise BadRequest(f"$skip is at most {observations.MAX_SKIP:,}. Follow @iot.nextLink.")
        if series_id is not None:
            where = all_of(
                where, Condition("r.series_id = ?", (series_id,), series_ids=frozenset([series_id]))
            )
        count = observations.count(db, where, deadline) if chosen.counted else None
        if "$skiptoken" in chosen.written:
            where = all_of(where, observations.after(chosen.written["$skiptoken"], chosen.order))
        limit = chosen.skip + chosen.top + 1
        found = observations.find(db, where, chosen.order, limit, deadline) if chosen.top else []
        onwards = {row[-1]: {"$skiptoken": observations.token(row)} for row in found[chosen.skip :]}
        return count, observations.load(db, list(onwards)), onwards

    def _of_series(self, kind: str, series_id: int | None, chosen: Options) -> "_Found":
        if "$skiptoken" in chosen.written:
            raise BadRequest("Only Observations take a $skiptoken.")
        own = Condition() if series_id is None else Condition("s.id = ?", (series_id,))
        sql, values, *_ = all_of(own, Condition(KINDS[kind].exists), chosen.condition)
        counting = f"SELECT count(*) FROM series s WHERE {sql}"
        order = ", ".join(
            f"{column} {'DESC NULLS LAST' if falls else 'ASC NULLS FIRST'}"
            for column, falls in chosen.order
        )
        rows = self._db.rows(
            f"{model.SERIES} WHERE {sql} ORDER BY {order} LIMIT ? OFFSET ?",
            *(*values, chosen.top and chosen.top + 1, chosen.skip),
        )
        onwards = {row[0]: {"$skip": str(n)} for n, row in enumerate(rows, chosen.skip + 1)}
        return self._db.value(counting, *values) if chosen.counted else None, rows, onwards


# A count if one was asked for; the page's rows and one more; by id, the options that lead past it.
_Found = tuple[int | None, Iterable[Row], dict[int, dict[str, str]]]


def _series_id(kind: str, row: Row) -> int:
    return int(row[1] if kind == "Observations" else row[0])
