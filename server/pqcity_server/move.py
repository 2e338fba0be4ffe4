"""`server move`: from what the operator typed to an announcement."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import ValidationError, convert

from pqcity_broker import tls
from pqcity_core import machine
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.address import URL, Announcement, BrokerAddress

from .config import ServerConfig, address_words
from .config.announced import Announced
from .control import addresses
from .control.authority import Authority
from .listen.broker import choose_broker, read_certificate
from .store import Database

MAX_URL_CHARACTERS = 300
_URL_FORM = "Give it as http://HOST:PORT, with no account or query, and the host in ASCII."
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_NOWHERE = ("0.0.0.0", "::")


def announce(
    authority: Authority,
    db: Database,
    url: str,
    broker: str | None = None,
    certificate: Path | None = None,
) -> Announced:
    """Unless `broker` says otherwise, one on this machine moves along, and keeps its port."""
    settings, url = authority.config, _checked(url, authority.config)
    if (broker or certificate) and not settings.broker.enabled:
        raise PqcityError("server.toml turns the broker off, so nodes use none. Leave that out.")
    place = _broker_place(settings, url, broker)
    _refuse_loopback(settings, urlsplit(url).hostname or "", *(place or ())[:1])
    reached = place and _broker(authority.folder, settings, *place, certificate)
    announcement = Announcement(0, url, reached, settings.coap_port or 0)
    draft = Announced(announcement, address_words(url, place), bool(certificate))
    return addresses.announce(authority, db, draft)


def _checked(typed: str, settings: ServerConfig) -> str:
    """A bare host keeps the port."""
    url = typed.strip().rstrip("/")
    if is_bare := "://" not in url:
        url = f"http://{url}"
    try:
        parts = urlsplit(url)
        is_sound = len(url) <= MAX_URL_CHARACTERS and URL.match(url) and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or parts.hostname in _NOWHERE or re.fullmatch(r"https?:", typed.strip("/ ")):
        raise PqcityError(f"That is no address for nodes. {_URL_FORM}")
    if is_bare and not (parts.port or parts.path):
        return f"{url}:{settings.http_port}"
    return url


def _broker_place(settings: ServerConfig, url: str, typed: str | None) -> tuple[str, int] | None:
    if not (present := settings.broker_place):
        return None
    if typed is None:
        moves_along = present[0] == settings.host and url != settings.url
        moves_along &= urlsplit(settings.url).hostname == settings.host.lower()
        return (urlsplit(url).hostname or "", present[1]) if moves_along else present
    try:
        parts = urlsplit(f"//{typed.strip()}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or host in _NOWHERE or port == 0 or parts.netloc != typed.strip() or "@" in typed:
        raise PqcityError("That is no broker's address. Give --broker as HOST or HOST:PORT.")
    return host, port or present[1]


def _refuse_loopback(settings: ServerConfig, *hosts: str) -> None:
    present = urlsplit(settings.url).hostname or ""
    if any(map(machine.is_loopback, hosts)) and not machine.is_loopback(present):
        raise PqcityError("A node would take that for itself. Give an address that nodes reach.")


def _broker(
    folder: Path, settings: ServerConfig, host: str, port: int, certificate: Path | None
) -> BrokerAddress | None:
    """The server's own broker takes up TLS when it leaves the loopback."""
    if not (present := choose_broker(folder, settings, lambda _: "")):
        return None
    pem = present.public.certificate
    if certificate:
        given = read_certificate(certificate, "Give another --broker-certificate.")
        pem = "".join(f"{each}\n" for each in _CERTIFICATE.findall(given))  # and no private key
    elif present.own and not machine.is_loopback(host):
        pem = tls.certificate(folder / "keys")[0].read_text()
    try:
        return convert([host, port, pem], BrokerAddress)
    except ValidationError:
        raise PqcityError(
            "The broker's host must be in ASCII, and its certificate at most 16,000 characters."
        ) from None
