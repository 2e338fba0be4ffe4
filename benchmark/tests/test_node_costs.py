import socket
import ssl
from contextlib import closing

import pytest

from pqcity_bench.node import data_cost, memory
from pqcity_bench.studies import field
from pqcity_bench.testbed import serving
from pqcity_broker import mosquitto
from support.city import need, wait_for


def test_the_meter_counts_tls_records_and_packets(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(field.Meter(listener.getsockname()[1], tmp_path)) as meter,
        ssl.create_default_context(cadata=meter.certificate).wrap_socket(
            socket.create_connection(("127.0.0.1", meter.port)), server_hostname="localhost"
        ) as near,
        listener.accept()[0] as far,
    ):

        def carry(size):
            near.sendall(bytes(size))
            assert len(far.recv(size, socket.MSG_WAITALL)) == size
            return meter.bytes()

        far.sendall(b"x")  # once this is read, so are the session tickets
        near.recv(1)
        wait_for(lambda: carry(2) + data_cost.PING_BYTES // 2 == carry(2))
        assert -carry(2) + carry(3000) == 3000 + 22 + 3 * 2 * field.HEADER_BYTES


@pytest.mark.optional
def test_the_benchmarks_of_a_node_run():
    need(mosquitto.find(), "Mosquitto")
    assert all(memory.peak(300, polls) > 10_000_000 for polls in (False, True))
    with serving() as bed:
        idle = data_cost.HABITS[0]
        message, channel = (
            data_cost.monthly(bed.enrol(m), idle, m) for m in ("message", "channel")
        )
        assert message > 30 * 96 * (1120 + 3309) > channel > 0  # a capsule and a signature each
        assert data_cost.empty_poll(bed.enrol("poller")) > 4 * field.HEADER_BYTES
