"""The MQTT client against a broker that misbehaves."""

import os
import socket
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport import mqtt
from pqcity_core.transport.connection import MAX_UNSENT_BYTES
from support.city import wait_for
from support.mqtt_peer import CONNACK, length, packets, publish_packet, suback


class Script:
    """The test plays the broker."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(60)
        self.got, account = [], Account(*self.listener.getsockname())
        self.client = mqtt.MqttClient(account, "id", ["t"], self._keep, eager=True)
        self.client.start()

    def _keep(self, _, payloads):
        self.got += payloads

    def accept(self, answer=suback):
        connection, _ = self.listener.accept()
        incoming = packets(connection)
        next(incoming)
        connection.sendall(CONNACK)
        connection.sendall(answer(next(incoming)[1]))
        return connection

    def recovers(self):
        with self.accept() as connection:
            connection.sendall(publish_packet("t", b"after"))
            return wait_for(lambda: self.got) == [b"after"]

    def close(self):
        self.client.close()
        self.listener.close()


@pytest.fixture
def script():
    with closing(Script()) as script:
        yield script


BAD_PACKETS = {
    "of 256 MB": b"\x30" + length(268_435_455),
    "with QoS 2": b"\x34\x07\x00\x01t\x00\x01\x00x",
    "with QoS 1": b"\x32\x07\x00\x01t\x00\x01\x00x",
    "cut short": b"\x30\x01\x00",
    "with a topic that is not text": b"\x30\x05\x00\x01\xff\x00x",
    "with an endless length": b"\x30\x80\x80\x80\x80\x80",
    "with properties past its end": b"\x30\x05\x00\x01t\x09x",
    "with an unknown reason": b"\xe0\x03\x07\x01\x7f",
    "of no type": b"\xf0\x00",
}


@pytest.mark.parametrize("name", BAD_PACKETS)
def test_a_packet_ends_only_its_connection(script, name):
    with script.accept() as connection:
        connection.sendall(BAD_PACKETS[name])
        assert script.recovers()


def test_packets_arrive_whole_however_they_are_cut_and_with_any_properties(script):
    payloads = [bytes([size % 251]) * size for size in (0, 123, 124, 16_379, 16_380, 300_000)]
    stream = b"".join(publish_packet("t", payload) for payload in payloads)
    stream += b"\x31\x07\x00\x01t\x02\x01\x01x"  # retained, and marked as text
    with script.accept() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in stream[:300]:
            connection.sendall(bytes([byte]))
        connection.sendall(stream[300:])
        wait_for(lambda: len(script.got) > len(payloads))
        assert script.got == [*payloads, b"x"]


def test_a_refused_subscription_is_tried_again(script):
    with script.accept(lambda asked: suback(asked)[:-1] + b"\x87"):
        wait_for(lambda: "may not subscribe" in script.client.problem)
        assert script.recovers()


def test_a_broker_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(mqtt, "HANDSHAKE_SECONDS", 0.2)
    with closing(Script()) as script:
        wait_for(lambda: "does not answer" in script.client.problem)


def test_a_broker_that_stops_reading_costs_bounded_memory_and_holds_up_no_exit(script):
    with script.accept():
        wait_for(lambda: script.client.ready)
        tracemalloc.start()
        for _ in range(200):
            script.client.publish("t", bytes(1_000_000))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * MAX_UNSENT_BYTES
        script.client.close()
        wait_for(lambda: not script.client.ready)


def test_reconnecting_leaks_no_descriptors(script):
    counts = []
    for _ in range(12):
        with script.accept() as connection:
            wait_for(lambda: script.client.ready)
            counts.append(len(list(Path(f"/proc/{os.getpid()}/fd").iterdir())))
            script.client.reconnect()
            assert connection.recv(1) == b""
    assert counts[-1] <= counts[1]


@pytest.mark.parametrize(
    "topic", ["x", "a/up", "pqcity/v1/+/up", "pqcity/v1/a/b/up", "pqcity/v1//up"]
)
def test_only_an_up_topic_names_a_node(topic):
    assert mqtt.node_in(topic) is None
    assert mqtt.node_in(mqtt.up_topic("up")) == "up"
