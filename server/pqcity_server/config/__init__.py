"""`server.toml`, and its last good copy, which holds while the file has a mistake."""

import json
import logging
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from stat import S_IMODE
from typing import NamedTuple

from msgspec import Struct, field

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk import config, files
from pqcity_core.disk.config import NotNegative, Port, Positive
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import SOUND, allows, standard_entries
from pqcity_core.protocol.keys import (
    DEFAULT_KEM,
    DEFAULT_SIGNATURE,
    standard_backends,
    standard_name,
)
from pqcity_core.zones import zone_named

from . import failed_save
from .forward import Target, check_destinations
from .limits import LimitRule
from .map import MapConfig
from .nodes import NodeSection, NodeSections
from .policies import POLICIES, anchor
from .series import SeriesRule
from .template import TEMPLATE
from .web import WebConfig

log = logging.getLogger(__name__)
FILE = "server.toml"
LAST_GOOD = "last-good.toml"  # beside it, and as private
NEED_RESTART = (
    "host",
    "listen",
    "http_port",
    "mqtt_port",
    "web_port",
    "coap_port",
    "database",
    "backends",
    "broker",
    "web",
)


class BrokerConfig(Struct, frozen=True):
    """With a `host`, this broker is used instead of a Mosquitto of the server's own."""

    enabled: bool = True
    host: str | None = None
    port: Port = 1883
    username: str | None = None
    password: str | None = None
    certificate: str | None = None  # a PEM file; with one, every link is TLS
    accounts: bool = True  # whether the server makes the nodes' accounts
    public_host: str | None = None  # where nodes reach it, if that differs
    public_port: Port | None = None

    def __repr__(self) -> str:
        return f"BrokerConfig(host={self.host!r}, ...)"  # it may hold a password


class ServerConfig(Struct, dict=True):
    host: str = "127.0.0.1"
    listen: str = ""
    url: str = ""  # for tokens, where a proxy or a gateway stands in front
    http_port: Port = 8470
    mqtt_port: Port = 8471
    web_port: Port = 8472
    coap_port: Port | None = None
    database: str | None = None  # a PostgreSQL URL; SQLite otherwise
    device: str = field(default_factory=machine.device)
    zone: str = "UTC"  # the city's, in which people are shown times
    kem: str = DEFAULT_KEM
    signature: str = DEFAULT_SIGNATURE
    # Unless they are named, these three are the built-in ones, or else what `allow` leaves.
    enrolment_kem: str = ""
    root_signature: str = ""
    identity_signature: str = ""
    allow: tuple[str, ...] = SOUND
    rotate_days: Positive = 7
    grace_days: NotNegative = 2
    retention_days: Positive | None = None
    node_gb_a_day: Positive = 5
    backends: dict[str, str] = {}
    broker: BrokerConfig = BrokerConfig()
    web: WebConfig = WebConfig()
    map: MapConfig = MapConfig()
    notify: tuple[str, ...] = ()
    forward: list[Target] = []
    series: list[SeriesRule] = []
    limit: list[LimitRule] = []
    node: list[NodeSection] = []

    def __post_init__(self) -> None:
        if not self.host or self.host in ("0.0.0.0", "::") or set(self.host) & set("/ []"):
            raise ValueError("`host` is the bare name or address at which nodes reach this machine")
        six = ":" in self.host
        everywhere = "::" if six else "0.0.0.0"
        self.listen = self.listen or (self.host if machine.is_loopback(self.host) else everywhere)
        self.url = self.url or f"http://{f'[{self.host}]' if six else self.host}:{self.http_port}"
        if len({self.http_port, self.mqtt_port, self.web_port}) < 3:
            raise ValueError("http_port, mqtt_port and web_port must differ")
        if self.database and not self.database.startswith(("postgresql://", "postgres://")):
            raise ValueError("`database` starts with postgresql://; leave it out for SQLite")
        zone_named(self.zone)
        check_destinations(self.forward, self.notify)
        self.kem = standard_name(self.kem, "kem")
        self.signature = standard_name(self.signature, "signature")
        self.allow = standard_entries(self.allow)
        self.backends = standard_backends(self.backends)
        for key, name in (("kem", self.kem), ("signature", self.signature)):
            if not allows(self.allow, crypto.algorithm(name)):
                raise ValueError(
                    f"the fleet's default, {name}, is not under `allow`. Add it, or set `{key}` to "
                    "one that is."
                )
        self.enrolment_kem = anchor("enrolment_kem", self.enrolment_kem, self.kem, self.allow)
        for key in ("root_signature", "identity_signature"):
            setattr(self, key, anchor(key, getattr(self, key), self.signature, self.allow))

    def __repr__(self) -> str:
        return f"ServerConfig(host={self.host!r}, ...)"  # the rest may hold passwords

    @property
    def broker_place(self) -> tuple[str, int] | None:
        """The host and port at which nodes reach the broker."""
        named = self.broker
        host = named.host if named.host and not machine.is_loopback(named.host) else self.host
        port = named.port if named.host else self.mqtt_port
        return (named.public_host or host, named.public_port or port) if named.enabled else None

    @property
    def address(self) -> str:
        """All that nodes must know to find the server."""
        return address_words(self.url, self.broker_place)

    @property
    def recipients(self) -> list[str]:
        """The URLs of `notify`, and then the further ones that limits have."""
        own = dict.fromkeys(url for rule in self.limit for url in rule.notify)
        return [*self.notify, *(url for url in own if url not in self.notify)]

    @property
    def has_public_series(self) -> bool:
        return any(rule.public for rule in self.series)

    @property
    def pair_outside_allow(self) -> str | None:
        """Names the first `[[node]]` that asks for an algorithm which `allow` rules out."""
        for section in self.node:
            named = (crypto.algorithm(name) for name in (section.kem, section.signature) if name)
            if outside := [row.name for row in named if not allows(self.allow, row)]:
                nodes = ", ".join(section.patterns)
                return f"The [[node]] for {nodes} in server.toml names {' and '.join(outside)}"
        return None

    @cached_property
    def node_sections(self) -> NodeSections:
        """`node_sections.of(name)` is all that `[[node]]` sets for one node."""
        return NodeSections(self.node)


def address_words(url: str, broker: tuple[str, int] | None) -> str:
    words = url.rstrip("/") + (" (broker {}, port {})".format(*broker) if broker else "")
    return words.lower()


class InForce(NamedTuple):
    """The settings that hold, and the text that gives them."""

    settings: ServerConfig
    data: bytes
    mistake: str | None = None  # of `server.toml`, if these are the last good ones


class FailedSave(PqcityError):
    """`server.toml` is not as anybody meant to leave it."""


class RefusedSource(PqcityError):
    """A `[[node.source]]` that no node accepts, in settings that are otherwise sound.

    Release 1.0.0 ran with such files and kept no last good copy, so this never stops a server.
    Where there is no such copy the settings hold, and the nodes that they match refuse them.
    """

    def __init__(self, mistake: str, settings: ServerConfig, data: bytes) -> None:
        super().__init__(mistake)
        self.as_it_is = InForce(settings, data, mistake)


def holds_server(folder: Path) -> bool:
    return (folder / FILE).exists() or (folder / LAST_GOOD).exists()


def require_server(folder: Path) -> None:
    if not holds_server(folder):
        raise PqcityError(
            f"{folder} holds no server. Run `pqcity server init`, or give the right --dir."
        )


def read(folder: Path) -> InForce:
    """`server.toml` itself. Raises at any mistake."""
    require_server(folder)
    path = folder / FILE
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise FailedSave(f"{path} is missing.") from None
    except OSError as error:
        raise PqcityError(f"{path} cannot be read: {error.strerror}.") from None
    return InForce(check(data, path, _last_good(folder)), data)


def check(data: bytes, path: Path, last_good: bytes = b"") -> ServerConfig:
    """The settings in a file's text. `path` is for messages."""
    if damage := failed_save.damage(data, last_good):
        raise FailedSave(f"{path} {damage}")
    if failed_save.is_only_comments(data):
        raise FailedSave(f"{path} holds only comments, and not even `host`.")
    settings = config.parse(data, ServerConfig, path)
    for number, section in enumerate(settings.node, 1):
        try:
            section.check_sources()
        except PqcityError as error:
            raise RefusedSource(f"{path}, [[node]] {number}: {error}", settings, data) from None
    return settings


def in_force(folder: Path) -> InForce:
    """`server.toml`, or else its last good copy. Raises if neither will do."""
    try:
        return read(folder)
    except PqcityError as error:
        data = _last_good(folder)
        if isinstance(error, RefusedSource) and data in (b"", error.as_it_is.data):
            return error.as_it_is
        if data:
            with suppress(PqcityError):
                settings = config.parse(data, ServerConfig, copy := folder / LAST_GOOD)
                return InForce(settings, data, f"{error} The last good settings hold: see {copy}.")
        raise


def load(folder: Path) -> ServerConfig:
    """The settings in force, with a warning if they are not the file's."""
    found = in_force(folder)
    if found.mistake:
        _warn_once(found.mistake)
    return found.settings


def mistake(folder: Path) -> str | None:
    """What is wrong with `server.toml` itself."""
    try:
        return in_force(folder).mistake
    except PqcityError as error:
        return str(error)


def last_good(folder: Path) -> ServerConfig | None:
    """The settings that were last taken up or saved."""
    with suppress(PqcityError):
        if data := _last_good(folder):
            return config.parse(data, ServerConfig, folder / LAST_GOOD)
    return None


def keep_as_last_good(folder: Path, data: bytes) -> None:
    if data != _last_good(folder):
        files.write(folder / LAST_GOOD, data)


def save(folder: Path, data: bytes) -> None:
    """Writes settings that have been checked. The file keeps its mode, and a link its target."""
    path = (folder / FILE).resolve()
    files.write(path, data, S_IMODE(path.stat().st_mode) if path.exists() else 0o600)
    keep_as_last_good(folder, data)


def _last_good(folder: Path) -> bytes:
    with suppress(OSError):
        return (folder / LAST_GOOD).read_bytes()
    return b""


@cache
def _warn_once(mistake: str) -> None:
    log.warning("%s", mistake)


def text(settings: ServerConfig) -> str:
    """The commented file that `server init` writes."""
    algorithms = {}
    for key, default in POLICIES["default"].items():
        value = json.dumps(getattr(settings, key))
        algorithms[key] = "# " * (value == json.dumps(default)) + f"{key} = {value}"
    return TEMPLATE.format(
        **algorithms,
        host=config.quote(settings.host),
        http_port=settings.http_port,
        mqtt_port=settings.mqtt_port,
        web_port=settings.web_port,
        coap_port=f"coap_port = {settings.coap_port}"
        if settings.coap_port
        else "# coap_port = 5683",
        database=f"database = {config.quote(settings.database)}\n" if settings.database else "",
    )
