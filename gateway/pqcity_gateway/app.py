"""The gateway's HTTP interface. A 201 means that the readings are in the outbox, on disk."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from urllib.parse import parse_qsl, quote, urlencode

from flask import Flask, Response, jsonify, request
from msgspec import json
from werkzeug.exceptions import (
    BadRequest,
    Forbidden,
    HTTPException,
    NotFound,
    RequestEntityTooLarge,
    ServiceUnavailable,
    Unauthorized,
)

from pqcity_core.observation import interpret
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport.http import CONTENT_TYPE, FRAMES_PATH
from pqcity_node.inputs.base.tally import count_unusable
from pqcity_node.inputs.sensorthings.series import series_in_link
from pqcity_node.outbox.sink import OutboxFull, Sink
from pqcity_node.readings import clock
from pqcity_node.readings.decode import MAX_MESSAGE_BYTES
from pqcity_node.readings.items import Item
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import stream_items
from pqcity_node.readings.redaction import may_name_a_password

from . import posts
from .config import PostRule
from .devices import Devices
from .relay import Relay

SOURCE, RELAY = "http", "relay"
MAX_KEYS = 4  # that are tried, of those in a form
_ROOT = "/<any('v1.0', 'v1.1'):version>"
_View = Callable[..., tuple[Response, int]]


def create_app(sink: Sink, devices: Devices, relay: Relay | None) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_FRAME_BYTES
    app.url_map.strict_slashes = False
    worker = ThreadPoolExecutor(1)

    def on_one_thread(view: _View) -> _View:
        """A body takes many times its size to read, and each thread's heap would stay that big."""
        return wraps(view)(
            lambda **parts: worker.submit(copy_context().run, partial(view, **parts)).result()
        )

    def device(*forms: bytes) -> str:
        """A weather station can send no header, so its key may be the password in a form."""
        given = request.authorization
        keys = [given.token or given.password or ""] if given else []
        name = devices.identify(*keys, *(key for form in forms for key in _passwords_in(form)))
        if name is None:
            raise Unauthorized("Send this device's key as `Authorization: Bearer KEY`.")
        if not name and _is_from_a_web_page():
            raise Forbidden("A web page needs a device's key.")  # any site can reach loopback
        return name

    def store(items: Iterable[Item]) -> None:
        if relay:  # which clears a trouble that has passed
            sink.report(RELAY, relay.trouble())
        try:
            sink.capture(SOURCE, items)
        except OutboxFull:
            raise ServiceUnavailable("The outbox is full. Send it again.", retry_after=60) from None

    @app.post(f"{_ROOT}/Observations")
    @app.post(f"{_ROOT}/<path:owner>/Observations/")
    def observation(version: str, owner: str = "") -> Response:
        name, datastream = device(), series_in_link("/" + quote(owner, safe="()'"))
        if owner and not datastream:
            raise NotFound("POST to Observations or Datastreams(ID)/Observations.")
        item = posts.observation(request.get_data(), name, datastream, clock.now())
        store([item])
        return Response(status=201, headers={"Location": _location(version, item)})

    @app.post(f"{_ROOT}/CreateObservations")
    @on_one_thread
    def create_observations(version: str) -> tuple[Response, int]:
        name = device()
        rows = posts.data_arrays(request.get_data(), name, clock.now())
        store(filter(None, rows))
        links = (json.encode(_location(version, row) if row else "error") for row in rows)
        return Response(_json_array(links), content_type="application/json"), 201

    @app.route("/", methods=["GET", "POST"])
    @app.route("/<path:topic>", methods=["GET", "POST"])
    @on_one_thread
    def plain_message(topic: str = "") -> tuple[Response, int]:
        is_read = request.method == "HEAD" or (request.method == "GET" and not request.args)
        if is_read or re.match(r"v1(\.[01])?(/|$)", topic):
            raise NotFound("POST to Observations or Datastreams(ID)/Observations.")
        if re.search(r"=.*&\w+=", topic[:2000]):
            raise BadRequest("The form has become part of the path. End the path with a ?.")
        body, topic = _body() or request.query_string, topic.strip("/")
        name = device(request.query_string, body)
        rule = devices.config.post_rule_for(topic) or PostRule()
        readings, cases = map_message(rule, body, clock.now(), topic, prefix=name)
        store(stream_items(readings, rule))
        count_unusable(sink, SOURCE, [case.at(f"/{topic}") for case in cases])
        if cases and not readings:
            refusal = RequestEntityTooLarge if len(body) > MAX_MESSAGE_BYTES else BadRequest
            raise refusal(f"The message gives no reading: {cases[-1]}.")
        status = 200 if request.method == "GET" else 201
        return jsonify(readings=len(readings), unusable=len(cases)), status

    @app.post(FRAMES_PATH)
    def frames() -> Response:
        if not relay:
            raise NotFound("This gateway does not relay.")
        try:
            answer = relay.exchange(request.get_data(), request.remote_addr or "")
        finally:
            sink.report(RELAY, relay.trouble())
        return Response(answer, content_type=CONTENT_TYPE)

    @app.get("/healthz")
    def healthz() -> Response:
        return jsonify(status="ok")

    @app.errorhandler(HTTPException)
    def refusal(error: HTTPException) -> Response:
        response = jsonify(code=error.code, message=error.description)
        response.status_code = error.code or 500
        response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
        if error.code == 401:
            response.headers["WWW-Authenticate"] = 'Basic realm="pqcity"'
        return response

    return app


def _json_array(elements: Iterable[bytes]) -> bytes:
    """Holds no list of them, which would take several times the array's size."""
    array = bytearray()
    for element in elements:
        array += b"," + element
    return b"".join((b"[", memoryview(array)[1:], b"]"))


def _body() -> bytes:
    if request.mimetype == "multipart/form-data":
        return urlencode(list(request.form.items(multi=True))).encode()
    return request.get_data()


def _passwords_in(form: bytes) -> list[str]:
    pairs = parse_qsl(form[:MAX_MESSAGE_BYTES].decode(errors="replace"))
    return [value.strip() for name, value in pairs if may_name_a_password(name)][:MAX_KEYS]


def _is_from_a_web_page() -> bool:
    """A page's GET has no Origin. "none" is an address that the user typed."""
    headers = request.headers
    return (
        "Origin" in headers
        or "Referer" in headers
        or headers.get("Sec-Fetch-Site", "none") != "none"
    )


def _location(version: str, item: Item) -> str:
    key = interpret(item.record.body).key
    written = key if re.fullmatch(r"[0-9]+", key) else f"'{quote(key, safe=':')}'"
    return f"{request.host_url[:300]}{version}/Observations({written})"
