"""Keeps a source that the server has set from addresses that only the node can reach."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import Literal

from pqcity_core.errors import PqcityError

AddressKind = Literal["loopback", "link-local"]
Barred = tuple[AddressKind, ...]  # the node sets this on each of the server's sources


class BarredHost(PqcityError):
    pass


def kind_of(host: str) -> AddressKind | None:
    """Of a host as it is written, with no look-up."""
    address = _address(host)
    if address is None:
        return "loopback" if host.rpartition(".")[2] == "localhost" else None
    if address.is_loopback or address.is_unspecified:
        return "loopback"
    return "link-local" if address.is_link_local else None


def resolve(host: str, port: int, barred: Barred) -> list[str]:
    """The addresses that may be used. Raises `BarredHost` if none may, or `OSError`."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    kinds = {str(address): kind_of(str(address)) for *_, (address, *_) in found}
    if allowed := [address for address, kind in kinds.items() if kind not in barred]:
        return allowed
    raise BarredHost(
        f"{host} leads to a {next(iter(kinds.values()))} address, which a source from the server "
        "may not use. If that is meant, list the host under `source_hosts` in node.toml."
    )


def connect(host: str, port: int, barred: Barred, timeout: float | None) -> socket.socket:
    """To the very address that was checked, since a second look-up could give another."""
    *first, last = resolve(host, port, barred)
    for address in first:
        with suppress(OSError):
            return socket.create_connection((address, port), timeout)
    return socket.create_connection((last, port), timeout)


def _address(host: str) -> IPv4Address | IPv6Address | None:
    """In any form that the resolver takes as a number, such as 127.1 or 0x7f000001."""
    with suppress(OSError):
        return IPv4Address(socket.inet_aton(host))
    with suppress(ValueError):
        address = IPv6Address(host)
        return address.ipv4_mapped or address
    return None
