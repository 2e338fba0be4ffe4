"""`[web]` in `server.toml`."""

import re
from ipaddress import ip_network

from msgspec import Struct

from pqcity_core import machine


class WebConfig(Struct, frozen=True):
    listen: str = "127.0.0.1"
    password: str | None = None  # shared; it sees everything, under any user name
    public_api: bool = False  # anyone may read /v1.1, less the series with `public = false`
    proxies: tuple[str, ...] = ()  # addresses or networks that speak TLS for us, and are believed
    user_header: str | None = None  # in which those proxies name the user's account
    certificate: str | None = None  # a PEM file, with its chain
    key: str | None = None  # unless it is in that file
    published_on_loopback: bool = False  # by a container's host, whatever `listen` says

    def __post_init__(self) -> None:
        for proxy in self.proxies:
            try:
                network = ip_network(proxy, strict=False)
            except ValueError:
                raise ValueError(
                    f'`proxies` takes addresses such as "127.0.0.1" or "10.0.0.0/8", not {proxy!r}'
                ) from None
            if self.user_header and not network.prefixlen:
                raise ValueError(f"with {proxy} in `proxies`, anyone could send the `user_header`")
        if self.user_header is not None and not self.proxies:
            raise ValueError("`user_header` is believed only from `proxies`, so list the proxy")
        if self.user_header is not None and not re.fullmatch(r"[A-Za-z0-9-]+", self.user_header):
            raise ValueError('`user_header` is a name like "X-Remote-User", with no underscore')
        if self.key and not self.certificate:
            raise ValueError("`key` needs its `certificate`")

    def __repr__(self) -> str:
        return f"WebConfig(listen={self.listen!r}, ...)"  # it may hold a password

    @property
    def speaks_tls(self) -> bool:
        is_shielded = machine.is_loopback(self.listen) or self.published_on_loopback or self.proxies
        return bool(self.certificate) or not is_shielded

    @property
    def expects_others(self) -> bool:
        """Whether more people are to reach the port than those who use this machine."""
        is_local = machine.is_loopback(self.listen)
        return bool(self.password or self.public_api or self.proxies or not is_local)
