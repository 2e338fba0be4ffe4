"""`[web]` in `server.toml`."""

from msgspec import Struct

from pqcity_core import machine


class WebConfig(Struct, frozen=True):
    listen: str = "127.0.0.1"
    password: str | None = None

    def __post_init__(self) -> None:
        if not (self.password or machine.is_loopback(self.listen)):
            raise ValueError("[web] shows readings, so off loopback it needs a `password`")
