import json
import socket
import ssl
from contextlib import closing
from itertools import islice, pairwise

import pytest

from pqcity_bench.node import data_cost, links, memory, metering, polls, schedules
from pqcity_bench.node.schedules import DAY, HOUR, Schedule
from pqcity_bench.node.simulation import Exchange, simulate
from pqcity_broker import mosquitto
from pqcity_core.protocol.frames import Type
from pqcity_node.settings.config import NodeConfig
from support.city import need, wait_for


def test_the_meter_counts_tls_records_and_packets(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(metering.Meter(listener.getsockname()[1], tmp_path)) as meter,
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
        wait_for(lambda: carry(2) + links.PING_BYTES // 2 == carry(2))
        assert -carry(2) + carry(3000) == 3000 + 22 + 3 * 2 * metering.HEADER_BYTES


def test_the_readings_vary_as_real_ones_do():
    batches = islice(schedules.batches(Schedule(900, 1)), 100)
    rows = [json.loads(reading.body) for _, (reading,) in batches]
    assert len({later["@iot.id"] - row["@iot.id"] for row, later in pairwise(rows)}) > 50
    assert len({row["phenomenonTime"][-7:] for row in rows}) > 50
    assert len({row["result"] for row in rows}) > 10
    assert rows[4]["phenomenonTime"][11:16] == "21:34" != rows[0]["phenomenonTime"][11:16]


def frame_bytes(exchanges):
    return sum(len(each.up) + len(each.down) for each in exchanges)


@pytest.fixture(scope="module")
def hourly_day():
    """A day at one reading an hour with a checkpoint in it, and a seventh of a key's rotation."""
    exchanges = simulate(Schedule(HOUR, 1), 1.2 * DAY, rotate_days=1.1)
    rotation = [e for e in exchanges[1:] if e.down.startswith(Type.TERMS.prefix)]
    day = [e for e in exchanges if e.time >= 0.2 * DAY and e not in rotation]
    assert len(rotation) == sum(e.up.startswith(Type.MESSAGE.prefix) for e in day) == 1
    return day, frame_bytes(rotation) / 7


def test_one_reading_an_hour_costs_less_than_its_plaintext(hourly_day):
    day, rotation = hourly_day
    plaintext = data_cost.in_the_clear(Schedule(HOUR, 1), data_cost.Days(0, 1))
    assert frame_bytes(day) + rotation < frame_bytes(plaintext)
    assert links.pings(day) == 0


@pytest.mark.parametrize(
    ("case", "most"),
    [(data_cost.EACH_MINUTE, 80), (data_cost.EACH_QUARTER, 150), (data_cost.CHANNEL_PAGES, 2000)],
)
def test_a_batch_with_its_share_of_a_day_takes_few_bytes(hourly_day, case, most):
    """`pqcity bench data` counts a whole fortnight. Here the day's other frames are those of the
    hourly node, less its signs of life if the batches come too often to need any."""
    (day, rotation), seconds = hourly_day, case.schedule.seconds
    # Heartbeats and signs leave on a tick, at a whole second. Readings do not.
    other = [e for e in day if e.time % 1 == 0 or e.up.startswith(Type.MESSAGE.prefix)]
    other = [e for e in other if e.down or seconds > 900]
    exchanges = simulate(case.schedule, 8 * seconds, NodeConfig(mode=case.mode))
    batches = [e for e in exchanges if e.time % 1][1:]
    assert len(batches) == 7
    share = (frame_bytes(other) + rotation) * seconds / DAY
    assert frame_bytes(batches) / 7 + share < most


def test_an_idle_connection_is_pinged_every_twenty_minutes():
    assert links.pings([Exchange(now, b"frame", b"answer") for now in (0, 3700)]) == 3


@pytest.mark.system
def test_an_exchange_costs_its_headers_over_each_transport():
    need(mosquitto.find(), "Mosquitto")
    with links.over_mqtt() as mqtt, links.over_coap() as coap:
        packet = 8 + 22 + 2 * metering.HEADER_BYTES  # of MQTT, of TLS, and of TCP both ways
        assert mqtt.exchange_bytes(40, 0) == 40 + packet
        topic = mqtt.exchange_bytes(40, 21) - (40 + 21 + 2 * packet)
        assert topic in (0, 17)  # Mosquitto 2.0 sends the name, and not an alias
        assert coap.exchange_bytes(40, 21) == 40 + 21 + (19 + 28) + (9 + 28)
        assert 5000 + 10 * 28 < coap.exchange_bytes(5000, 25) < 5600


@pytest.mark.optional
def test_the_slow_benchmarks_of_a_node_run():
    need(mosquitto.find(), "Mosquitto")
    assert all(memory.peak(300, polled) > 10_000_000 for polled in (False, True))
    assert 0 < polls.daily_bytes(HOUR, True) < polls.daily_bytes(HOUR, False)
