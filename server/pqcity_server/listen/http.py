"""The port that nodes reach, and the serving of it and of the web port."""

import os
import socket
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from flask import Flask, Response, request

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.protocol.receipt import hint, hinted_reason
from pqcity_core.transport import http_server
from pqcity_core.transport.http import COAP_PORT_HEADER, CONTENT_TYPE, FRAMES_PATH

from .inbox import Arrival, Inbox

ANSWER_SECONDS = 20
# At two files a connection, both ports together stay under the usual limit of 1,024 open files.
MAX_CONNECTIONS = 300
MAX_WEB_CONNECTIONS = 128
_STATUS = {
    None: 200,
    Reason.MALFORMED: 400,
    Reason.UNKNOWN_VERSION: 400,
    Reason.OVERSIZE: 413,
    Reason.TOO_MANY_SYNCS: 429,
    Reason.BUSY: 503,
}


def frames_app(inbox: Inbox, fault: Callable[[], str], coap_port: int | None = None) -> Flask:
    """`fault` says why the server is not ingesting, if it is not."""
    app = Flask(__name__, static_folder=None)

    @app.post(FRAMES_PATH)
    def frames() -> Response:
        answers: SimpleQueue[bytes] = SimpleQueue()
        frame = request.get_data()[: MAX_FRAME_BYTES + 1]
        try:
            arrival = Arrival(frame, "http", lambda answer, _: answers.put(answer))
            queued = inbox.put(f"http {request.remote_addr}", arrival)
            answer = answers.get(timeout=ANSWER_SECONDS if queued else 0)
        except Empty:
            answer = hint(frame, Reason.BUSY)
        return Response(answer, _STATUS.get(hinted_reason(answer), 403), content_type=CONTENT_TYPE)

    @app.route(FRAMES_PATH, methods=["HEAD"])
    def probed() -> Response:
        return Response(status=204, headers={COAP_PORT_HEADER: str(coap_port or 0)})

    @app.get("/healthz")
    def healthz() -> Response:
        return Response(f"not ingesting: {why}\n", 503) if (why := fault()) else Response("ok\n")

    return app


def bind(
    host: str, port: int, setting: str, kind: int = socket.SOCK_STREAM, *, shared: bool = False
) -> socket.socket:
    """Of `shared` listeners, one for a single address wins over one for every interface."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if kind == socket.SOCK_STREAM:
            return socket.create_server(
                (host, port), family=family, backlog=1024, reuse_port=shared
            )
        with socket.socket(family, kind) as datagrams:
            datagrams.bind((host, port))
            return datagrams.dup()
    except OSError as error:
        raise PqcityError(
            f"Cannot listen on {host}:{port} ({os.strerror(error.errno or 0)})."
            f" Change `{setting}` in server.toml, or stop what uses the port."
        ) from None


def serve(app: Any, listener: socket.socket, threads: int, *, web: bool = False) -> None:
    """In the background, until the process ends."""
    settings = {
        "threads": threads,
        "connections": MAX_WEB_CONNECTIONS if web else MAX_CONNECTIONS,
        "clear_untrusted_proxy_headers": not web,
        # The web port reads no body. On the other, an oversize frame below this is counted.
        "max_request_body_size": 65_536 if web else 4 * MAX_FRAME_BYTES,
    }
    arguments = app, listener, Event()
    Thread(target=http_server.serve, args=arguments, kwargs=settings, daemon=True).start()
