"""Who may read the web port, and what a browser may do with its answers."""

import time
from collections.abc import Callable
from threading import BoundedSemaphore
from urllib.parse import urlsplit

from flask import Flask, Response, g, request

from pqcity_core import machine

from ...config import ServerConfig
from ...query.restricted import Share
from .guesses import SECONDS_A_GUESS, Guesses, Verdict, client_address
from .visitors import PUBLIC, Audience, Visitor, audience_of

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
PUBLIC_HEADERS = {  # so that maps on other sites can read the API
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
}
PUBLIC_AT_ONCE = 6  # requests; the port's other threads stay free for those with the password
COOKIE, COOKIE_SECONDS = "pqcity-browser", 365 * 86400


def guard(app: Flask, settings: Callable[[], ServerConfig], secret: str) -> None:
    """Covers every path, even those that do not exist. Cookies last as long as `secret` does."""
    web = settings().web
    password, proxies = web.password, web.proxies
    guesses = Guesses(password or "", secret)
    public_places = BoundedSemaphore(PUBLIC_AT_ONCE)

    def is_open() -> bool:
        """Whether the public has anything to see here."""
        return (web.public_api and is_api()) or any(rule.public for rule in settings().series)

    @app.before_request
    def admit() -> Response | None:
        if not password:
            g.visitor = Visitor(None)
            text = "Use 127.0.0.1 or localhost, or set a password under [web] in server.toml."
            return None if _asked_for_loopback() else _refusal(403, text)
        if not (refusal := check_password()):
            g.visitor = Visitor(None)
            return None
        audience = audience_of(request.endpoint)
        if audience is Audience.ANYONE:
            return None
        if audience > Audience.PUBLIC or not is_open():
            return refusal
        g.visitor = Visitor(Share(unless_private=True)) if web.public_api and is_api() else PUBLIC
        if request.endpoint == "static":  # a browser asks for several at once
            return None
        g.holds_public_place = public_places.acquire(blocking=False)
        busy = _refusal(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        return None if g.holds_public_place else busy

    def check_password() -> Response | None:
        verdict, login = Verdict.WRONG, request.authorization
        if login and login.type == "basic":
            cookie = request.cookies.get(COOKIE, "")
            known = guesses.is_ours(cookie)
            hops = request.remote_addr or "::", request.headers.get("X-Forwarded-For", "")
            client = cookie if known else client_address(*hops, proxies)
            verdict = guesses.check(client, login.password or "", time.monotonic())
            g.earns_cookie = verdict is Verdict.RIGHT and not known
        if verdict is Verdict.TOO_MANY:
            text = "Too many wrong passwords came from this address. Try again in a minute."
            return _refusal(429, text, {"Retry-After": str(SECONDS_A_GUESS)})
        if verdict is Verdict.WRONG:
            text = "Give any user name, and the password under [web] in server.toml."
            return _refusal(
                401, text, {"WWW-Authenticate": 'Basic realm="pqcity", charset="UTF-8"'}
            )
        return None

    @app.after_request
    def restrict(response: Response) -> Response:
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        if is_api() and is_open():
            response.headers.update(PUBLIC_HEADERS)
        if g.get("earns_cookie"):
            response.set_cookie(
                *(COOKIE, guesses.new_cookie(), COOKIE_SECONDS),
                secure=request.is_secure,
                httponly=True,
                samesite="Lax",
            )
        return response

    @app.teardown_request
    def leave(_: BaseException | None) -> None:
        if g.pop("holds_public_place", False):
            public_places.release()


def is_api() -> bool:
    return f"{request.path}/".startswith("/v1.1/")


def came_through_proxy() -> bool:
    return any(
        name.lower().startswith(("x-forwarded-", "forwarded")) for name, _ in request.headers
    )


def _refusal(status: int, text: str, headers: dict[str, str] | None = None) -> Response:
    return Response(f"{text}\n", status, headers, mimetype="text/plain")


def _asked_for_loopback() -> bool:
    """Any site can point its own name at 127.0.0.1, but browsers then send that name as Host."""
    try:
        return machine.is_loopback(urlsplit(f"//{request.host}").hostname or "")
    except ValueError:
        return False
