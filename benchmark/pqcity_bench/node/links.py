"""What exchanges of frames cost on the wire, over each transport.

The cost of one exchange depends only on its two sizes. So each pair of sizes is measured on
loopback, between the node's own client and the server's own listener.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Event, Thread
from time import sleep
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport import mqtt as transport
from pqcity_core.transport.coap_client import CoapClient
from pqcity_core.transport.keepalive import KeepAlive
from pqcity_server.config import ServerConfig
from pqcity_server.listen import coap, mqtt
from pqcity_server.listen.broker import choose_broker, start_own_broker
from pqcity_server.listen.inbox import Inbox

from . import metering, udp_relay
from .schedules import DAY
from .simulation import NODE, Exchange

TIMEOUT_SECONDS = 60
# Two bytes each way, each in a TLS 1.3 record. Computed, since a real one takes twenty minutes.
PING_BYTES = 2 * (2 + 22 + 2 * metering.HEADER_BYTES)
SYN_BYTES = 2 * 60 + metering.HEADER_BYTES  # TCP's own handshake, which carries no data
_PASSWORD = "bench"  # the broker is on loopback, and lasts as long as the measuring


class Link(NamedTuple):
    exchange_bytes: Callable[[int, int], int]  # from the sizes of a frame and of its answer
    connection_bytes: int = 0
    ping_bytes: int = 0

    def bytes(self, exchanges: Sequence[Exchange], days: float) -> float:
        """With a new connection each day, since mobile networks seldom keep one for longer."""
        carried = sum(self.exchange_bytes(len(each.up), len(each.down)) for each in exchanges)
        return carried + days * self.connection_bytes + self.ping_bytes * pings(exchanges)


FRAMES_ALONE = Link(lambda up, down: up + down)


def pings(exchanges: Sequence[Exchange]) -> int:
    """As a node decides on them, on a network that never drops an idle connection."""
    keep_alive = KeepAlive(transport.KEEPALIVE_SECONDS, transport.PING_ANSWER_SECONDS)
    keep_alive.connected(exchanges[0].time)
    count = 0
    for exchange, following in pairwise(exchanges):
        keep_alive.sent(exchange.time)
        if exchange.down:
            keep_alive.received(exchange.time)
        if exchange.time // DAY < following.time // DAY:
            keep_alive.connected(exchange.time)
        for now in range(math.ceil(exchange.time), math.ceil(following.time), 5):
            if keep_alive.should_ping(now):
                keep_alive.sent(now)
                keep_alive.received(now)
                count += 1
    return count


@contextmanager
def over_coap() -> Iterator[Link]:
    with ExitStack() as stack:
        server = stack.enter_context(closing(_StandIn()))
        listener = stack.enter_context(closing(coap.Listener("127.0.0.1", 0, server.inbox)))
        relay = stack.enter_context(closing(udp_relay.UdpRelay(listener.port)))
        client = stack.enter_context(closing(CoapClient("127.0.0.1", relay.port)))

        def exchange_bytes(up: int, down: int) -> int:
            server.answer, earlier = bytes(down), {*relay.up, *relay.down}
            client.exchange(len(earlier).to_bytes(up))  # no frame may look like a repeat
            datagrams = {*relay.up, *relay.down} - earlier  # a busy machine causes repeats
            return sum(len(datagram) + udp_relay.HEADER_BYTES for datagram in datagrams)

        yield Link(cache(exchange_bytes))


@contextmanager
def over_mqtt() -> Iterator[Link]:
    """Through Mosquitto, with TLS 1.3 on the node's side."""
    with TemporaryDirectory(prefix="pqcity-bench-") as temporary, ExitStack() as stack:
        folder, settings = Path(temporary), ServerConfig(mqtt_port=free_ports(1)[0])
        if not (broker := choose_broker(folder, settings, lambda _: _PASSWORD)):
            raise PqcityError("This benchmark needs Mosquitto. Install it, and try again.")
        own = start_own_broker(folder, settings, broker, _PASSWORD, lambda: {NODE: _PASSWORD})
        stack.enter_context(closing(own))
        server = stack.enter_context(closing(_StandIn()))
        listener = mqtt.Listener(settings, broker, _PASSWORD, server.inbox)
        stack.enter_context(closing(listener))
        _wait_until(lambda: listener.client.ready)
        meter = stack.enter_context(closing(metering.Meter(settings.mqtt_port, folder)))
        name, topic, answers = (
            transport.client_name(NODE),
            transport.up_topic(NODE),
            SimpleQueue[list[bytes]](),
        )
        client = transport.MqttClient(
            Account("127.0.0.1", meter.port, name, _PASSWORD, meter.certificate),
            name,
            [transport.down_topic(NODE)],
            lambda _, frames: answers.put(frames),
            aliased_topic=topic,
        )
        stack.enter_context(closing(client)).start()
        _wait_until(lambda: client.ready)

        def metered(*exchanges: tuple[int, int]) -> int:
            """It ends with one more byte, whose segment acknowledges all that came before."""
            before = meter.bytes()
            for up, down in (*exchanges, (1, 0)):
                server.answer = bytes(down)
                client.publish(topic, bytes(up))
                server.answered.get(timeout=TIMEOUT_SECONDS)
                if down:
                    answers.get(timeout=TIMEOUT_SECONDS)
            return meter.bytes() - before

        def least(*exchanges: tuple[int, int]) -> int:
            """On a busy machine TCP may repeat a segment, and the kernel counts it again."""
            return min(metered(*exchanges) for _ in range(3))

        metered((1, 1))  # the first frame names its topic in full
        connection, last_byte = meter.bytes() + SYN_BYTES, least()
        yield Link(cache(lambda up, down: least((up, down)) - last_byte), connection, PING_BYTES)


class _StandIn:
    """Stands in for the server behind a listener, and gives every frame the same `answer`."""

    def __init__(self) -> None:
        self.inbox, self.answer, self.answered = Inbox(), b"", SimpleQueue[None]()
        self._closing = Event()
        self.close = self._closing.set
        Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while not self._closing.is_set():
            for arrival in self.inbox.take(0.1):
                arrival.reply(self.answer, 1)
                self.answered.put(None)


def _wait_until(condition: Callable[[], bool]) -> None:
    for _ in range(100 * TIMEOUT_SECONDS):
        if condition():
            return
        sleep(0.01)
    raise PqcityError("the temporary broker did not answer")
