"""The thresholds' part of a sync. They come only on a channel, so the node may ask again there."""

from contextlib import suppress

from pqcity_core.protocol.message import Keys
from pqcity_core.protocol.settings import open_settings
from pqcity_core.protocol.sync import Terms
from pqcity_core.rate import Bucket

from ..outbox import Outbox
from ..outbox.sink import OutboxFull


class ThresholdsExchange:
    def __init__(self, outbox: Outbox) -> None:
        self.held = self._wanted = b""
        self._outbox, self._syncs = outbox, Bucket(burst=10, per_second=1 / 3600)
        with suppress(OutboxFull):
            self.held = self._wanted = outbox.thresholds_version()

    def take_turn(self, now: float) -> bool:
        """Whether to sync on the channel for their sake, which has a bounded rate."""
        return self.held != self._wanted and self._syncs.take(now)

    def answered(self, terms: Terms, channel: Keys | None) -> None:
        """`terms` are a grant. Raises `Refused` if what they bring cannot be read."""
        self._wanted = terms.thresholds
        if self._wanted == self.held:
            return
        if not self._wanted:
            data = b""
        elif channel and terms.sealed_thresholds:
            data = open_settings(terms.sealed_thresholds, terms, channel)
        else:
            return
        with suppress(OutboxFull):
            self._outbox.keep_thresholds(self._wanted, data)
            self.held = self._wanted
