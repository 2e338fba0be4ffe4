"""A series' limits reach its node, which then sends a crossing at once."""

import math

from pqcity_core.protocol.frames import Type
from pqcity_node.readings import clock
from pqcity_node.readings.reading import Reading, SeriesSettings, to_items

SECTION = 'series = [{series = "level", high = 30}]'


def read(node, value, **keys):
    node.server.clocks.passed += 1
    time = clock.iso(node.server.clocks.true_time())
    node.outbox.capture("gauge", to_items([Reading("level", value, time)], SeriesSettings(**keys)))


def exchange(node):
    """With a heartbeat, as a running node has. Returns the server's answers."""
    node.server.run_for(5)
    node.server.upkeep()
    node.sender.beat(b"{}")
    answers = []
    for _ in range(8):
        node.now += 30
        for frame in node.poll():
            answers.append(node.server.exchange(frame))
            node.receive(answers[-1])
    return answers


def stored(server):
    return [value for _, value in sorted(server.values().items())]


def started(server, toml, **keys):
    server.configure(toml)
    node = server.enrol("pi", mode=None)
    read(node, 1, **keys)
    node.drain()
    node.config.flush_interval = math.inf
    return node, exchange(node)


def test_a_crossing_is_sent_at_once_until_the_limit_is_taken_back(server):
    node, answers = started(server, SECTION)
    assert not any(b"level" in answer for answer in answers)
    read(node, 29)
    exchange(node)
    assert stored(server) == [1]
    node.restart()
    read(node, 31)
    exchange(node)
    assert stored(server) == [1, 29, 31]
    assert not any(answer[1] == Type.TERMS for answer in exchange(node))
    path = server.folder / "server.toml"
    path.write_text(path.read_text().replace(", high = 30", ""))
    exchange(node)
    assert node.outbox.thresholds_version() == b""


def test_the_limit_is_that_of_the_calibrated_value(server):
    node, _ = started(
        server, SECTION.replace("}", ", calibration = [{since = 2000-01-01, gain = 2}]}")
    )
    read(node, 16)
    exchange(node)
    assert stored(server) == [2, 32]


def test_a_crossing_within_a_window_raises_the_alarm(server):
    node, _ = started(server, SECTION, window="1d")
    read(node, 20, window="1d")
    read(node, 35, window="1d")
    exchange(node)
    assert stored(server) == [35]
    assert [each.value for each in server.watch() if each.kind == "limit"] == [35]
