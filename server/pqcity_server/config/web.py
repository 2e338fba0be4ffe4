"""`[web]` in `server.toml`."""

from ipaddress import ip_network

from msgspec import Struct

from pqcity_core import machine


class WebConfig(Struct, frozen=True):
    listen: str = "127.0.0.1"
    password: str | None = None
    public_api: bool = False  # anyone may read /v1.1, while all else keeps the password
    proxies: tuple[str, ...] = ()  # addresses or networks whose X-Forwarded-For is believed

    def __post_init__(self) -> None:
        if not (self.password or machine.is_loopback(self.listen)):
            raise ValueError("[web] shows readings, so off loopback it needs a `password`")
        if not self.password and (self.public_api or self.proxies):
            raise ValueError("with `public_api` or `proxies`, [web] needs a `password` for pages")
        for proxy in self.proxies:
            try:
                ip_network(proxy, strict=False)
            except ValueError:
                raise ValueError(
                    f'`proxies` takes addresses such as "127.0.0.1" or "10.0.0.0/8", not {proxy!r}'
                ) from None
