"""`[[forward]]` and `notify` in `server.toml`. Their URLs may hold secrets, so no message quotes
more of one than its scheme or its host."""

import re
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import Struct

from pqcity_core.disk.config import NotNegative

from .selection import Selection, Term, selection_of

_INFLUX_PLACE = ("db", "rp", "org", "orgID", "bucket")  # the parameters that say where points go
_ESCAPING = "In a password, write % as %25, @ as %40, / as %2F, ? as %3F and # as %23."


class Target(Struct):
    type: Literal["webhook", "influx", "mqtt", "sensorthings"]
    url: str
    name: str = ""  # its cursor is kept under this
    token: str | None = None  # for the Authorization header
    certificate: str | None = None  # a PEM file, to trust in place of the public authorities
    history: bool = True  # whether it starts with the readings that are stored already
    spare_days: NotNegative = 30  # for which retention waits for it
    # It gets the series that match all of these that are given.
    node: Term | None = None
    source: Term | None = None
    series: Term | None = None
    district: Term | None = None

    def __post_init__(self) -> None:
        schemes = ("mqtt", "mqtts") if self.type == "mqtt" else ("http", "https")
        self.url = self.url.strip()
        try:
            url = urlsplit(self.url)
            host, port = url.hostname, url.port
        except ValueError:
            raise ValueError(f"`url` has no valid host and port. {_ESCAPING}") from None
        if url.scheme not in schemes or not host:
            raise ValueError(f"`url` must start with {schemes[0]}:// or {schemes[1]}:// and a host")
        # An unescaped character in a password would make a part of it pass for the host.
        cut_short = "@" in self.url and "@" not in url.netloc
        if cut_short or "#" in self.url or not re.fullmatch(r"[\w.:-]+", host):
            raise ValueError(f"`url` has a character that must be escaped. {_ESCAPING}")
        query = dict(parse_qsl(url.query)) if self.type == "influx" else {}
        if self.type == "influx" and not query.get("bucket" if "/api/v2/" in url.path else "db"):
            raise ValueError("`url` must end in /write?db=NAME or /api/v2/write?org=O&bucket=NAME")
        if self.type == "mqtt" and (self.token or re.search(r"[+#\x00-\x1f]", unquote(url.path))):
            raise ValueError("give mqtt://USER:PASSWORD@HOST/TOPIC, with no wildcard and no token")
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise ValueError("`token` is the token alone, with no space or line break")
        if not self.name.isprintable():
            raise ValueError("`name` must be one line of text")
        if () in (self.node, self.source, self.series, self.district):
            raise ValueError("an empty list would choose every series; leave the key out for that")
        place = port, url.path.rstrip("/"), [query.get(key) for key in _INFLUX_PLACE]
        # Credentials are left out, so that a new password keeps the cursor.
        digest = sha256((repr(place) + self.selection().words()).encode()).hexdigest()
        self.name = self.name or f"{self.type}-{host}-{digest[:4]}"

    def selection(self) -> Selection:
        given = self.node, self.source, self.series, self.district
        return selection_of(*(() if each is None else each for each in given))

    def __repr__(self) -> str:
        return f"Target(name={self.name!r}, ...)"


def check_destinations(targets: Sequence[Target], notify: Sequence[str]) -> None:
    """Raises `ValueError`."""
    for name, count in Counter(target.name for target in targets).items():
        if count > 1:
            raise ValueError(f"{count} [[forward]] sections are called {name}. Give each a `name`.")
    for number, url in enumerate(notify, 1):
        if not re.match(r"\s*[a-zA-Z0-9]{1,32}://", url):
            raise ValueError(f"entry {number} of `notify` is not a URL like json://HOST/PATH")
