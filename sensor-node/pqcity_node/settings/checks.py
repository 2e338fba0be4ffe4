"""What a node accepts from its server. Each check raises `PqcityError`, with the reason."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import allows
from pqcity_core.protocol.remote_sources import check_sources
from pqcity_core.protocol.settings import SourceTable

from ..inputs.base.hosts import Barred, kind_of
from ..inputs.types import Input, parse_sources
from ..readings.durations import seconds
from .config import NodeConfig

SHORTEST_SECONDS = 1  # between reads of a source


def check_algorithm(name: str, own: NodeConfig, not_accepted: Collection[str]) -> None:
    row = crypto.algorithm(name)
    if not allows(own.allow, row):
        raise PqcityError(f"{name} is below this node's floor, which is `allow` in node.toml.")
    if not row.available:
        raise PqcityError(f"{name} is not installed on this node.")
    if name in not_accepted:
        raise PqcityError(f"The server does not accept {name}. Name it under its `allow`.")


def checked_sources(
    sections: Sequence[SourceTable], own: NodeConfig, server_url: str
) -> list[Input]:
    """Hosts are checked here as they are written, and by the sources on each connection."""
    check_sources(sections)
    barred, checked = _barred_addresses(own, server_url), []
    for number, section in enumerate(sections, 1):
        try:
            (source,) = parse_sources([section])
        except PqcityError as error:
            cause = str(error).replace("source[0]", "source")
            raise PqcityError(f"Source {number}: {cause}") from None
        for url in filter(None, (getattr(source, key, None) for key in ("url", "token_url"))):
            if why := _host_refusal(_host(url), own, barred):
                raise PqcityError(f"Source {number} can be set only in node.toml: {why}.")
            source = structs.replace(source, barred_addresses=barred)
        checked.append(_slowed(source))
    return checked


def _barred_addresses(own: NodeConfig, server_url: str) -> Barred:
    if own.source_hosts is not None:
        return ()
    if kind_of(_host(server_url)) == "loopback":  # the server can reach it without the node
        return ("link-local",)
    return ("loopback", "link-local")


def _host_refusal(host: str, own: NodeConfig, barred: Barred) -> str | None:
    if own.source_hosts is not None:
        listed = any(fnmatchcase(host, pattern.lower()) for pattern in own.source_hosts)
        return None if listed else f"{host} is not under `source_hosts`"
    if (kind := kind_of(host)) in barred:
        place = "the node itself" if kind == "loopback" else kind
        return f"{host} is {place}, and is not under `source_hosts`"
    return None


def _host(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".")


def _slowed(source: Input) -> Input:
    too_short = [
        key
        for key in ("interval", "sweep")
        if (value := getattr(source, key, None)) and seconds(value) < SHORTEST_SECONDS
    ]
    return structs.replace(source, **dict.fromkeys(too_short, SHORTEST_SECONDS))
