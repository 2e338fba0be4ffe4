"""Counts what a source received but could not make a reading of, and keeps the latest case.

The count joins the heartbeat's `lost`, and the reason is its `loss`. The excerpt stays on the node,
as a cursor in the outbox.
"""

import logging
import time
from contextlib import suppress
from threading import Lock

from msgspec import Struct, json

from ...outbox.sink import OutboxFull, Sink
from ...readings.unusable import Unusable

log = logging.getLogger(__name__)
CURSOR_PREFIX = "\tunusable "  # no source's name has a tab
LOG_SECONDS = 600
_lock = Lock()


class Tally(Struct):
    count: int = 0
    # Of the latest:
    time: float = 0
    reason: str = ""
    excerpt: str = ""

    def latest(self) -> str:
        return self.reason + (f" ({self.excerpt})" if self.excerpt else "")


def count_unusable(sink: Sink, source: str, cases: list[Unusable]) -> None:
    if not cases:
        return
    count, name = sum(case.count for case in cases), CURSOR_PREFIX + source
    sink.count_lost(count, f"{source} gave no reading: {cases[-1]}")
    with _lock, suppress(OutboxFull):
        before = json.decode(sink.cursor(name) or b"{}", type=Tally)
        tally = Tally(before.count + count, time.time(), str(cases[-1])[:500], cases[-1].excerpt)
        if not before.count or tally.time // LOG_SECONDS != before.time // LOG_SECONDS:
            log.warning("%s: no reading: %r", source, tally.reason)
        sink.capture(name, [], json.encode(tally))
