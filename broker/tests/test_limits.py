"""What an MQTT 5 broker may set (a packet size, a keep-alive, topic aliases), and reconnecting."""

import json
import os
import socket
from contextlib import ExitStack, closing
from queue import SimpleQueue

import pytest

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import Supervised
from pqcity_core import transport
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport import mqtt
from pqcity_node.settings.config import NodeConfig
from pqcity_node.uplink.credentials import Credentials
from pqcity_node.uplink.link import open_link
from support.city import free_ports, need, observation, wait_for
from support.mqtt_peer import Peer, connack, packets, publish_packet, suback

PINGREQ = 0xC0


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def start_broker(stack, folder, settings=""):
    """A real Mosquitto that lets anybody in. Returns its port."""
    need(installed := mosquitto.find(), "Mosquitto")
    (port,), file = free_ports(1), folder / "mosquitto.conf"
    file.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n{settings}\n")
    stack.enter_context(closing(Supervised("theirs", [installed.program, "-c", file], on_line=id)))
    Peer.once_admitted(port)
    return port


def start_client(stack, port, topic, **how):
    """Returns the client, and a queue of what it gets. An empty pair marks each connection."""
    got = SimpleQueue()

    def keep(topic, payloads):
        for payload in payloads:
            got.put((topic, payload))

    client = mqtt.MqttClient(
        Account("127.0.0.1", port), "id", [topic], keep, lambda: got.put(()), **how
    )
    stack.enter_context(closing(client)).start()
    return client, lambda: got.get(timeout=60)


def accept(stack, listener, properties=b""):
    """The test plays the broker. Returns the connection, its CONNECT and its further packets."""
    listener.settimeout(60)
    connection = stack.enter_context(listener.accept()[0])
    incoming = stack.enter_context(closing(packets(connection)))
    connect = next(incoming)[1]
    connection.sendall(connack(properties))
    connection.sendall(suback(next(incoming)[1]))
    return connection, connect, incoming


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.mark.parametrize("alias", ["", "topic"])
def test_the_largest_payload_passes_and_a_larger_one_costs_only_itself(
    stack, tmp_path, caplog, alias
):
    port = start_broker(stack, tmp_path, "max_packet_size 5000")
    client, receive = start_client(stack, port, "topic", aliased_topic=alias)
    for _ in range(2):  # an alias lasts for one connection
        assert receive() == ()
        largest = client.largest_payload("topic")
        assert len(publish_packet("topic", bytes(largest))) == 5000 - 3 * bool(alias)
        for size in (largest + 1, largest, 6000, 1):
            client.publish("topic", bytes(size))
        assert [receive(), receive()] == [("topic", bytes(largest)), ("topic", bytes(1))]
        client.reconnect()
    assert caplog.text.count("Raise its `max_packet_size`") == 1


def test_a_broker_with_no_limit_keeps_an_oversize_packet_from_us(stack, tmp_path):
    port = start_broker(stack, tmp_path, "max_packet_size 9000000")
    _, receive = start_client(stack, port, "topic")
    assert receive() == ()
    assert (peer := Peer(port)).publish("topic", bytes(2_100_000)) and peer.publish("topic", b"x")
    assert receive() == ("topic", b"x")


def test_a_topic_is_named_once_each_way(stack, listener):
    client, receive = start_client(stack, listener.getsockname()[1], "down", aliased_topic="up")
    connection, connect, incoming = accept(stack, listener, b"\x22\x00\x0a")
    assert b"\x22\x00\x01" in connect and receive() == ()
    bodies = [b"\0\2up\3\x23\0\1a", b"\0\0\3\x23\0\1b"]
    client.publish("up", b"a"), client.publish("up", b"b")
    assert [next(incoming)[1], next(incoming)[1]] == bodies
    connection.sendall(b"\x30\x0b\0\4down\3\x23\0\1a" + b"\x30\x07" + bodies[1])
    assert [receive(), receive()] == [("down", b"a"), ("down", b"b")]


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (b"\x20\2\0\1", "Unsupported protocol version"),  # from a broker of MQTT 3
        (b"\x20\3\0\x87\0", "the account was refused (Not authorized)"),
        (b"\x20\3\0\0\0" + b"\x90\4\0\1\0\x87", "may not subscribe to down"),
        (b"\x20\3\0\0\0" + b"\x90\3\0\1\0", "not MQTT 5"),  # it grants nothing
        (b"\x20\4\0\0\x09\x13", "not MQTT 5"),  # its properties are cut short
        (b"\x20\0", "not MQTT 5"),
        (b"\x20\3\0\0\0" + b"\xe0\1\x8b", "the connection was lost"),
    ],
)
def test_a_handshake_that_fails_names_its_cause(stack, listener, answer, problem):
    client, _ = start_client(stack, listener.getsockname()[1], "down")
    listener.settimeout(60)
    stack.enter_context(listener.accept()[0]).sendall(answer)
    wait_for(lambda: not client.problem.endswith("yet"))
    assert problem in client.problem and not client.ready


def test_the_brokers_keep_alive_replaces_ours(stack, listener):
    client, _ = start_client(stack, listener.getsockname()[1], "down")
    connection, connect, incoming = accept(stack, listener, b"\x13\x00\x01")
    assert int.from_bytes(connect[8:10]) == mqtt.KEEPALIVE_SECONDS
    connection.settimeout(60)
    for _ in range(2):
        assert next(incoming) == (PINGREQ, b"") and client.ready
        connection.sendall(b"\xd0\0")


@pytest.mark.parametrize("stable", [False, True])
def test_pauses_grow_while_the_broker_drops_every_connection(stack, listener, monkeypatch, stable):
    taken = []

    def pauses(*pace, **named):
        for seconds in transport.pauses(*pace, **named):
            taken.append(seconds)
            yield 0

    monkeypatch.setattr(mqtt, "pauses", pauses)
    monkeypatch.setattr(mqtt, "STABLE_SECONDS", 0 if stable else mqtt.STABLE_SECONDS)
    _, receive = start_client(stack, listener.getsockname()[1], "down")
    for _ in range(25):
        connection = accept(stack, listener)[0]
        assert receive() == ()
        connection.shutdown(socket.SHUT_RDWR)
    assert max(taken) < 1 if stable else taken[0] < 1 and taken[23] >= 450


def start_behind(stack, city, max_packet_size):
    port = start_broker(stack, city.root, f"max_packet_size {max_packet_size}")
    with city.toml.open("a") as file:
        file.write(f'[broker]\nhost = "127.0.0.1"\nport = {port}\naccounts = false\n')
    city.start()


def deliver(city, node, results):
    rows = [observation(id, result) for id, result in enumerate(results)]
    (page := city.root / "page.json").write_text(json.dumps({"value": rows}))
    city.deliver(node, page)


def test_frames_over_the_brokers_limit_go_over_http_or_are_reported(stack, city):
    start_behind(stack, city, 20_000)
    node = city.enrol("pi", "batch_size = 1")
    deliver(city, node, [1, os.urandom(30_000).hex(), 2, 3])
    routes = dict(city.rows("SELECT transport, count(*) FROM timings GROUP BY transport"))
    assert city.count() == 4 and routes["http"] == 1 and routes["mqtt"] >= 3

    closed = NodeConfig(server=f"http://127.0.0.1:{free_ports(1)[0]}")
    link = open_link(Credentials(node).membership, closed, id, lambda: None)
    stack.callback(link.close)
    wait_for(lambda: link.ready)
    assert 19_900 < link.largest_frame < 20_000
    link.send(bytes(link.largest_frame + 1))
    assert "max_packet_size" in wait_for(lambda: link.problem) and link.ready


@pytest.mark.optional
def test_a_sync_whose_answer_is_over_the_limit_goes_over_http(stack, city):
    """The node may wait 20 s for the first answer."""
    start_behind(stack, city, 20_000)
    deliver(city, city.enrol("pi", 'kem = "Classic-McEliece-348864f"'), [1])
    assert city.rows("SELECT DISTINCT transport FROM timings") == [("mqtt",)]
