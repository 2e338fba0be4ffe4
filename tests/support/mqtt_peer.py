"""MQTT as somebody other than pqcity speaks it: a plain client, and bare packets."""

from contextlib import suppress

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from pqcity_core.transport.mqtt import client_name
from pqcity_node.uplink.credentials import Credentials

from .city import wait_for


class Peer:
    """Works only while one of its methods runs. `admitted` says whether the broker let it in."""

    def __init__(self, port, username=None, password=None, client_id=None):
        self.messages, self._codes = [], []
        self.client = client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id or username or "", protocol=paho.MQTTv5
        )
        client.username_pw_set(username, password)
        client.on_connect = client.on_publish = lambda *given: self._codes.append(given[3])
        client.on_subscribe = lambda *given: self._codes.append(given[3][0])
        client.on_message = lambda _, __, message: self.messages.append(message.payload)
        self.admitted = False
        with suppress(ConnectionError):
            client.connect("127.0.0.1", port)
            self.admitted = self._granted()

    @classmethod
    def of(cls, folder):
        """With an enrolled node's account, as soon as the broker has it."""
        known = Credentials(folder).membership
        return cls.once_admitted(known.broker.port, client_name(known.node), known.broker.password)

    @classmethod
    def once_admitted(cls, *account):
        return wait_for(lambda: (peer := cls(*account)).admitted and peer)

    def subscribe(self, topic):
        self.client.subscribe(topic)
        return self._granted()

    def publish(self, topic, payload):
        self.client.publish(topic, payload, qos=1)
        return self._granted()

    def receive(self):
        wait_for(lambda: self.messages or self.dropped())
        return self.messages.pop(0)

    def dropped(self):
        return bool(self.client.loop(0.05))

    def _granted(self):
        wait_for(lambda: self.dropped() or self._codes)
        return bool(self._codes) and not self._codes.pop().is_failure


def length(number):
    low, high = number % 128, number // 128
    return bytes([low | 128]) + length(high) if high else bytes([low])


def connack(properties=b""):
    return b"\x20" + length(3 + len(properties)) + b"\0\0" + length(len(properties)) + properties


CONNACK = connack()


def publish_packet(topic, payload):
    body = len(topic).to_bytes(2) + topic.encode() + b"\0" + payload
    return b"\x30" + length(len(body)) + body


def suback(subscribe):
    return b"\x90\x04" + subscribe[:2] + b"\0\0"


def packets(connection):
    """Each packet's type and body, until the connection ends."""
    with suppress(OSError, IndexError), connection.makefile("rb") as stream:
        while True:
            kind, size, shift = stream.read(1)[0] & 0xF0, 0, 0
            while True:
                byte = stream.read(1)[0]
                size, shift = size | (byte & 127) << shift, shift + 7
                if byte < 128:
                    break
            yield kind, stream.read(size)
