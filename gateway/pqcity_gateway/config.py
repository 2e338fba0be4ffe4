"""`gateway.toml`: what the gateway listens to. How it sends is in `node.toml`, as on any node."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from pqcity_core.disk import config
from pqcity_core.disk.config import Port
from pqcity_core.protocol.limits import NODE_NAME

FILE = "gateway.toml"
TEMPLATE = """\
# What this gateway listens to. A line that starts with # shows the default or an example.
# How it sends is in node.toml. Restart the gateway after a change; only [[device]] needs none.

# Where devices POST observations. Off loopback each needs a key: `pqcity gateway key NAME`.
# host = "127.0.0.1"
# http_port = 8473

# Whether nodes with no uplink of their own may reach the server through this gateway.
# relay = true

# The local plain broker, and one [[subscribe]] for each kind of message on it.
# [mqtt]
# host = "127.0.0.1"
# port = 1883

# [[subscribe]]
# topic = "zigbee2mqtt/+"
# fields = ["temperature", "humidity"]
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


class Subscription(Struct, frozen=True):
    """Fields are paths into a message's JSON, such as `object.temperature`."""

    topic: str
    device: str = "{topic}"  # each series is called DEVICE/FIELD
    fields: list[str] = []  # all at the top level, if none is named
    time: str | None = None
    id: str | None = None
    units: dict[str, str] = {}

    def __post_init__(self) -> None:
        if not self.topic or not _TOPIC_FILTER.fullmatch(self.topic):
            raise ValueError("in a topic, + and # stand alone between slashes, and # comes last")
        levels = self.topic.count("/") + 1
        for number in re.findall(r"\{(\d+)\}", self.device):
            if not 1 <= int(number) <= levels:
                raise ValueError(f"{{{number}}} is no level of the topic; use 1 to {levels}")


class GatewayConfig(Struct):
    host: str = "127.0.0.1"
    http_port: Port = 8473
    relay: bool = True
    device: list[Device] = []
    mqtt: Broker = Broker()
    subscribe: list[Subscription] = []


def load(folder: Path) -> GatewayConfig:
    path = folder / FILE
    return config.load(path, GatewayConfig) if path.exists() else GatewayConfig()
