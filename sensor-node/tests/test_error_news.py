"""How soon a source's error goes to the server, and what a source that flaps can cost."""

import pytest

from pqcity_node.upkeep.error_news import FORGET_SECONDS, ErrorNews
from pqcity_node.upkeep.heartbeats import LOOK_SECONDS

DAY = 86_400


def heartbeats(errors_at, seconds):
    """The time and the errors of each that `errors_at` brings about."""
    news, sent = ErrorNews(), [(0, {})]
    for now in range(0, seconds, LOOK_SECONDS):
        if news.is_due(errors := errors_at(now), sent[-1][1], now):
            sent.append((now, errors))
    return sent[1:]


def flapping(now, period, name="loose"):
    return {name: "unplugged"} if now % period < period / 2 else {}


@pytest.mark.parametrize("period", [4, 30, 120, 600, 1800])
def test_a_source_that_flaps_costs_about_one_heartbeat_an_interval(period):
    sent = heartbeats(lambda now: flapping(now, period), DAY)
    assert len(sent) <= DAY / FORGET_SECONDS + 16


def test_many_sources_that_flap_share_a_limit():
    def errors(now):
        return {f"{n}": "down" for n in range(10) if flapping(now + 14 * n, 140)}

    assert len(heartbeats(errors, DAY // 4)) <= 30 + DAY / 4 / 600


def test_a_source_that_flaps_holds_up_no_other_and_its_end_shows_soon():
    def errors(now):
        loose = flapping(now, 20) if now < 20_000 else {"loose": "dead"}
        return loose | ({"meter": "silent"} if now >= 10_000 else {})

    sent = heartbeats(errors, 21_000)
    assert next(now for now, errors in sent if "meter" in errors) == 10_000
    assert sent[-1][1]["loose"] == "dead" and sent[-1][0] <= 20_000 + 32
