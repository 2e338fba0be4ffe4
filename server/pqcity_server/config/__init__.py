"""`server.toml`."""

from functools import cached_property
from pathlib import Path

from msgspec import Struct, field

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk import config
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

from .forward import Target, check_destinations
from .nodes import NodeSection, NodeSections
from .series import SeriesRule
from .web import WebConfig

FILE = "server.toml"
TEMPLATE = """\
# The server's settings. A line that starts with # shows the default; remove the # to change it.
# Addresses, ports, [broker], [web] and the database take a restart. The rest applies in seconds.

# The name or address at which nodes reach this machine. Unless it is loopback, the server listens
# on every interface and the broker speaks TLS.
host = {host}
http_port = {http_port}
mqtt_port = {mqtt_port}
web_port = {web_port}
{database}
# The UDP port for nodes with transport = "coap". It is closed unless this is set.
{coap_port}

# The zone in which pages, notices and workbooks show times, such as "Europe/Berlin".
# zone = "UTC"

# The pair for nodes that name none.
# kem = "X-Wing"
# signature = "ML-DSA-65"

# What nodes may use, by status or by name. Classical and broken algorithms count only by name.
# allow = ["standard", "candidate", "legacy"]

# rotate_days = 7
# grace_days = 2

# Readings are kept for good unless this is set. Hourly roll-ups always are.
# retention_days = 365

# Where notices of crossed thresholds and faults go, as Apprise URLs. Try `pqcity server notify`.
# notify = ["mailtos://user:password@example.org", "json://alarms.example.org/pqcity"]

# Sends every reading on. The types are webhook, influx, mqtt and sensorthings. Repeat the section.
# [[forward]]
# type = "influx"
# url = "http://localhost:8086/write?db=city"

# Names, units and limits of series. Repeat the section; leave `series` out to cover a whole node.
# [[series]]
# node = "pi-*"
# series = "42"
# name = "Market square, air temperature"
# district = "Old town"
# high = 35

# Settings for the nodes whose names match. Later sections win, and node.toml wins over all.
# [[node]]
# match = "north-*"
# kem = "ML-KEM-1024"
# [[node.source]]
# url = "https://sensors.example.org/v1.1"
"""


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
    allow: tuple[str, ...] = SOUND
    rotate_days: Positive = 7
    grace_days: NotNegative = 2
    retention_days: Positive | None = None
    node_gb_a_day: Positive = 5
    backends: dict[str, str] = {}
    broker: BrokerConfig = BrokerConfig()
    web: WebConfig = WebConfig()
    notify: tuple[str, ...] = ()
    forward: list[Target] = []
    series: list[SeriesRule] = []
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
            raise ValueError("`database` is a postgresql:// URL; leave it out for SQLite")
        zone_named(self.zone)
        check_destinations(self.forward, self.notify)
        self.kem = standard_name(self.kem, "kem")
        self.signature = standard_name(self.signature, "signature")
        self.allow = standard_entries(self.allow)
        self.backends = standard_backends(self.backends)
        for name in (self.kem, self.signature):
            if not allows(self.allow, crypto.algorithm(name)):
                raise ValueError(f"the fleet's default, {name}, is not under `allow`. Add it.")

    def __repr__(self) -> str:
        return f"ServerConfig(host={self.host!r}, ...)"  # the rest may hold passwords

    @cached_property
    def node_sections(self) -> NodeSections:
        """`node_sections.of(name)` is all that `[[node]]` sets for one node."""
        return NodeSections(self.node)


def load(folder: Path) -> ServerConfig:
    if not (folder / FILE).exists():
        raise PqcityError(
            f"{folder} holds no server. Run `pqcity server init`, or give the right --dir."
        )
    return config.load(folder / FILE, ServerConfig)


def text(settings: ServerConfig) -> str:
    """The commented file that `server init` writes."""
    return TEMPLATE.format(
        host=config.quote(settings.host),
        http_port=settings.http_port,
        mqtt_port=settings.mqtt_port,
        web_port=settings.web_port,
        coap_port=f"coap_port = {settings.coap_port}"
        if settings.coap_port
        else "# coap_port = 5683",
        database=f"database = {config.quote(settings.database)}\n" if settings.database else "",
    )
