"""Days of a node's connection behind a NAT, on a simulated clock."""

import math
from collections import Counter

import pytest

from pqcity_core.transport.keepalive import KeepAlive
from pqcity_core.transport.mqtt import KEEPALIVE_SECONDS, PING_ANSWER_SECONDS

DAY, HEARTBEAT, STEP = 86_400, 900, 20  # a node reconnects after 20 s with no answer


def new():
    return KeepAlive(KEEPALIVE_SECONDS, PING_ANSWER_SECONDS)


def live(keep_alive, day, nat_seconds=math.inf):
    """Counts one day's pings and reconnects."""
    counts, passed, unanswered = Counter(), day * DAY, False
    keep_alive.connected(passed)
    for now in range(day * DAY, (day + 1) * DAY, STEP):
        if unanswered or keep_alive.timed_out(now):
            keep_alive.lost(now)
            keep_alive.connected(passed := now)
            counts["reconnects"] += 1
        ping, frame = keep_alive.should_ping(now), unanswered or now % HEARTBEAT == 0
        counts["pings"] += ping
        if ping or frame:
            keep_alive.sent(now)
            if now - passed < nat_seconds:
                keep_alive.received(passed := now)
        unanswered = frame and passed != now
    return counts["pings"], counts["reconnects"]


@pytest.mark.parametrize(
    ("nat_seconds", "pings_a_heartbeat"), [(1800, 0), (600, 1), (300, 3), (120, 9), (65, 15)]
)
def test_the_interval_settles_below_what_the_nat_allows(nat_seconds, pings_a_heartbeat):
    keep_alive = new()
    assert live(keep_alive, 0, nat_seconds)[1] <= 5
    pings, reconnects = live(keep_alive, 1, nat_seconds)
    assert (round(pings / 96), reconnects) == (pings_a_heartbeat, 0)


def test_a_longer_interval_is_tried_again_after_a_week():
    keep_alive = new()
    live(keep_alive, 0, nat_seconds=600)
    assert live(keep_alive, 6) == (96, 0)
    live(keep_alive, 7), live(keep_alive, 15)
    assert live(keep_alive, 16) == (0, 0)


def test_a_broker_that_restarts_is_not_taken_for_a_nat():
    keep_alive = new()
    live(keep_alive, 0)
    keep_alive.lost(DAY)
    assert live(keep_alive, 1) == (0, 0)


def test_a_connection_that_only_sends_is_pinged_once_and_then_times_out():
    keep_alive, pings = KeepAlive(120, 100), []
    for now in range(580):
        keep_alive.sent(now)
        pings += [now] * keep_alive.should_ping(now)
    assert pings == [480] and not keep_alive.timed_out(580) and keep_alive.timed_out(581)
