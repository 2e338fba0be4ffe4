"""The one wrapper around paho: MQTT 5, clean sessions, QoS 0.

A broker's acknowledgement proves nothing, and the outbox resends until there is a receipt. So the
broker is asked to keep nothing, and nothing is queued while offline.

paho's own thread ends for good on a packet that it cannot parse, and cannot be stopped while a peer
is not reading. So the thread is ours, and each connection has a paho client of its own.
"""

import logging
import re
import ssl
import time
from collections.abc import Callable, Sequence
from threading import Event, Thread
from typing import Any

from paho.mqtt import client as paho

from ..protocol.enrolment import Account
from ..protocol.limits import NODE_NAME
from . import pauses
from .connection import Connection

log = logging.getLogger(__name__)
KEEPALIVE_SECONDS = 120
HANDSHAKE_SECONDS = 20
QUIET_SECONDS = 5  # at the start, when the broker or the account may still be in the making
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which `ssl` does not name


def up_topic(node: str) -> str:
    return f"pqcity/v1/{node}/up"


def down_topic(node: str) -> str:
    return f"pqcity/v1/{node}/down"


def client_name(node: str) -> str:
    """Both the account and the client id."""
    return f"pqcity-node-{node}"


def node_in(topic: str) -> str | None:
    """None unless it is the up topic of a name that a node could have."""
    node = topic.removeprefix("pqcity/v1/").removesuffix("/up")
    return node if topic == up_topic(node) and re.match(NODE_NAME, node) else None


class MqttClient:
    """Connects in the background, for good. The callbacks run on that thread."""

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
        """An `eager` client is a server's: it is back before the nodes are."""
        self.ready = False  # connected and subscribed
        self.problem = "no answer from the broker yet"
        self._account, self._client_id, self._topics = account, client_id, topics
        self._on_message, self._on_ready = on_message, on_ready
        self._pace = (0.02, 1) if eager else ()
        self._tls = _pinned(account.certificate) if account.certificate else None
        self._client: Connection | None = None
        self._ending = ""  # why this connection must end, once it must
        self._closing = Event()
        self._thread = Thread(target=self._run, name="mqtt", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def publish(self, topic: str, payload: bytes) -> None:
        """Drops the payload while offline, and while the broker is not reading."""
        if self.ready and (client := self._client):
            client.send(topic, payload)

    def reconnect(self) -> None:
        """Gives up a connection that may have died in silence."""
        if self.ready:
            self._ending = "the connection fell silent"

    def close(self) -> None:
        self._closing.set()
        if self.ready and (client := self._client):
            client.wake()
            self._thread.join(1)

    def _run(self) -> None:
        waits, logged, quiet_until = pauses(*self._pace), "", time.monotonic() + QUIET_SECONDS
        while not self._closing.is_set():
            try:
                problem = self._converse()
            except ssl.SSLCertVerificationError:
                problem = "its certificate is not the one that was expected"
            except (OSError, UnicodeError) as error:
                problem = f"cannot connect ({getattr(error, 'strerror', None) or error})"
            except Exception as error:
                problem = f"it sent something that is not MQTT 5 ({type(error).__name__})"
            if self.ready:
                waits, logged = pauses(*self._pace), ""
            self.problem = f"broker {self._account.host}:{self._account.port}: {problem}"
            self.ready = False
            if problem != logged and time.monotonic() > quiet_until and not self._closing.is_set():
                logged = problem
                log.warning("%s", self.problem)
            self._closing.wait(next(waits))

    def _converse(self) -> str:
        """One connection, from start to end. Returns why it ended."""
        client = Connection(self._client_id, self._on_message)
        client.username_pw_set(self._account.username, self._account.password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.connect_timeout = HANDSHAKE_SECONDS
        self._client, self._ending = client, ""
        try:
            client.connect(self._account.host, self._account.port, KEEPALIVE_SECONDS)
            deadline = time.monotonic() + HANDSHAKE_SECONDS
            while client.turn(0.25) and not (self._ending or self._closing.is_set()):
                if not self.ready and time.monotonic() > deadline:
                    return "it does not answer"
            return self._ending or "the connection was lost"
        finally:
            self._client = None
            client.end()

    def _connected(self, client: paho.Client, _: Any, _flags: Any, code: Any, __: Any) -> None:
        if code.is_failure:
            self._ending = f"the account was refused ({code})"
        elif not self.ready:
            client.subscribe([(topic, 0) for topic in self._topics])

    def _subscribed(self, _: Any, __: Any, _mid: int, codes: Sequence[Any], ___: Any) -> None:
        if any(code.is_failure for code in codes):
            self._ending = f"the account may not subscribe to {', '.join(self._topics)}"
        elif not self.ready:
            self.ready, self.problem = True, ""
            self._on_ready()


def _pinned(certificate: str) -> ssl.SSLContext:
    """Trusts `certificate` alone, whatever the clock says. A pinned leaf needs no host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME
    context.check_hostname = bool(context.get_ca_certs())
    return context
