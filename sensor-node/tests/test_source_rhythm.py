"""How often a service is asked when it is not on loopback, in simulated time."""

from contextlib import closing
from statistics import median

import pytest

from pqcity_node.inputs.sensorthings.rhythm import LONGEST_WAIT_SECONDS, Rhythm
from support.captured import Captured
from support.sensorthings import NOW, Service
from support.source_runs import poll_remotely

HOUR = 3600


@pytest.fixture
def sink(tmp_path):
    with closing(Captured(tmp_path)) as sink:
        yield sink


@pytest.mark.parametrize("period", [10, 60, 300, 900, 3600])
@pytest.mark.parametrize("lag", [0, 47, 29 * HOUR])
def test_polls_settle_on_the_moment_when_a_row_appears(period, lag):
    rhythm, now, newest, polls, delays = Rhythm(), 10**6 + 0.3 * period, 0, 0, []
    while len(delays) < 100:
        latest = (now - lag) // period * period
        if found := latest > newest:
            rhythm.note([latest - period, latest])
            delays.append(now - lag - latest)
        newest, polls, now = latest, polls + 1, now + rhythm.wait(found)
    assert median(delays) <= max(10, period / 16)
    assert polls <= 100 * (0.7 + max(1, period / LONGEST_WAIT_SECONDS))


def test_an_idle_service_is_asked_ever_less_often_but_an_interval_is_obeyed(sink):
    with Service() as service:
        waits = []
        poll_remotely(sink, service, 3 * HOUR, lambda _, wait: waits.append(wait))
        assert waits == sorted(waits) and (waits[0], waits[-1]) == (10, LONGEST_WAIT_SECONDS)
        assert len(service.requests) < len(waits) + 12
        waits.clear()
        poll_remotely(sink, service, 200, lambda _, wait: waits.append(wait), interval=10)
        assert waits == [10] * 20


@pytest.mark.parametrize("faults", [(), ("no link", "short pages")], ids=str)
def test_every_row_is_found_with_far_fewer_requests_than_a_fixed_interval_takes(sink, faults):
    def publish(*_):
        for n in range(-9, int(service.now - NOW) // 60 + 1):
            service.put(n + 10, NOW + 60 * n, n, datastream=n % 2)
        if service.now > NOW + 1000:
            service.put(999, NOW + 700, "five minutes late")

    with Service(*faults) as service:
        publish()
        poll_remotely(sink, service, HOUR, publish)
        assert set(sink.results().values()) >= {*range(59), "five minutes late"}
        assert len(service.requests) < HOUR / 10 / 2


def test_the_last_rows_of_a_dead_service_are_not_downloaded_for_ever(sink):
    with Service() as service:
        for n in range(300):
            service.put(n + 1, NOW - n, n)
        sent = []
        poll_remotely(
            sink, service, 50 * HOUR, lambda *_: sent.append(service.bytes_sent), look_back="1h"
        )
    assert sink.backlog() == 300
    assert sent[-1] - sent[len(sent) // 2] < sent[0] / 5
