"""A local plain MQTT broker as one of the node's sources.

The session is persistent, and a message is acknowledged only once it is in the outbox, so the
broker holds what the gateway has not. The core's client is of no use here: it asks the broker to
keep nothing. All of this runs on the source's own thread.
"""

import hashlib
import logging
import select
import time
from contextlib import suppress
from threading import Event
from typing import Any

from msgspec import json
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.base.tally import count_unusable
from pqcity_node.outbox.sink import OutboxFull, Sink
from pqcity_node.readings import clock
from pqcity_node.readings.items import Item
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import to_items
from pqcity_node.readings.unusable import Unusable

from . import topics
from .config import GatewayConfig

log = logging.getLogger(__name__)

MESSAGES_PER_WRITE = 100
MAX_HELD = 20_000  # readings that wait in memory while the outbox is full
MAX_HELD_BYTES = 4_000_000
RECENT_MESSAGES = 256  # remembered, in case their acknowledgement is lost
DIGEST_BYTES = 8
RETRY_SECONDS = 1
DROPPED_TOPIC = "$SYS/broker/publish/messages/dropped"  # Mosquitto's count since its start
# The names of two more cursors:
FILTERS_CURSOR, DROPPED_CURSOR = "\tmqtt filters", "\tmqtt dropped"


class Subscriber:
    name = "mqtt"

    def __init__(self, config: GatewayConfig, node: str) -> None:
        self._config, self._broker, self._node = config, config.mqtt, node
        self._problem: str | None = None
        self._wanted = [rule.topic for rule in config.subscribe]
        self._filters = topics.disjoint(self._wanted + [DROPPED_TOPIC] * config.mqtt.count_drops)

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        self._sink = sink
        while not stop.is_set():
            self._items: list[Item] = []
            self._recent_digests = sink.cursor(self.name) or b""
            self._unacknowledged: list[int] = []
            self._unusable: list[Unusable] = []  # not yet counted
            self._qos0_readings = 0  # readings in `_items` that the broker will not send again
            try:
                client = self._connect(f"pqcity-{self._node}", clean=False)
                try:
                    self._listen(client, stop)
                finally:
                    client.disconnect()
            except PqcityError as error:
                self._report(str(error))
                stop.wait(RETRY_SECONDS)

    def check(self) -> str:
        """Connects under another name, so that it takes nothing from a running gateway."""
        client = self._connect("", clean=True)
        client.disconnect()
        return f"the local broker at {self._broker.host}:{self._broker.port} accepts the gateway"

    def _connect(self, client_id: str, clean: bool) -> paho.Client:
        broker, codes = self._broker, []
        client = paho.Client(CallbackAPIVersion.VERSION2, client_id, clean, manual_ack=True)
        client.username_pw_set(broker.username, broker.password)
        client.on_connect = lambda _, __, _flags, code, ___: codes.append(code)
        client.on_subscribe, client.on_message = self._subscribed, self._received
        deadline = time.monotonic() + 10
        try:
            client.connect(broker.host, broker.port)
        except (OSError, ValueError):
            deadline = 0
        while not codes and time.monotonic() < deadline and not client.loop(0.2):
            pass
        if not codes or codes[0].is_failure:
            cause = f"refuses the gateway ({codes[0]})" if codes else "does not answer"
            raise PqcityError(
                f"The local broker at {broker.host}:{broker.port} {cause}. "
                "Check [mqtt] in gateway.toml."
            )
        return client

    def _listen(self, client: paho.Client, stop: Event) -> None:
        self._subscribe(client)
        while not stop.is_set():
            failed = client.loop(0.2)
            for _ in range(MESSAGES_PER_WRITE):
                connection = client.socket()
                if failed or not connection or not select.select([connection], [], [], 0)[0]:
                    break
                failed = client.loop(0)
            if self._keep(final=bool(failed) or stop.is_set()):
                for mid in self._unacknowledged:
                    client.ack(mid, 1)
                self._unacknowledged.clear()
            if failed:
                raise PqcityError("The connection to the local broker was lost.")

    def _subscribe(self, client: paho.Client) -> None:
        """The session outlives an edit, so the filters of earlier runs are taken out of it."""
        earlier = json.decode(self._sink.cursor(FILTERS_CURSOR) or b"[]", type=list[str])
        client.subscribe([(one, int(one != DROPPED_TOPIC)) for one in self._filters])
        if stale := {*earlier, *self._wanted} - set(self._filters):
            client.unsubscribe(sorted(stale))
        self._sink.capture(FILTERS_CURSOR, [], json.encode(self._filters))

    def _keep(self, final: bool) -> bool:
        """Whether all that has arrived is in the outbox."""
        count_unusable(self._sink, self.name, self._unusable)
        self._unusable = []
        try:
            if self._items:
                self._sink.capture(self.name, self._items, self._recent_digests)
        except OutboxFull:
            size = sum(len(item.record.body) for item in self._items)
            if final or len(self._items) > MAX_HELD or size > MAX_HELD_BYTES:
                self._sink.count_lost(self._qos0_readings)
                self._qos0_readings = 0
                raise  # the broker sends the rest again
            return False
        self._items, self._qos0_readings = [], 0
        return True

    def _subscribed(self, _: Any, __: Any, _mid: int, codes: list[Any], ___: Any) -> None:
        answers = zip(self._filters, codes, strict=False)
        denied = [one for one, code in answers if code.is_failure and one != DROPPED_TOPIC]
        self._report(
            f"The local broker denies {', '.join(denied)}. Check its ACL." if denied else None
        )
        log.info("subscribed to the local broker")

    def _received(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
        payload = bytes(message.payload)
        if message.qos:
            self._unacknowledged.append(message.mid)
            whole = b"%d %b %b" % (message.mid, message.topic.encode(), payload)
            digest = hashlib.sha256(whole).digest()[:DIGEST_BYTES]
            if message.dup and digest in self._recent_digests:
                return
            self._recent_digests = (self._recent_digests + digest)[
                -RECENT_MESSAGES * DIGEST_BYTES :
            ]
        if message.topic == DROPPED_TOPIC and payload.isdigit() and self._broker.count_drops:
            self._count_drops(int(payload[:15]))
        if not payload or not (rule := self._config.subscription_for(message.topic)):
            return  # an empty message only clears a retained one
        readings, cases = map_message(rule, payload, clock.now(), message.topic)
        if message.retain:  # the broker repeats it at each connection, and only a time tells that
            readings, cases = [one for one in readings if isinstance(one.time, str)], []
        self._items += to_items(readings, rule)
        self._unusable += (case.at(message.topic) for case in cases)
        self._qos0_readings += 0 if message.qos else len(readings)

    def _count_drops(self, total: int) -> None:
        """The first total is only a baseline. A smaller one means that the broker has restarted."""
        before = int(self._sink.cursor(DROPPED_CURSOR) or total)
        with suppress(OutboxFull):
            self._sink.capture(DROPPED_CURSOR, [], b"%d" % total)
            if dropped := total - before if total >= before else total:
                reason = (
                    f"the local broker dropped {dropped:,} messages from a full queue, this "
                    "gateway's or another client's; raise its max_queued_messages"
                )
                self._unusable.append(Unusable(reason, count=dropped))

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem
        self._sink.report(self.name, problem)
