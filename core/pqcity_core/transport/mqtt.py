"""The one wrapper around paho: MQTT 5, clean sessions, QoS 0.

A broker's acknowledgement proves nothing, and the outbox resends until there is a receipt. So the
broker is asked to keep nothing, and paho never queues while it is offline.
"""

import logging
import random
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from ..protocol.enrolment import Account

log = logging.getLogger(__name__)
KEEPALIVE_SECONDS = 120
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which `ssl` does not name


def up_topic(node: str) -> str:
    return f"pqcity/v1/{node}/up"


def down_topic(node: str) -> str:
    return f"pqcity/v1/{node}/down"


def client_name(node: str) -> str:
    """Both the account and the client id."""
    return f"pqcity-node-{node}"


def node_in(topic: str) -> str:
    return topic.split("/")[2]


class MqttClient:
    """Connects in the background, for good. The callbacks run on paho's thread."""

    def __init__(
        self,
        account: Account,
        client_id: str,
        topics: Sequence[str],
        on_message: Callable[[str, bytes], None],
        on_ready: Callable[[], None] = lambda: None,
        *,
        eager: bool = False,
    ) -> None:
        """An `eager` client is a server's: it retries at once, and its first failures are quiet,
        since its broker may still be starting."""
        self._quiet_until = time.monotonic() + 5 * eager
        self.ready = False  # connected and subscribed
        self.problem, self._logged = "no answer from the broker yet", ""
        self._account, self._topics = account, topics
        self._on_message, self._on_ready = on_message, on_ready
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5
        )
        client.username_pw_set(account.username, account.password)
        if account.certificate:
            client.tls_set_context(_pinned(account.certificate))
        client.reconnect_delay_set(*map(_jittered, (0.05, 1) if eager else (0.5, 30)))
        client.on_socket_open = _no_delay
        client.on_connect = self._connected
        client.on_subscribe = self._subscribed
        client.on_message = self._received
        client.on_connect_fail = lambda *_: self._failed("cannot connect")
        client.on_disconnect = self._disconnected

    def start(self) -> None:
        host, port = self._account.host, self._account.port
        self._client.connect_async(host, port, KEEPALIVE_SECONDS, clean_start=True)
        self._client.loop_start()

    def publish(self, topic: str, payload: bytes) -> None:
        if self.ready:
            self._client.publish(topic, payload)

    def reconnect(self) -> None:
        """Gives up a connection that may have died in silence."""
        if isinstance(connection := self._client.socket(), socket.socket):
            try:
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
            except OSError:
                return

    def close(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def _connected(self, client: paho.Client, _: Any, _flags: Any, code: Any, __: Any) -> None:
        if code.is_failure:
            self._failed(f"the account was refused ({code})")
        else:
            client.subscribe([(topic, 0) for topic in self._topics])

    def _subscribed(self, _: Any, __: Any, _mid: int, codes: Sequence[Any], ___: Any) -> None:
        if any(code.is_failure for code in codes):
            self._failed("the account may not subscribe to its topics")
        else:
            self.ready, self.problem, self._logged = True, "", ""
            self._guarded(self._on_ready)

    def _disconnected(self, *_: Any) -> None:
        if self.ready:
            self._failed("the connection was lost")

    def _received(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
        self._guarded(lambda: self._on_message(message.topic, bytes(message.payload)))

    def _failed(self, problem: str) -> None:
        problem = f"broker {self._account.host}:{self._account.port}: {problem}"
        if problem != self._logged and time.monotonic() >= self._quiet_until:
            self._logged = problem
            log.warning("%s", problem)
        self.ready, self.problem = False, problem

    @staticmethod
    def _guarded(callback: Callable[[], None]) -> None:
        """An exception would end paho's thread while it still claims to be connected."""
        try:
            callback()
        except Exception:
            log.exception("an MQTT callback failed")


def _pinned(certificate: str) -> ssl.SSLContext:
    """Trusts `certificate` alone, whatever the clock says. A pinned leaf needs no host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME
    context.check_hostname = bool(context.get_ca_certs())
    return context


def _no_delay(_: Any, __: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _jittered(seconds: float) -> Any:
    """So that a fleet does not come back in step."""
    return seconds * random.uniform(0.5, 1.5)
