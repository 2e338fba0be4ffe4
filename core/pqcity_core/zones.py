"""Time zones as config files name them."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo


def zone_named(name: str) -> tzinfo:
    """Raises `ValueError`."""
    try:
        if name == "UTC":  # which needs no database of zones
            return UTC
        if name[:1] in "+-":
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise ValueError(
            f'zone cannot be {name!r}; give a name such as "Europe/Berlin", or "+01:00"'
        ) from None
