"""The last stage: receipts for what is on disk, and hints for what was refused."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

from pqcity_core.protocol.compact import CompactTicket, seal_receipt
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.receipt import Receipt, Ticket, hint
from pqcity_core.rate import Bucket

from ..listen.inbox import Arrival
from ..store import Unavailable
from ..store.refusals import Refusals
from .opener import OpenedRun

log = logging.getLogger(__name__)
HINT_BURST, HINTS_A_SECOND = 10, 1  # on each node's topic
MAX_HINTED = 20_000
MAX_LISTED = 256  # frames that one receipt answers, so that it stays small
Answer = tuple[Arrival, Ticket | CompactTicket, Receipt]


class Replies:
    def __init__(self, refusals: Refusals, monotonic: Callable[[], float]) -> None:
        self._refusals, self._monotonic = refusals, monotonic
        self._hints = defaultdict[str, Bucket](lambda: Bucket(HINT_BURST, HINTS_A_SECOND))
        self._complaints = Bucket(burst=5, per_second=0.1)

    def receipt(self, answers: Iterable[Answer]) -> None:
        """Over MQTT, one receipt lists all of a compact channel's frames that fared alike."""
        alike = defaultdict[tuple[bytes, Receipt], list[tuple[Arrival, int]]](list)
        for arrival, ticket, receipt in answers:
            if type(ticket) is CompactTicket and arrival.topic_node:
                alike[ticket.key, receipt].append((arrival, ticket.counter))
            else:
                arrival.reply(ticket.seal(receipt), 1)
        for (key, receipt), frames in alike.items():
            for start in range(0, len(frames), MAX_LISTED):
                some = frames[start : start + MAX_LISTED]
                some[0][0].reply(seal_receipt(key, receipt, [n for _, n in some]), len(some))

    def receipt_run(self, opened: OpenedRun, receipt: Receipt) -> None:
        """The same for frames that the compiled core holds, whose receipts it seals."""
        arrivals, (status,) = opened.arrivals, receipt.status
        listed = MAX_LISTED if arrivals[0].topic_node and not opened.run.as_messages else 1
        sealed = opened.run.batches.receipts(status, listed)
        for start, answer in zip(range(0, len(arrivals), listed), sealed, strict=True):
            arrivals[start].reply(answer, min(listed, len(arrivals) - start))

    def refuse(self, arrival: Arrival, error: Exception, node: str | None = None) -> None:
        """A fault of our own is answered as busy, so the node keeps the batch and tries again."""
        if isinstance(error, Refused):
            reason, node = error.reason, node or error.node
        else:
            reason = Reason.BUSY
            self.complain(error)
        self._refusals.count(node or arrival.topic_node, reason)
        if len(self._hints) > MAX_HINTED:
            self._hints.clear()
        if arrival.topic_node is None or self._hints[arrival.topic_node].take(self._monotonic()):
            arrival.reply(hint(arrival.frame, reason), 1)

    def complain(self, error: Exception) -> None:
        """Logs at a bounded rate."""
        if self._complaints.take(self._monotonic()):
            expected = isinstance(error, Unavailable | OSError)
            log.error("%s", error, exc_info=None if expected else error)
