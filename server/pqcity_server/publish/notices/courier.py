"""When a recipient gets a notice, and what happens if it fails.

Crossings are gathered into one notice for a second, and faults for ten.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo

from pqcity_core.rate import Bucket
from pqcity_core.transport import pauses

from ...query import kinds
from ...query.troubles import Trouble
from .alarms import Alarms, Event, key_of
from .recipient import Recipient
from .wording import compose

log = logging.getLogger(__name__)
SHORTEST_BODY = 120
_TOO_LONG = ("it answered HTTP 400.", "it answered HTTP 413.")
RETRY_SECONDS = (1, 300)  # the first pause and the longest
CROSSINGS = ("series limit", True)
# Events wait this long for others to join them. Notices then come in a burst, and after that at
# a steady rate, which is counted apart for the crossings and for each kind of fault.
CROSSING_WAIT_SECONDS, CROSSING_RATE = 1, (10, 1 / 60)
FAULT_WAIT_SECONDS, FAULT_RATE = 10, (2, 1 / 600)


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
