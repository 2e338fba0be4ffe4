"""An examination's part of a sync: the request that the terms bring, and the answer to send."""

from pqcity_core.protocol.examination import Answer, Request
from pqcity_core.protocol.sync import Terms
from pqcity_core.rate import Bucket


class ExaminationExchange:
    """Whoever examines sets `is_served`, and gives each `request` its `answer`."""

    def __init__(self) -> None:
        self.is_served = False
        self.request: Request | None = None
        self.answer: Answer | None = None
        self._is_sent = False
        self._syncs = Bucket(burst=30, per_second=1 / 60)

    @property
    def unsettled(self) -> bool:
        return bool(self.request) and not self._is_sent

    def take_turn(self, now: float) -> bool:
        """Whether to sync on the channel for an answer's sake, which has a bounded rate."""
        return bool(self.answer) and not self._is_sent and self._syncs.take(now)

    def report(self, *, on_channel: bool) -> Answer | None:
        """A signed sync is not encrypted, so it carries none."""
        return self.answer if on_channel and not self._is_sent else None

    def answered(self, terms: Terms, sent: Answer | None) -> bool:
        """`terms` are a grant, for a sync that carried `sent`. Returns whether they ask anew.

        An answer that has arrived is not sent again, so a server cannot draw more bytes from a node
        than its requests allow.
        """
        if is_other := terms.request != self.request:
            self.request, self.answer, self._is_sent = terms.request, None, False
        elif sent and sent is self.answer:
            self._is_sent = True
        return is_other and terms.request is not None
