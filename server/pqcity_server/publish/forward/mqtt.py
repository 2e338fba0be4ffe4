"""`type = "mqtt"`: a message for each reading, with MQTT 5 and QoS 1.

The cursor is the only queue. A connection that fails is thrown away with all that paho holds.
"""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from ...config.forward import Target
from ..deadline import ANSWER_SECONDS
from .sender import CONNECT_SECONDS, Failed, Item, Outcome, escape

PREFIX = "pqcity/readings"
WINDOW = 20  # messages that await their acknowledgement
PACKET_OVERHEAD = 10  # bytes of a PUBLISH at most, besides its topic and payload
REFUSALS = ("Not authorized", "Topic name invalid", "Payload format invalid")


class Mqtt:
    def __init__(self, target: Target) -> None:
        self._url, self._certificate = urlsplit(target.url), target.certificate
        self._prefix = unquote(self._url.path).strip("/") or PREFIX
        self._client: paho.Client | None = None
        self._limits: Any = None  # the properties of the broker's CONNACK
        self._codes: dict[int, Any] = {}  # by message id; 0 for the CONNACK

    def send(self, items: Sequence[Item]) -> Iterator[Outcome]:
        client = self._client or self._connect()
        window = min(WINDOW, getattr(self._limits, "ReceiveMaximum", WINDOW))
        for start in range(0, len(items), window):
            yield from self._send_window(client, items[start : start + window])

    def close(self) -> None:
        client, self._client = self._client, None
        if client and (connection := client.socket()):
            with suppress(OSError):
                client.disconnect()
            connection.close()

    def _send_window(self, client: paho.Client, items: Sequence[Item]) -> Iterator[Outcome]:
        self._codes.clear()
        ids = [self._publish(client, item) for item in items]
        _wait(client, lambda: all(id in self._codes for id in ids if id))
        for item, id in zip(items, ids, strict=True):
            if not id:
                yield Outcome([item], "it is larger than the broker takes")
            elif not (code := self._codes[id]).is_failure:
                yield Outcome([item])
            elif str(code) in REFUSALS:
                yield Outcome([item], f"the broker answered: {code}")
            else:
                raise Failed(f"the broker answered: {code}")

    def _publish(self, client: paho.Client, item: Item) -> int | None:
        """Returns the message's id, or None if the broker would hang up on a packet this large."""
        r, payload = item.reading, item.json()
        topic = "/".join(
            [
                self._prefix,
                *(escape(s, "/+#") for s in r.series.origin().values()),
            ]
        )
        size = len(topic.encode()) + len(payload) + PACKET_OVERHEAD
        if size > getattr(self._limits, "MaximumPacketSize", size):
            return None
        return client.publish(topic, payload, qos=1).mid

    def _connect(self) -> paho.Client:
        url, secure = self._url, self._url.scheme == "mqtts"
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5, reconnect_on_failure=False
        )
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if secure:
            client.tls_set(self._certificate)
        client.on_connect = self._connected
        client.on_publish = lambda _, __, id, code, ___: self._codes.update({id: code})
        client.connect_timeout = CONNECT_SECONDS
        self._codes.clear()
        client.connect(url.hostname or "", url.port or (8883 if secure else 1883))
        _wait(client, lambda: 0 in self._codes)
        if self._codes[0].is_failure:
            raise Failed(f"the broker refused the connection: {self._codes[0]}")
        if getattr(self._limits, "MaximumQoS", 1) < 1:
            raise Failed("the broker acknowledges no message (its maximum QoS is 0)")
        return client

    def _connected(self, _: Any, __: Any, ___: Any, code: Any, limits: Any) -> None:
        self._codes[0], self._limits = code, limits


def _wait(client: paho.Client, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + ANSWER_SECONDS
    while not is_done():
        # Mosquitto holds back its PUBACKs until TCP has acknowledged the first, 40 ms later.
        if isinstance(connection := client.socket(), socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if client.loop(0.25) and not is_done():
            raise Failed("the connection was lost")
        if time.monotonic() > deadline:
            raise TimeoutError
