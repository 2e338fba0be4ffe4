"""What a SensorThings URL points at, and the name that its service goes by."""

import re
from urllib.parse import parse_qsl, urlsplit

from pqcity_core.machine import is_loopback

from .series import series_in_link

_ENTITY = re.compile(
    r"/(?:Observations|(?:Multi)?Datastreams|Things|Sensors|ObservedProperties|FeaturesOfInterest"
    r"|(?:Historical)?Locations)(?=[(/]|%28|$)"
)
_VERSION = re.compile(r"/v1\.[01]$")


class Address:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").replace("%28", "(").replace("%29", ")")
        entity = _ENTITY.search(path)
        host = parts.hostname or ""
        authority = f"[{host}]" if ":" in host else host
        if parts.port not in (None, {"http": 80, "https": 443}.get(parts.scheme)):
            authority += f":{parts.port}"
        self.origin = f"{parts.scheme}://{authority}"
        self.root = path[: entity.start()] if entity else path
        self.resource = path[len(self.root) :]  # empty for a service root
        self.series = series_in_link(self.resource)
        self.query = dict(parse_qsl(parts.query))
        # Ids are unique within a service, whatever scheme, version or collection reaches them.
        self.service = (authority + _VERSION.sub("", self.root))[:200]
        self.versioned = bool(_VERSION.search(self.root))
        self.loopback = is_loopback(host)
