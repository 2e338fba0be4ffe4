"""One URL of `notify`. Any part of it may be a secret, so only its place and scheme are shown."""

import logging
import re
from hashlib import sha256

from .wording import SHORT_TITLE, Room

SEND_SECONDS = 60
BODY_LENGTH = 30_000  # or less, where the service takes less
SPARE = 0.05  # of a service's length, for what Apprise adds, such as a list of people to ping
_WITH_MENTIONS = {  # by the names of Apprise's plugins
    "discord",
    "fluxer",
    "google_chat",
    "guilded",
    "mastodon",
    "matrix",
    "mattermost",
    "revolt",
    "rocketchat",
    "slack",
    "telegram",
    "zulip",
}


class Recipient:
    def __init__(self, number: int, url: str) -> None:
        from apprise import Apprise, AppriseAsset  # 16 MB

        url = url.strip()
        self.name = f"URL {number} ({url.partition(':')[0]})"
        self.key = sha256(url.encode()).hexdigest()[:16]
        asset = AppriseAsset(app_id="pqcity", app_desc="pqcity", http_redirects=False)
        self._apprise = Apprise(asset=asset)
        if service := Apprise.instantiate(url, asset=asset):
            self._apprise.add(service)
        self.room = Room(BODY_LENGTH, BODY_LENGTH)
        if service:
            length = min(BODY_LENGTH, int(service.body_maxlen * (1 - SPARE)))
            title, lines = service.title_maxlen, service.body_max_line_count
            if title <= 0 or service.overflow_amalgamate_title:  # it becomes the first line
                length, title, lines = length - len(f"{SHORT_TITLE}\r\n"), 0, lines - 1
            has_mentions = not _WITH_MENTIONS.isdisjoint(type(service).__module__.split("."))
            self.room = Room(length, title, lines if lines > 0 else None, has_mentions)

    def send(self, title: str, body: str, level: str = "info") -> str:
        """Returns why it failed, or nothing. Apprise's own words may quote the URL."""
        if not self._apprise:
            return "Apprise does not understand it. Check its scheme, and escape its password."
        result = self._apprise.notify(
            body, title, level, body_format="text", timeout=SEND_SECONDS, log_level=logging.WARNING
        )
        if result:
            return ""
        said = " ".join(entry.message for entry in result.logs())
        if status := re.search(r"error=([1-5]\d\d)\b", said):
            return f"it answered HTTP {status[1]}."
        return "it could not be reached, or did not accept the notice."
