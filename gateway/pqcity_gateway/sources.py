"""What a gateway reads beyond a node's sources."""

from pathlib import Path

from pqcity_node.inputs.base.source import Source
from pqcity_node.settings import config as node_config
from pqcity_node.uplink.credentials import Credentials

from . import config
from .listener import Listener
from .subscriber import Subscriber


def open_listeners(folder: Path, host: str | None, http_port: int | None) -> list[Source]:
    membership = Credentials(folder).membership
    node, own = node_config.load(folder), config.load(folder)
    own.host, own.http_port = host or own.host, http_port or own.http_port
    listener = Listener(folder, own, node.server or membership.url)
    return [listener, Subscriber(own, membership.node)] if own.subscribe else [listener]
