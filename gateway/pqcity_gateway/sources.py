"""All that a gateway reads."""

from pathlib import Path

from pqcity_node import config as node_config
from pqcity_node.capture import Source
from pqcity_node.credentials import Credentials
from pqcity_node.sources import open_source

from . import config
from .listener import Listener
from .subscriber import Subscriber


def open_sources(folder: Path, host: str | None, http_port: int | None) -> list[Source]:
    """Its listeners, and each `[[source]]` of `node.toml`."""
    membership = Credentials(folder).membership
    node, own = node_config.load(folder), config.load(folder)
    own.host, own.http_port = host or own.host, http_port or own.http_port
    sources: list[Source] = [open_source(each, folder) for each in node.source]
    if own.subscribe:
        sources.append(Subscriber(own, membership.node))
    return [Listener(folder, own, node.server or membership.url), *sources]
