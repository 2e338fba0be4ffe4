"""What a gateway reads beyond a node's sources."""

from functools import lru_cache
from pathlib import Path

from pqcity_core.disk import files
from pqcity_node.inputs.base.source import Source
from pqcity_node.settings import config as node_config
from pqcity_node.uplink.credentials import Credentials, Membership, membership_path

from . import config
from .listener import Listener
from .subscriber import Subscriber


def open_listeners(folder: Path, host: str | None, http_port: int | None) -> list[Source]:
    membership = Credentials(folder).membership
    node, own = node_config.load(folder), config.load(folder)
    own.host, own.http_port = host or own.host, http_port or own.http_port
    listener = Listener(folder, own, lambda: node.server or _server_url(folder))
    return [listener, Subscriber(own, membership.node)] if own.subscribe else [listener]


def _server_url(folder: Path) -> str:
    """The relay goes where the gateway's own node has changed over to."""
    found = (path := membership_path(folder)).stat()
    return _url_in(path, (found.st_ino, found.st_ctime_ns))


@lru_cache(1)
def _url_in(path: Path, version: tuple[int, int]) -> str:
    """`version` is for the cache."""
    return files.load(path, Membership).url
