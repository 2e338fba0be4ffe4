"""Waits that must allow for a slow link or a slow signer, on the simulator's clock."""

import os

from pqcity_core.protocol.frames import Type, type_of
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.uplink.pace import MAX_WINDOW, WINDOW_BYTES

SLOW = 8000  # bytes a second


def large():
    return Record(Kind.READING, "1", b'"%b"' % os.urandom(450_000).hex().encode())


def test_a_large_frame_has_time_to_cross_a_slow_link(server):
    node = server.enrol("pi")
    node.settle()
    node.capture(large())
    (frame,) = node.poll()
    node.now += len(frame) / SLOW
    assert node.poll() == [] and node.sender.transit > node.now
    node.now += 30
    assert [type_of(again) for again in node.poll()] == [Type.MESSAGE]


def test_the_window_is_bounded_in_bytes(server):
    node = server.enrol("pi", batch_size=1)
    node.settle()
    node.sender.pace.window = MAX_WINDOW
    node.capture(*(large() for _ in range(10)))
    sizes = [len(frame) for _ in range(10) for frame in node.poll()]
    assert sum(sizes[:-1]) < WINDOW_BYTES <= sum(sizes)


def test_a_piece_of_a_large_key_has_time_to_arrive_unless_the_server_is_busy(server):
    node = server.enrol("pi", kem="Classic-McEliece-348864f")
    (sync,) = node.poll()
    node.now += 131_072 / SLOW
    assert node.poll() == []
    node.receive(*server.handle([sync]))  # the key is still in the making
    assert [type_of(again) for again in node.poll()] == [Type.SYNC]


def test_a_heartbeat_made_while_the_last_is_on_its_way_is_sent_too(server):
    node = server.enrol("pi")
    node.settle()
    node.sender.beat(b'{"backlog": 1}')
    (first,) = node.poll()
    node.sender.beat(b'{"backlog": 2}')
    node.receive(server.exchange(first))
    node.settle()
    assert server.db.value("SELECT backlog FROM nodes") == 2


def test_a_late_receipt_settles_a_heartbeat_that_was_sent_again(server):
    node = server.enrol("pi")
    node.settle()
    node.sender.beat(b"{}")
    (first,) = node.poll()
    node.now += 5
    (second,) = node.poll()
    node.receive(server.exchange(first))
    assert node.poll() == []
    server.exchange(second)
    assert server.count("timings") == 1
