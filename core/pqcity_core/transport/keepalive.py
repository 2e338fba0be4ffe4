"""When an MQTT client pings: only on an idle connection, and as seldom as the network allows.

A mobile network's NAT forgets an idle connection after a time that it does not announce. So the
interval starts long, and shortens each time that a connection dies idle.
"""

import math

SHORTEST_SECONDS = 50  # any shorter, and pings would cost more than reconnecting for each heartbeat
SHRINK = 0.55  # over a half, so that the gap that proved too long takes one ping and not two
# Signs of life draw no answer. TCP notices if they do not arrive, but not if the broker hangs.
UNANSWERED_INTERVALS = 4
RETRY_LONGER_SECONDS = 7 * 86_400  # then the interval grows a step, as the network may have changed


class KeepAlive:
    """Serves one connection after another, on one thread. Times are monotonic seconds."""

    def __init__(
        self, longest: int, answer_seconds: float, quiet_seconds: float = math.inf
    ) -> None:
        """A connection times out when nothing arrives within `answer_seconds` of a ping. Where
        pings cost nothing, one goes whenever nothing has arrived for `quiet_seconds`."""
        self._quiet_seconds = quiet_seconds
        self.longest, self._answer_seconds = longest, answer_seconds
        self._interval, self._grow_at = float(longest), math.inf
        self.connected(0)

    def connected(self, now: float) -> None:
        self.broker_seconds = math.inf  # the broker's Server Keep Alive, if it sets one
        self._sent = self._received = now
        self._unanswered_since = self._pinged = math.inf
        self._survived = 0.0  # the longest idle time that this connection outlasted

    def sent(self, now: float) -> None:
        self._sent, self._unanswered_since = now, min(now, self._unanswered_since)

    def received(self, now: float) -> None:
        self._survived = max(self._survived, self._idle_seconds(now))
        self._received, self._unanswered_since, self._pinged = now, math.inf, math.inf

    def should_ping(self, now: float) -> bool:
        """If so, the caller must. A connection that only sends is pinged too, but seldom."""
        if now > self._grow_at:
            self._set_interval(self._interval / SHRINK, now)
        interval = min(self._interval, self.broker_seconds)
        patience = min(UNANSWERED_INTERVALS * interval, self._quiet_seconds)
        unanswered = self._pinged > now and self.quiet_for(now) >= patience
        if due := unanswered or now - self._sent >= interval:
            self._pinged = min(now, self._pinged)
        return due

    def quiet_for(self, now: float) -> float:
        """Since anything last arrived."""
        return now - self._received

    def timed_out(self, now: float) -> bool:
        return now - self._pinged > self._answer_seconds

    def lost(self, now: float) -> None:
        """Idleness is blamed only if this connection had never outlasted about as much."""
        idle = self._idle_seconds(now)
        if idle > max(SHORTEST_SECONDS, 1.1 * self._survived):
            self._set_interval(SHRINK * min(idle, self._interval), now)

    def _idle_seconds(self, now: float) -> float:
        return min(now, self._unanswered_since) - self._received

    def _set_interval(self, seconds: float, now: float) -> None:
        self._interval = min(max(seconds, SHORTEST_SECONDS), self.longest)
        self._grow_at = now + RETRY_LONGER_SECONDS
