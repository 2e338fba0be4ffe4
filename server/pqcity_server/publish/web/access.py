"""Who may read the web port, and what a browser may do with its answers."""

import logging
from collections.abc import Callable
from pathlib import Path
from threading import BoundedSemaphore
from urllib.parse import urlsplit

from flask import Flask, Response, g, request

from pqcity_core import machine
from pqcity_core.errors import PqcityError

from ...config import ServerConfig, accounts
from ...config.accounts import Accounts
from ...query.restricted import Share
from .guesses import SECONDS_A_GUESS, Verdict, client_address, is_among
from .logins import Logins, visitor_with
from .visitors import PUBLIC, Audience, Visitor, audience_of, open_to, visitor

log = logging.getLogger(__name__)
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
PUBLIC_FRONT = "map"
COOKIE, COOKIE_SECONDS = "pqcity-browser", 365 * 86400
_LOOPBACK = "127.0.0.0/8", "::1"


def guard(app: Flask, folder: Path, settings: Callable[[], ServerConfig], secret: str) -> None:
    """Covers every path, even those that do not exist. Cookies last as long as `secret` does."""
    door = _Door(folder, settings, secret)
    app.before_request(door.admit)
    app.after_request(door.restrict)
    app.teardown_request(door.leave)

    @app.get("/login")
    @open_to(Audience.DISTRICTS)
    def login() -> Response:
        """A browser that logs in at the top of the port sends its password to all of it,
        unless the address holds the password, which a relative redirect would keep there."""
        is_proxied = settings().web.proxies or "X-Forwarded-For" in request.headers
        is_direct = _asked_for_loopback() and not is_proxied
        return _redirect(request.url_root if is_direct else "./")


class _Door:
    def __init__(self, folder: Path, settings: Callable[[], ServerConfig], secret: str) -> None:
        self._folder, self._settings, self._web = folder, settings, settings().web
        self._needs_login = self._web.expects_others  # it never goes back while the server runs
        self._logins = Logins(self._web.password, secret)
        self._public_places = BoundedSemaphore(PUBLIC_AT_ONCE)

    def admit(self) -> Response | None:
        """Sets the request's visitor, or refuses it."""
        audience = audience_of(request.endpoint)
        try:
            known = accounts.load(self._folder)
        except (PqcityError, OSError) as error:
            log.warning("%s", error)
            self._needs_login = True  # even once the file has been moved away
            return _refusal(503, "The accounts cannot be read. The server's log says why.")
        if needs_login(self._settings(), known):
            self._needs_login = True
        if not self._needs_login:
            g.visitor, g.is_taken_for_local = Visitor(None), True
            text = "Use 127.0.0.1 or localhost, or add an account with `pqcity server user add`."
            return None if _asked_for_loopback() else _refusal(403, text)
        if audience is Audience.ANYONE:
            return None
        found = self._identify(known)
        if isinstance(found, Response):
            return found
        if found is None:
            return self._admit_public(audience)
        g.visitor = found
        if found.audience < audience:
            return _refusal(403, "This is about the whole city, and your account sees only a part.")
        return None

    def _identify(self, known: Accounts) -> Visitor | Response | None:
        """None if the request claims to be nobody. A wrong password is refused even where none is
        needed, or a script would take the public series for all."""
        if name := self._named_by_proxy():
            return visitor_with(account) if (account := known.get(name)) else None
        if not (login := request.authorization) or login.type != "basic":
            return None
        if not self._is_private_line():
            return self._ask_to_log_in()
        verdict, found, g.new_cookie = self._logins.check(
            known,
            login.username or "",
            login.password or "",
            client_address(_peer(), request.headers.get("X-Forwarded-For", ""), self._web.proxies),
            request.cookies.get(COOKIE, ""),
        )
        if verdict is Verdict.TOO_MANY:
            text = "Too many wrong passwords came from this address. Try again in a minute."
            return _refusal(429, text, {"Retry-After": str(SECONDS_A_GUESS)})
        return found or self._ask_to_log_in()

    def _admit_public(self, audience: Audience) -> Response | None:
        if request.path == "/" and self._is_open():
            return _redirect(PUBLIC_FRONT)
        if audience > Audience.PUBLIC or not self._is_open():
            return self._ask_to_log_in()
        has_all = self._web.public_api and is_api()
        g.visitor = Visitor(Share(unless_private=True)) if has_all else PUBLIC
        if request.endpoint in ("static", "pages.map_base"):  # a browser asks for several at once
            return None
        g.holds_public_place = self._public_places.acquire(blocking=False)
        busy = _refusal(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        return None if g.holds_public_place else busy

    def restrict(self, response: Response) -> Response:
        if response.status_code == 404 and g.get("visitor") == PUBLIC and not is_api():
            # It may be a colleague who follows a link, and has not logged in yet.
            response = self._ask_to_log_in("There is no such public page. ")
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        if is_api() and self._is_open() and visitor().is_public:
            response.headers.update(PUBLIC_HEADERS)
        if cookie := g.get("new_cookie"):
            response.set_cookie(
                COOKIE,
                cookie,
                COOKIE_SECONDS,
                secure=request.is_secure,
                httponly=True,
                samesite="Lax",
            )
        return response

    def leave(self, _: BaseException | None) -> None:
        if g.pop("holds_public_place", False):
            self._public_places.release()

    def _ask_to_log_in(self, why: str = "") -> Response:
        """A browser sends a password only once it gets a 401."""
        if name := self._named_by_proxy():
            return _refusal(403, f"{why}{name!r} has no account. Ask the operator for one.")
        if not self._is_private_line():
            text = "Log in through the proxy: here your password would travel in the clear."
            return _refusal(403, why + text)
        text = (
            "Give the name and password from `pqcity server user add`, or any name and the "
            "password under [web] in server.toml."
        )
        challenge = {"WWW-Authenticate": 'Basic realm="pqcity", charset="UTF-8"'}
        return _refusal(401, why + text, challenge)

    def _named_by_proxy(self) -> str:
        if not (self._web.user_header and is_among(_peer(), self._web.proxies)):
            return ""
        name = request.headers.get(self._web.user_header, "")
        return name.encode("latin-1", "replace").decode(errors="replace")

    def _is_private_line(self) -> bool:
        """By the settings and the peer. Any client can send X-Forwarded-Proto."""
        web = self._web
        if web.speaks_tls or web.published_on_loopback or machine.is_loopback(web.listen):
            return True
        return is_among(_peer(), (*_LOOPBACK, *web.proxies))

    def _is_open(self) -> bool:
        """Whether the public has anything to see here."""
        return (self._web.public_api and is_api()) or self._settings().has_public_series


def needs_login(settings: ServerConfig, known: Accounts) -> bool:
    """Otherwise whoever is on this machine sees everything. Public series are meant for others to
    reach. Neither closing the last one nor removing the last account brings that back."""
    return settings.web.expects_others or known.were_ever_needed() or settings.has_public_series


def is_api() -> bool:
    return f"{request.path}/".startswith("/v1.1/")


def came_through_proxy_with_no_login() -> bool:
    return g.get("is_taken_for_local", False) and any(
        name.lower().startswith(("x-forwarded-", "forwarded")) for name, _ in request.headers
    )


def _peer() -> str:
    return request.remote_addr or "::"


def _redirect(path: str) -> Response:
    """Relative, for any proxy's sake."""
    return Response(status=302, headers={"Location": path})


def _refusal(status: int, text: str, headers: dict[str, str] | None = None) -> Response:
    return Response(f"{text}\n", status, headers, mimetype="text/plain")


def _asked_for_loopback() -> bool:
    """Any site can point its own name at 127.0.0.1, but browsers then send that name as Host."""
    try:
        return machine.is_loopback(urlsplit(f"//{request.host}").hostname or "")
    except ValueError:
        return False
