"""`gateway.toml`: what the gateway listens to. How it sends is in `node.toml`, as on any node."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from pqcity_core.disk import config
from pqcity_core.disk.config import Port, Positive
from pqcity_core.protocol.limits import NODE_NAME
from pqcity_node.readings.rule import MappingRule

from .topics import matches

FILE = "gateway.toml"
TEMPLATE = """\
# What this gateway listens to. A line that starts with # shows the default or an example.
# How it sends is in node.toml. All but [[device]] and [[post]] take a restart to change.

# Where devices POST observations. Off loopback each needs a key: `pqcity gateway key NAME`.
# host = "127.0.0.1"
# http_port = 8473

# Whether nodes with no uplink of their own may reach the server through this gateway.
# relay = true
# relay_mb_a_day = 500

# The local plain broker, and one [[subscribe]] for each kind of message on it.
# [mqtt]
# host = "127.0.0.1"
# port = 1883

# [[subscribe]]
# topic = "zigbee2mqtt/+"
# fields = ["temperature", "humidity"]

# JSON or a form may go to a path of your choosing. A [[post]] takes the keys of [[subscribe]].
# `pqcity gateway try --topic TOPIC --message TEXT` shows what either makes of a message.
# [[post]]
# path = "weather/+"
# time = "ts"
"""
_TOPIC_FILTER = re.compile(r"((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)")


class Device(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=NODE_NAME)]
    key_sha256: Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]


class Broker(Struct, frozen=True):
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    port: Port = 1883
    username: str | None = None
    password: str | None = None
    count_drops: bool = True  # by the broker's own counter, which covers all its clients


class Subscription(MappingRule, frozen=True, kw_only=True):
    topic: str
    device: str = "{topic}"
    exclude: tuple[str, ...] = ()  # topic filters

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_filters(self.topic, self.exclude, self.device)

    def matches(self, topic: str) -> bool:
        excluded = any(matches(one, topic) for one in self.exclude)
        return matches(self.topic, topic) and not excluded


class PostRule(MappingRule, frozen=True, kw_only=True):
    """For plain messages over HTTP. The URL's path is their topic."""

    path: str = "#"
    device: str = "{topic}"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_filters(self.path.strip("/") or "#", (), self.device)


class GatewayConfig(Struct):
    host: str = "127.0.0.1"
    http_port: Port = 8473
    relay: bool = True
    relay_mb_a_day: Positive = 500
    device: list[Device] = []
    mqtt: Broker = Broker()
    subscribe: list[Subscription] = []
    post: list[PostRule] = []

    def subscription_for(self, topic: str) -> Subscription | None:
        return next((rule for rule in self.subscribe if rule.matches(topic)), None)

    def post_rule_for(self, path: str) -> PostRule | None:
        path = path.strip("/")
        return next((r for r in self.post if matches(r.path.strip("/"), path)), None)


def load(folder: Path) -> GatewayConfig:
    path = folder / FILE
    return config.load(path, GatewayConfig) if path.exists() else GatewayConfig()


def _check_filters(topic: str, others: tuple[str, ...], device: str) -> None:
    if not all(one and _TOPIC_FILTER.fullmatch(one) for one in (topic, *others)):
        raise ValueError("in a topic, + and # stand alone between slashes, and # comes last")
    levels = 99 if topic.endswith("#") else topic.count("/") + 1
    for number in re.findall(r"\{(\d+)\+?\}", device):
        if not 1 <= int(number) <= levels:
            raise ValueError(f"{{{number}}} is no level of the topic; use 1 to {levels}")
