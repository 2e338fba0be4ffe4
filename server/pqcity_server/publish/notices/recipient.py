"""One URL of `notify`. Any part of it may be a secret, so only its place and scheme are shown.

Crossings are gathered into one notice for a second, and faults for ten.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from hashlib import sha256

from pqcity_core.rate import Bucket
from pqcity_core.transport import pauses

from ...query import kinds
from ...query.troubles import Trouble
from .alarms import Alarms, Event, key_of
from .wording import SHORT_TITLE, Room, compose

log = logging.getLogger(__name__)
SEND_SECONDS = 60
BODY_LENGTH = 30_000  # or less, where the service takes less
SHORTEST_BODY = 120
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
_TOO_LONG = ("it answered HTTP 400.", "it answered HTTP 413.")
RETRY_SECONDS = (1, 300)  # the first pause and the longest
CROSSINGS = ("series limit", True)
# Events wait this long for others to join them. Notices then come in a burst, and after that at
# a steady rate, which is counted apart for the crossings and for each kind of fault.
CROSSING_WAIT_SECONDS, CROSSING_RATE = 1, (10, 1 / 60)
FAULT_WAIT_SECONDS, FAULT_RATE = 10, (2, 1 / 600)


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


class Courier:
    """Decides when a recipient gets a notice, and tries until it has."""

    def __init__(
        self,
        recipient: Recipient,
        alarms: Alarms,
        zone: tzinfo,
        read: Callable[[Sequence[Event]], Mapping[int, Trouble | None]],
    ) -> None:
        self._recipient, self._alarms, self._zone, self._read = recipient, alarms, zone, read
        self._room = recipient.room
        self._waiting_since: dict[tuple[str, bool], float] = {}
        self._rates = defaultdict[tuple[str, bool], Bucket](lambda: Bucket(*FAULT_RATE))
        self._rates[CROSSINGS] = Bucket(*CROSSING_RATE)
        self._retries, self._retry_at = pauses(*RETRY_SECONDS), float("-inf")
        self.error = ""

    def step(self, now: float) -> None:
        """`now` is from a monotonic clock."""
        if now < self._retry_at:
            return
        recipient, events = self._recipient, self._alarms.untold(self._recipient.key)
        topics = set(map(_topic, events))
        self._waiting_since = {each: self._waiting_since.get(each, now) for each in topics}
        if not any(self._is_due(topic, now) for topic in topics):
            return
        if not (news := self._news(events)):
            return
        notice = compose(news, self._zone, self._room)
        level = "warning" if any(event.raised for event in notice.events) else "success"
        if reason := recipient.send(notice.title, notice.body, level):
            if not self.error:
                log.warning("A notice to %s failed, and is kept: %s", recipient.name, reason)
            self.error = f"Notices to {recipient.name} fail: {reason}"
            self._retry_at = now + next(self._retries)
            if reason in _TOO_LONG:  # perhaps, for a service that takes less than Apprise knows
                self._room = self._room._replace(length=max(SHORTEST_BODY, len(notice.body) // 2))
            return
        self._alarms.drop(recipient.key, notice.events)
        self.error, self._retries = "", pauses(*RETRY_SECONDS)
        if len(notice.events) == len(news):
            self._room = recipient.room
        for topic in set(map(_topic, notice.events)):
            self._rates[topic].take(now)
            del self._waiting_since[topic]

    def _news(self, events: Sequence[Event]) -> list[tuple[Event, Trouble]]:
        """Those whose trouble `read` withholds are dropped, and others wait for the database."""
        found, news, gone = self._read(events), [], []
        for event in (each for each in events if each.trouble in found):
            if (trouble := found[event.trouble]) and key_of(trouble) == event.key:
                news.append((event, trouble))
            else:
                gone.append(event)
        if gone:
            self._alarms.drop(self._recipient.key, gone)
        return news

    def _is_due(self, topic: tuple[str, bool], now: float) -> bool:
        wait = CROSSING_WAIT_SECONDS if topic == CROSSINGS else FAULT_WAIT_SECONDS
        return now - self._waiting_since[topic] >= wait and self._rates[topic].take(now, 0)


def _topic(event: Event) -> tuple[str, bool]:
    is_crossing = event.topic.removeprefix("series ") in kinds.CROSSINGS
    return CROSSINGS if is_crossing else (event.topic, event.raised)
