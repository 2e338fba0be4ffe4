"""The keys of `server.toml`, with their defaults and their checks."""

from functools import cached_property

from msgspec import Struct, field

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk.config import NotNegative, Port, Positive
from pqcity_core.protocol.allow import SOUND, allows, standard_entries
from pqcity_core.protocol.keys import (
    DEFAULT_KEM,
    DEFAULT_SIGNATURE,
    standard_backends,
    standard_name,
)
from pqcity_core.zones import zone_named

from .forward import Target, check_destinations
from .limits import LimitRule
from .map import MapConfig
from .nodes import NodeSection, NodeSections
from .policies import anchor
from .series import SeriesRule
from .web import WebConfig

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
            if outside := self.outside_allow(section):
                nodes = ", ".join(section.patterns)
                return f"The [[node]] for {nodes} in server.toml names {' and '.join(outside)}"
        return None

    def outside_allow(self, section: NodeSection) -> list[str]:
        named = (crypto.algorithm(name) for name in (section.kem, section.signature) if name)
        return [row.name for row in named if not allows(self.allow, row)]

    @cached_property
    def node_sections(self) -> NodeSections:
        """`node_sections.of(name)` is all that `[[node]]` sets for one node."""
        return NodeSections(self.node)


def address_words(url: str, broker: tuple[str, int] | None) -> str:
    words = url.rstrip("/") + (" (broker {}, port {})".format(*broker) if broker else "")
    return words.lower()
