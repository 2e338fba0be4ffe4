"""Who may read the web port, and what a browser may do with its answers."""

import hashlib
import hmac
from urllib.parse import urlsplit

from flask import Flask, Response, request

from pqcity_core import machine

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def guard(app: Flask, password: str | None) -> None:
    """Covers every path, even those that do not exist."""

    @app.before_request
    def admit() -> Response | None:
        if password and not _knows(password):
            challenge = {"WWW-Authenticate": 'Basic realm="pqcity", charset="UTF-8"'}
            text = "Give any user name, and the password under [web] in server.toml.\n"
            return Response(text, 401, challenge, mimetype="text/plain")
        if not password and not _asked_for_loopback():
            text = "Use 127.0.0.1 or localhost, or set a password under [web] in server.toml.\n"
            return Response(text, 403, mimetype="text/plain")
        return None

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response


def _knows(password: str) -> bool:
    """Digests are compared, so that not even the length shows in the time taken."""
    login = request.authorization
    given = login.password if login and login.type == "basic" else None
    digests = (hashlib.sha256(text.encode()).digest() for text in (given or "", password))
    return hmac.compare_digest(*digests)


def _asked_for_loopback() -> bool:
    """Any site can point its own name at 127.0.0.1, but browsers then send that name as Host."""
    try:
        return machine.is_loopback(urlsplit(f"//{request.host}").hostname or "")
    except ValueError:
        return False
