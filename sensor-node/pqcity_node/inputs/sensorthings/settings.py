"""The keys of a SensorThings source."""

import re
from datetime import UTC, date, datetime
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from ...readings.clock import CLOCK_IS_SET
from ...readings.durations import seconds
from ...readings.processing.rule import Counters, Position, Processing, Statistics, processing_of
from ...readings.reading import NoData
from ..base.hosts import Barred
from ..base.keys import check_duration

BEGINNING = -62135596800.0  # the year 1, which stands for "all"
POLL_SECONDS = 10.0  # unless `interval` is set, or a service's rhythm is followed


class SensorThingsSettings(Struct, kw_only=True):
    url: str
    name: str | None = None
    since: Any = None  # text, or one of TOML's dates and times
    interval: float | str | None = None
    look_back: float | str = "48h"
    sweep: float | str | None = None
    no_data: NoData = None
    window: float | str | None = None
    statistics: Statistics = None
    counters: Counters = None
    position: Position = None
    datastreams: list[int | str] = []
    filter: str | None = None
    username: str | None = None
    password: str | None = None
    token: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None
    ca_file: str | None = None
    barred_addresses: Barred = ()

    def __post_init__(self) -> None:
        self.url = self.url.strip()
        if not self.url or not self.url.isprintable():
            raise ValueError(
                "url must be a SensorThings URL or a file's path; "
                "put a path with backslashes in single quotes"
            )
        if "://" in self.url:
            _check_url("url", self.url)
        elif self.filter:
            raise ValueError("filter needs a service to apply it; for a file, list datastreams")
        if self.name is not None and not (0 < len(self.name) <= 200 and self.name.isprintable()):
            raise ValueError("name must be 1 to 200 printable characters")
        self.start(0)
        for key in ("interval", "look_back", "sweep"):
            if (value := getattr(self, key)) is not None:
                check_duration(value, key)
        self._check_credentials()
        self.processing()

    def processing(self) -> Processing | None:
        return processing_of(
            self.window, self.statistics, self.counters, self.position, self.poll_seconds
        )

    def __repr__(self) -> str:
        return f"SensorThingsSettings(name={self.name!r}, ...)"  # the rest may hold secrets

    @property
    def is_service(self) -> bool:
        return "://" in self.url

    @property
    def poll_seconds(self) -> float:
        return POLL_SECONDS if self.interval is None else seconds(self.interval)

    @property
    def since_is_relative(self) -> bool:
        return self.start(CLOCK_IS_SET) != self.start(CLOCK_IS_SET + 1)

    def start(self, now: float) -> float:
        """The earliest time that `since` asks for."""
        text = "1h" if self.since is None else str(self.since).strip()
        if text.lower() == "all":
            return BEGINNING
        if back := seconds(text):
            return max(BEGINNING, now - back)
        try:
            if len(text) <= len("2026-01-31"):
                return datetime.combine(
                    date.fromisoformat(text), datetime.min.time(), UTC
                ).timestamp()
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            raise ValueError(
                f'since cannot be {text!r}; give "all", a duration such as "6h", '
                'or a time such as "2026-01-31T00:00:00Z"'
            ) from None
        if moment.tzinfo is None:
            raise ValueError(f"since {text!r} names no time zone; end it with Z or an offset")
        return moment.timestamp()

    def _check_credentials(self) -> None:
        oauth = (self.token_url, self.client_id, self.client_secret)
        if any(oauth) and not all(oauth):
            raise ValueError("OAuth2 needs all of token_url, client_id and client_secret")
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if sum(map(bool, (self.username, self.token, self.token_url))) > 1:
            raise ValueError("give only one of username, token and token_url")
        if self.token and not re.fullmatch(r"[ -~]+", self.token):
            raise ValueError("token must be one line of ASCII")
        if self.token_url:
            _check_url("token_url", self.token_url)


def _check_url(key: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    except ValueError:
        pass
    raise ValueError(f"{key} must start with http:// or https:// and a host, with a valid port")
