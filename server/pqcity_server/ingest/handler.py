"""The one path that every frame takes, whichever transport carried it.

No frame raises past `handle`, and no receipt leaves before its commit is on disk.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable

from pqcity_core.protocol.frames import Reason, Refused, Type, encode, type_of
from pqcity_core.protocol.receipt import Outcome, Receipt, hint
from pqcity_core.rate import Bucket

from ..db import Unavailable
from ..listen.inbox import Arrival
from ..store.frames import Store
from . import enrolment
from .opener import Delivery, Opener
from .state import State
from .syncs import Syncs

log = logging.getLogger(__name__)
GROUP_BYTES = 4_000_000  # to store in one commit
HINT_BURST, HINTS_A_SECOND = 10, 1  # on each node's topic
MAX_HINTED = 20_000


class Handler:
    def __init__(self, state: State) -> None:
        self.state, self.opener, self.store = state, Opener(state), Store(state)
        self._syncs = Syncs(state)
        self._hints: dict[str, Bucket] = defaultdict(lambda: Bucket(HINT_BURST, HINTS_A_SECOND))
        self._quotas: dict[tuple[int, float], Bucket] = {}
        self._complaints = Bucket(burst=5, per_second=0.1)

    def handle(self, arrivals: Iterable[Arrival]) -> None:
        group: list[Delivery] = []
        size = 0
        for arrival in arrivals:
            try:
                result = self._dispatch(arrival)
            except Exception as error:
                self._refuse(arrival, error)
                continue
            if isinstance(result, bytes):
                arrival.reply(result)
                continue
            group.append(result)
            size += result.size
            if size > GROUP_BYTES:
                self._commit(group)
                group, size = [], 0
        if group:
            self._commit(group)

    def complain(self, error: Exception) -> None:
        """Logs at a bounded rate."""
        if self._complaints.take(time.monotonic()):
            expected = isinstance(error, Unavailable | OSError)
            log.error("%s", error, exc_info=None if expected else error)

    def _dispatch(self, arrival: Arrival) -> Delivery | bytes:
        match type_of(arrival.frame):
            case Type.MESSAGE:
                return self._within_quota(self.opener.message(arrival))
            case Type.CHANNEL:
                return self._within_quota(self.opener.channel_frame(arrival))
            case Type.SYNC:
                return self._syncs.answer(arrival)
            case Type.HELLO:
                return enrolment.welcome(self.state, arrival.frame)
            case Type.ENROL:
                return enrolment.admit(self.state, arrival.frame)
        raise Refused(Reason.MALFORMED)

    def _within_quota(self, delivery: Delivery) -> Delivery:
        if not self._charge(delivery, 0):
            raise Refused(Reason.OVER_QUOTA)
        return delivery

    def _charge(self, delivery: Delivery, size: int) -> bool:
        """A few bytes can unpack to a megabyte, so what a node stores is bounded. Only what was
        stored is charged, so replays use up nothing."""
        daily = self.state.config.node_gb_a_day * 1e9
        if (key := (delivery.origin.peer.node, daily)) not in self._quotas:
            self._quotas[key] = Bucket(daily, daily / 86400)
        return self._quotas[key].take(time.monotonic(), size)

    def _commit(self, group: list[Delivery]) -> None:
        try:
            verdicts = self.store.commit(group)
        except Exception as error:
            for delivery in group:
                if isinstance(error, Unavailable) or len(group) == 1:
                    self._refuse(delivery.arrival, error)
                else:  # so that one batch cannot hold up the others
                    self._commit([delivery])
            return
        for delivery, (reason, stale) in zip(group, verdicts, strict=True):
            if reason is Reason.REVOKED:
                self._refuse(delivery.arrival, Refused(reason))
                continue
            if reason:
                self.state.refusals.count(delivery.origin.peer.name, reason)
            else:
                self._charge(delivery, delivery.size)
            outcome = Outcome.REJECTED if reason is Reason.BAD_BATCH else Outcome.STORED
            extra = encode(delivery.server_steps) if delivery.timed else b""
            delivery.arrival.reply(delivery.ticket.seal(Receipt(outcome, stale, extra)))

    def _refuse(self, arrival: Arrival, error: Exception) -> None:
        """A fault of our own is answered as busy, so the node keeps the batch and tries again."""
        reason = error.reason if isinstance(error, Refused) else Reason.BUSY
        if not isinstance(error, Refused):
            self.complain(error)
        self.state.refusals.count(arrival.claimed or arrival.topic_node, reason)
        if len(self._hints) > MAX_HINTED:
            self._hints.clear()
        if arrival.topic_node is None or self._hints[arrival.topic_node].take(time.monotonic()):
            arrival.reply(hint(arrival.frame, reason))
