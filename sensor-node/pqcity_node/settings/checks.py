"""What a node accepts from its server. Each check raises `PqcityError`, with the reason."""

import re
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address
from urllib.parse import urlsplit

from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import allows
from pqcity_core.protocol.settings import SourceTable

from ..inputs.base.keys import seconds
from ..inputs.types import Input, parse_sources
from .config import NodeConfig

MAX_SOURCES = 100
SHORTEST_SECONDS = 1  # between reads of a source
# URL parsers disagree on where an odd host leads, such as one with a backslash or a percent sign.
_PLAIN_AUTHORITY = re.compile(r"([^\\@\s]*@)?([\w.-]+|\[[0-9a-f:.]+\])(:\d*)?", re.ASCII | re.I)


def check_algorithm(name: str, own: NodeConfig, not_accepted: Collection[str]) -> None:
    row = crypto.algorithm(name)
    if not allows(own.allow, row):
        raise PqcityError(f"{name} is below this node's floor, which is `allow` in node.toml.")
    if not row.available:
        raise PqcityError(f"{name} is not installed on this node.")
    if name in not_accepted:
        raise PqcityError(f"The server does not accept {name}. Name it under its `allow`.")


def checked_sources(tables: Sequence[SourceTable], own: NodeConfig, server_url: str) -> list[Input]:
    if len(tables) > MAX_SOURCES:
        raise PqcityError(f"The server may set at most {MAX_SOURCES} sources.")
    checked = []
    for number, plain in enumerate(tables, 1):
        try:
            (table,) = parse_sources([plain])
        except PqcityError as error:
            cause = str(error).replace("source[0]", "source")
            raise PqcityError(f"Source {number}: {cause}") from None
        urls = filter(None, (getattr(table, key, None) for key in ("url", "token_url")))
        reasons = (_host_refusal(url, own, server_url) for url in urls)
        if why := table.local_only() or next(filter(None, reasons), None):
            raise PqcityError(f"Source {number} can be set only in node.toml: {why}.")
        checked.append(_slowed(table))
    return checked


def _host_refusal(url: str, own: NodeConfig, server_url: str) -> str | None:
    """Goes by the host as it is written. Only `source_hosts` limits where a DNS name leads."""
    if not _PLAIN_AUTHORITY.fullmatch(urlsplit(url).netloc):
        return "its host is not a plain ASCII name or address"
    host = _host(url)
    if own.source_hosts is not None:
        listed = any(fnmatchcase(host, pattern.lower()) for pattern in own.source_hosts)
        return None if listed else f"{host} is not under `source_hosts`"
    if _is_this_machine(host) and not _is_this_machine(_host(server_url)):
        return f"{host} is the node itself, and is not under `source_hosts`"
    if (address := _address(host)) and address.is_link_local:
        return f"{host} is link-local, and is not under `source_hosts`"
    return None


def _host(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".")


def _is_this_machine(host: str) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    """In any form that the resolver takes as a number, such as 127.1 or 0x7f000001."""
    with suppress(OSError):
        return IPv4Address(socket.inet_aton(host))
    with suppress(ValueError):
        address = IPv6Address(host)
        return address.ipv4_mapped or address
    return None


def _slowed(table: Input) -> Input:
    too_short = [
        key
        for key in ("interval", "sweep")
        if (value := getattr(table, key, None)) and seconds(value) < SHORTEST_SECONDS
    ]
    return structs.replace(table, **dict.fromkeys(too_short, SHORTEST_SECONDS))
