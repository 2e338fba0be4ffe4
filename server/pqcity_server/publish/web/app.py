"""Puts the web port together."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from flask import Flask, Response, jsonify
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.proxy_fix import ProxyFix

from ... import store
from ...config import ServerConfig
from . import access, metrics, page
from .overview import Watch
from .sensorthings import service

log = logging.getLogger(__name__)


def create(folder: Path, settings: ServerConfig, healthy: Callable[[], bool]) -> Flask:
    """Each request opens a read-only connection of its own."""
    app = Flask(__name__)
    # These two headers change nothing but the links in their own sender's answer.
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=0, x_proto=1, x_prefix=1)  # type: ignore[method-assign]
    access.guard(app, settings.web.password)
    connect = partial(store.connect, folder, settings.database, read_only=True)
    watch = Watch()
    app.register_blueprint(page.routes(connect, watch, healthy))
    app.register_blueprint(metrics.routes(connect, watch, healthy))
    app.register_blueprint(service.routes(connect))

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        response = jsonify(code=error.code, type="error", message=error.description)
        response.status_code = error.code or 500
        response.headers.extend(pair for pair in error.get_headers() if pair[0] == "Allow")
        return response

    @app.errorhandler(store.Unavailable)
    def wait(error: store.Unavailable) -> tuple[Response, int]:
        log.warning("the web port cannot read the database: %s", error)
        return jsonify(code=503, type="error", message="The database is out of reach."), 503

    return app


def url(settings: ServerConfig) -> str:
    host = settings.host if settings.web.listen in ("0.0.0.0", "::") else settings.web.listen
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.web_port}/"
