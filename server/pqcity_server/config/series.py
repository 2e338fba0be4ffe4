"""`[[series]]` in `server.toml`."""

from msgspec import Struct


class SeriesRule(Struct, frozen=True):
    """Applies to each series that matches those of `node`, `source` and `series` given."""

    node: str | None = None
    source: str | None = None
    series: str | int | None = None
    name: str | None = None
    district: str | None = None
