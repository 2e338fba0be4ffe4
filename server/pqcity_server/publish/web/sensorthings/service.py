"""The API's routes."""

from collections.abc import Callable
from contextlib import closing
from threading import Semaphore

from flask import Blueprint, Response, request
from msgspec import json
from werkzeug.exceptions import BadRequest

from ....query.moving import Moving
from ....store import Database
from ..visitors import Audience, open_to, visitor
from . import budget, qgis
from .answer import Answer
from .model import KINDS

MAX_QUERY_BYTES = 16_000
_CONFORMANCE = [
    f"http://www.opengis.net/spec/iot_sensing/1.1/req/{name}"
    for name in ("datamodel", "resource-path/resource-path-to-entities")
]


def routes(connect: Callable[[], Database]) -> Blueprint:
    blueprint = Blueprint("sensorthings", __name__)
    slow_places, moving = Semaphore(budget.SLOW_AT_ONCE), Moving()

    @blueprint.get("/v1.1/", strict_slashes=False)
    @open_to(Audience.PUBLIC)
    def index() -> Response:
        sets = [{"name": kind, "url": f"{request.url_root}v1.1/{kind}"} for kind in KINDS]
        return _response({"value": sets, "serverSettings": {"conformance": _CONFORMANCE}})

    @blueprint.get("/v1.1/<path:path>")
    @open_to(Audience.PUBLIC)
    def resource(path: str) -> Response:
        if len(request.query_string) > MAX_QUERY_BYTES:
            raise BadRequest(f"The query is over {MAX_QUERY_BYTES:,} bytes. Split it.")
        public = visitor().is_public
        with connect() as db, closing(budget.Budget(slow_places if public else None)) as limit:
            answer = Answer(db, f"{request.url_root}v1.1/", limit, moving)
            return _response(answer.resource(path.rstrip("/"), request.args.items(multi=True)))

    return blueprint


def _response(body: object) -> Response:
    if isinstance(body, str):
        return Response(body, mimetype="text/plain")
    text = json.encode(body)
    if qgis.is_client(request.user_agent.string):
        text = qgis.readable(text)
    return Response(text, mimetype="application/json")
