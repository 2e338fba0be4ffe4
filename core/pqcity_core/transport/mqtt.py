"""The client that carries frames: MQTT 5, clean sessions, QoS 0.

A broker's acknowledgement proves nothing, and the outbox resends until there is a receipt. So the
broker is asked to keep nothing, and nothing is queued while offline.
"""

import logging
import re
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from threading import Event, Thread

from ..protocol.enrolment import Account
from ..protocol.limits import NODE_NAME
from ..rate import Bucket
from . import SLOW_BYTES_A_SECOND, packets, pauses
from .connection import Connection, dial
from .keepalive import KeepAlive
from .packets import MAX_PACKET_BYTES

log = logging.getLogger(__name__)
KEEPALIVE_SECONDS = 1200  # a node's; by default a frame leaves sooner, so it needs no ping
EAGER_KEEPALIVE_SECONDS = 120
EAGER_PING_SECONDS, HUNG_SECONDS = 2, 10  # of hearing nothing from the broker
PING_ANSWER_SECONDS = 2 * MAX_PACKET_BYTES / SLOW_BYTES_A_SECOND  # it may queue behind two frames
STABLE_SECONDS = 60  # a node's connection that lasts this long resets the back-off
LONGEST_PAUSE_SECONDS = 900  # between a node's connections that each cost a TLS handshake
HANDSHAKE_SECONDS = 20
QUIET_SECONDS = 5  # at the start, when the broker or the account may still be in the making
_SILENT = "the connection fell silent"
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
        on_messages: Callable[[str, list[bytes]], None],
        on_ready: Callable[[], None] = lambda: None,
        *,
        eager: bool = False,
        aliased_topic: str = "",
    ) -> None:
        """`on_messages` gets a topic, and those of its payloads that came together.

        An `eager` client is a server's: it is back before the nodes are.

        A client with an `aliased_topic` to publish on must subscribe to one topic, with no
        wildcard. Where the broker agrees, it sends and receives a number in place of each.
        """
        self.ready = False  # connected and subscribed
        self.problem = "no answer from the broker yet"
        self._account, self._client_id, self._topics = account, client_id, topics
        self._on_messages, self._on_ready = on_messages, on_ready
        self._eager, self._aliased_topic = eager, aliased_topic
        self._keep_alive = (
            KeepAlive(EAGER_KEEPALIVE_SECONDS, EAGER_KEEPALIVE_SECONDS, EAGER_PING_SECONDS)
            if eager
            else KeepAlive(KEEPALIVE_SECONDS, PING_ANSWER_SECONDS)
        )
        self._size_warnings = Bucket(burst=1, per_second=1 / 600)
        self._reached_broker = False  # whether this try got as far as the broker
        self._subscribing = False  # whether the broker has accepted this connection
        self._tls = _pinned(account.certificate) if account.certificate else None
        self._connection: Connection | None = None
        self._end_reason = ""  # why this connection must end, once it must
        self._closing = Event()
        self._thread = Thread(target=self._run, name="mqtt", daemon=True)

    @property
    def is_answered(self) -> bool:
        """For an `eager` client: whether it is ready, and the broker has not hung since."""
        return self.ready and self._keep_alive.quiet_for(time.monotonic()) < HUNG_SECONDS

    def start(self) -> None:
        self._thread.start()

    def publish(self, topic: str, *payloads: bytes) -> None:
        """Drops a payload while offline, while the broker is not reading, and if too large."""
        connection = self._connection
        too_large = self.ready and connection and connection.publish(topic, payloads)
        if too_large and self._size_warnings.take(time.monotonic()):
            log.warning(
                "%d bytes for %s were not sent, as the broker takes at most %d. Raise its "
                "`max_packet_size` to %d.",
                too_large,
                topic,
                self.largest_payload(topic),
                MAX_PACKET_BYTES,
            )

    def largest_payload(self, topic: str) -> int:
        """What the broker takes. While offline, what any broker is assumed to take."""
        connection = self._connection
        return connection.largest_payload(topic) if connection else MAX_PACKET_BYTES

    def reconnect(self) -> None:
        """Gives up a connection that may have died in silence."""
        if self.ready:
            self._end_reason = _SILENT

    def close(self) -> None:
        self._closing.set()
        if self.ready and (connection := self._connection):
            connection.wake()
            self._thread.join(1)

    def _run(self) -> None:
        unreachable_pauses, dropped_pauses = self._pauses()
        logged, quiet_until = "", time.monotonic() + QUIET_SECONDS
        while not self._closing.is_set():
            self._reached_broker, began = False, time.monotonic()
            try:
                problem = self._run_connection()
            except ssl.SSLCertVerificationError:
                self._reached_broker = True
                problem = "its certificate is not the one that was expected"
            except (OSError, UnicodeError) as error:
                problem = f"cannot connect ({getattr(error, 'strerror', None) or error})"
            except Exception as error:
                problem = f"it sent something that is not MQTT 5 ({type(error).__name__})"
            if self.ready:
                self._keep_alive.lost(now := time.monotonic())
                unreachable_pauses = self._pauses()[0]
                # Whoever calls `reconnect` has a back-off of its own.
                if now - began > (1 if self._eager else STABLE_SECONDS) or problem == _SILENT:
                    dropped_pauses, logged = self._pauses()[1], ""
            self.problem = f"broker {self._account.host}:{self._account.port}: {problem}"
            self.ready = False
            if problem != logged and time.monotonic() > quiet_until and not self._closing.is_set():
                logged = problem
                log.warning("%s", self.problem)
            self._closing.wait(next(dropped_pauses if self._reached_broker else unreachable_pauses))

    def _pauses(self) -> tuple[Iterator[float], Iterator[float]]:
        """After tries that reach no broker, which are cheap, and after those that it ends."""
        if self._eager:
            return pauses(0.02, 1), pauses(0.02, 1)
        return pauses(), pauses(longest=LONGEST_PAUSE_SECONDS)

    def _run_connection(self) -> str:
        """One connection, from start to end. Returns why it ended."""
        account, aliased = self._account, bool(self._aliased_topic)
        hello = packets.connect(
            self._client_id,
            account.username,
            account.password,
            self._keep_alive.longest,
            alias=aliased,
        )
        peer = dial(account.host, account.port, self._tls, HANDSHAKE_SECONDS)
        deliver = self._on_aliased_messages if aliased else self._on_messages
        connection = Connection(peer, deliver, self._acknowledged, self._keep_alive)
        self._connection, self._end_reason = connection, ""
        self._reached_broker, self._subscribing = True, False
        try:
            connection.queue(hello)
            self._keep_alive.connected(time.monotonic())
            deadline = time.monotonic() + HANDSHAKE_SECONDS
            while connection.read_and_write(0.25) and not (
                self._end_reason or self._closing.is_set()
            ):
                if not self.ready and time.monotonic() > deadline:
                    return "it does not answer"
            return self._end_reason or "the connection was lost"
        finally:
            self._connection = None
            connection.close()

    def _on_aliased_messages(self, topic: str, payloads: list[bytes]) -> None:
        self._on_messages(topic or self._topics[0], payloads)

    def _acknowledged(self, kind: int, body: bytes) -> None:
        if kind == packets.CONNACK:
            self._connected(packets.read_connack(body))
        elif not packets.all_granted(body):
            self._end_reason = f"the account may not subscribe to {', '.join(self._topics)}"
        elif not self.ready:
            self.ready, self.problem = True, ""
            self._on_ready()

    def _connected(self, connack: packets.Connack) -> None:
        if connack.refusal:
            self._end_reason = f"the account was refused ({connack.refusal})"
        elif (connection := self._connection) and not self._subscribing:
            self._subscribing = True
            connection.max_packet_bytes = connack.max_packet_bytes
            self._keep_alive.broker_seconds = connack.keep_alive
            if connack.allows_alias:
                connection.aliased_topic = self._aliased_topic
            connection.queue(packets.subscribe(self._topics))


def _pinned(certificate: str) -> ssl.SSLContext:
    """Trusts `certificate` alone, whatever the clock says. A pinned leaf needs no host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME
    context.check_hostname = bool(context.get_ca_certs())
    return context
