"""When a heartbeat goes.

One is due at every interval, and sooner when a source's error changes, readings are lost, the
interval changes, or a backlog forms or clears. By default a node on a channel leaves out those that
would say nothing new. It then sends a sign of life instead, if nothing else has gone for an
interval.
"""

import math
from pathlib import Path

import msgspec

from pqcity_core.protocol.records import Status
from pqcity_core.rate import Bucket

from ..outbox import Outbox
from ..uplink.sender import Sender
from . import health
from .error_news import ErrorNews

REPEAT_SECONDS = 4 * 3600  # after which even unchanged figures are sent
SIGN_SLACK = 1.1  # intervals, so that a reading at the same interval makes a sign needless
LOOK_SECONDS = 2  # a summary sums the whole backlog
BACKLOG_READINGS, BACKLOG_SECONDS = 100, 60  # less than this is only on its way
DEGREES, DISK_SHARE = 5, 0.1  # a smaller change is not news


class Heartbeats:
    def __init__(self, folder: Path, outbox: Outbox, sender: Sender) -> None:
        self._folder, self._outbox, self._sender = folder, outbox, sender
        self._at_start = outbox.summary()
        self._last: Status | None = None
        self._sent = self._considered = self._looked = self._showed_life = -math.inf
        self._early = Bucket(burst=3, per_second=1 / 600)
        self._error_news = ErrorNews()
        self._openings = Bucket(burst=10, per_second=1 / 60)

    def tick(self, now: float) -> None:
        """While the node is synced."""
        sender, session = self._sender, self._sender.session
        chosen = sender.config.heartbeat_interval
        interval = chosen or health.HEARTBEAT_SECONDS
        skips_repeats = not chosen and session.mode != "message"
        # A message opens the channel, and shows a new pair in the panels at once.
        opening = self._should_open(now)
        due = now - self._considered >= interval
        if due or opening or now - self._looked >= LOOK_SECONDS:
            self._looked, figures = now, self._outbox.summary()
            figures = figures._replace(bytes_sent=figures.bytes_sent + sender.unnoted_bytes)
            status, last = health.status(self._folder, figures, interval), self._last
            self._considered = now if due else self._considered
            repeats = due and (not skips_repeats or now - self._sent >= REPEAT_SECONDS)
            if not last or opening or self._has_news(status, last, now, due) or repeats:
                self._send(status, now)
        last_contact = max(sender.answered or 0, self._showed_life, self._sent)
        if skips_repeats and now - last_contact >= SIGN_SLACK * interval:
            self._showed_life = now
            sender.show_life()

    def open_channel(self, now: float) -> None:
        """For `run --once`."""
        if self._should_open(now):
            self._send_lasting_figures(now)

    def report_losses(self, now: float) -> None:
        """For `run --once`, whose losses the server would otherwise never hear of."""
        figures = self._outbox.summary()
        told = self._last or self._at_start
        if (figures.lost, figures.quarantined) != (told.lost, told.quarantined):
            self._send_lasting_figures(now)

    def _send_lasting_figures(self, now: float) -> None:
        """No later heartbeat would take back a backlog or an error that this one reported."""
        figures = self._outbox.summary()._replace(backlog=0, oldest=None, errors={})
        interval = self._sender.config.heartbeat_interval
        self._send(health.status(self._folder, figures, interval), now)

    def _has_news(self, status: Status, last: Status, now: float, is_due: bool) -> bool:
        """A small change waits until a heartbeat is due. The others go at a bounded rate."""
        return (
            self._error_news.is_due(status.source_errors, last.source_errors, now)
            or (_is_urgent(status, last) and self._early.take(now))
            or (is_due and not _is_alike(status, last))
        )

    def _should_open(self, now: float) -> bool:
        sender = self._sender
        lacks_channel = not sender.session.channels.for_batches(now) and not sender.heartbeat_waits
        return lacks_channel and self._openings.take(now)

    def _send(self, status: Status, now: float) -> None:
        self._sender.beat(msgspec.json.encode(status))
        self._last, self._sent, self._considered = status, now, now


def _is_urgent(status: Status, last: Status) -> bool:
    cleared = last.backlog >= BACKLOG_READINGS or _is_old(last)
    return (
        status.interval != last.interval  # or the server would judge silence by the old one
        or (status.lost, status.quarantined) != (last.lost, last.quarantined)
        or (cleared and not status.backlog)
        or (_is_old(status) and not _is_old(last))
    )


def _is_old(status: Status) -> bool:
    return (status.backlog_age or 0) > BACKLOG_SECONDS


def _is_alike(status: Status, last: Status) -> bool:
    """Whether the last heartbeat still says all that matters."""
    if last.backlog or status.backlog >= BACKLOG_READINGS or _is_old(status):
        return False
    exact = (
        "version",
        "interval",
        "quarantined",
        "lost",
        "source_errors",
        "throttled",
        "clock_synced",
    )
    return (
        all(getattr(status, field) == getattr(last, field) for field in exact)
        and abs((status.temperature or 0) - (last.temperature or 0)) < DEGREES
        and abs((status.disk_free or 0) - (last.disk_free or 0))
        <= DISK_SHARE * (last.disk_free or 0)
    )
