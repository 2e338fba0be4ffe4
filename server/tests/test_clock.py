"""Nothing is erased because of what one clock says, and a wrong one stalls nothing."""

import pytest

from pqcity_server.control.kem import DAY
from support.simulator import reading

YEAR = 365 * DAY


@pytest.fixture
def node(server):
    server.configure("retention_days = 90")
    node = server.enrol("pi")
    send(node, 1)
    return node


def send(node, id):
    node.restart()  # so that it syncs, and tells its time
    node.capture(reading(id))
    node.drain()
    node.server.upkeep()
    node.server.upkeep()


def stop_for(server, seconds):
    server.authority.clock.save()
    server.clocks.passed += seconds
    server.restart()


def trouble(server):
    return server.db.value("SELECT detail FROM task WHERE name = 'clock'")


@pytest.mark.parametrize("error", [YEAR, -YEAR])
@pytest.mark.parametrize("from_its_start", [False, True])
def test_a_wrong_date_erases_nothing_and_stalls_nothing(server, node, from_its_start, error):
    server.clocks.error = error
    server.restart() if from_its_start else server.upkeep()
    server.rotate()
    send(node, 2)
    server.run_for(2 * 3600)
    assert server.count() == 2 and "365.0 days" in trouble(server)
    assert len(list(server.folder.glob("keys/kem/*"))) == 2

    server.watch()
    server.clocks.error = 0
    server.listen_for(7.1 * DAY)
    server.run_for(2.1 * DAY)
    assert not trouble(server) and not list(server.folder.glob("keys/kem/*"))
    assert server.db.value("SELECT state FROM nodes") == "silent"
    server.run_for(80 * DAY)
    assert server.count() == 2
    server.run_for(DAY)
    assert server.count() == 0


def test_a_server_that_was_off_holds_back_and_catches_up_when_a_node_agrees(server, node):
    stop_for(server, YEAR)
    assert server.count() == 1 and "holding back 1 readings" in trouble(server)
    send(node, 2)
    assert list(server.values()) == ["2"] and not trouble(server)
    server.run_for(89 * DAY)
    assert server.count() == 1


def test_one_node_of_many_confirms_no_date(server, node):
    others = [server.enrol(name) for name in "ab"]
    server.clocks.error = node.clock_error = YEAR
    server.restart()
    send(node, 2)
    for other in others:
        send(other, 3)
    server.run_for(2 * 3600)
    assert server.count() == 4


def test_a_date_that_was_wrong_from_the_first_day_erases_nothing_when_it_is_put_right(server):
    server.configure("retention_days = 90")
    node = server.enrol("pi")
    node.clock_error = YEAR  # the node is right, and the server a year behind
    send(node, 1)
    server.clocks.error = YEAR
    server.restart()
    send(node, 2)
    assert server.count() == 2 and not trouble(server)


def test_short_stops_count_at_once(server, node):
    server.run_for(90 * DAY - 1000)
    stop_for(server, 2000)
    assert server.count() == 0


def test_the_database_cannot_make_a_batch_look_old(server, node):
    server.db.change("UPDATE batch SET time = 0, elapsed = 0")
    server.upkeep()
    assert server.count() == 1
