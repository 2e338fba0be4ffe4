"""Puts the web port together."""

import logging
import time
from contextlib import suppress
from functools import partial
from threading import Thread

from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException, ServiceUnavailable
from werkzeug.middleware.proxy_fix import ProxyFix

from pqcity_core import machine

from ... import store
from ...config import ServerConfig
from ...query import overview, restricted
from . import access, metrics, pages
from .pages.site import Server, Site
from .sensorthings import service
from .shared_survey import SharedSurvey
from .visitors import Audience, open_to

__all__ = ["THREADS", "Server", "create", "url"]
log = logging.getLogger(__name__)
THREADS = 14  # the public, the downloads and a proof may take 11 of them


def create(server: Server) -> Flask:
    """Each request opens a read-only connection of its own."""
    settings, app = server.settings(), Flask(__name__)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    # These two headers change nothing but the links in their own sender's answer.
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=0, x_proto=1, x_prefix=1)  # type: ignore[method-assign]
    access.guard(app, server.folder, server.settings, server.secret)
    open_to(Audience.PUBLIC)(app.view_functions["static"])
    connect = partial(store.connect, server.folder, settings.database, read_only=True)

    def survey() -> overview.Overview:
        with connect() as db:
            return overview.survey(db, server.folder, time.time())

    shared = SharedSurvey(survey)
    site = Site(server, connect, shared.look)
    app.register_blueprint(pages.routes(site))
    app.register_blueprint(metrics.routes(site))
    app.register_blueprint(service.routes(site.connect))

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        if "text/html" in request.accept_mimetypes.values() and not access.is_api():
            response = Response(site.render("error.html", time.time(), error=error))
        else:
            response = jsonify(code=error.code, type="error", message=error.description)
        response.status_code = error.code or 500
        response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
        return response

    @app.errorhandler(store.Unavailable)
    def wait(error: store.Unavailable) -> Response:
        log.warning("the web port cannot read the database: %s", error)
        return refuse(ServiceUnavailable("The database is out of reach."))

    Thread(target=_survey_early, args=[shared], name="survey", daemon=True).start()
    return app


def url(settings: ServerConfig) -> str:
    host = settings.host if settings.web.listen in ("0.0.0.0", "::") else settings.web.listen
    is_plain_here = host != settings.web.listen and machine.is_loopback(host)
    scheme = "https" if settings.web.speaks_tls and not is_plain_here else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{settings.web_port}/"


def _survey_early(shared: SharedSurvey[overview.Overview]) -> None:
    """So that the first visitor to a large city does not wait for it."""
    with suppress(store.Unavailable):
        shared.look()
    restricted.relations()
