"""A local plain MQTT broker as one of the node's sources.

The session is persistent, and a message is acknowledged only once it is in the outbox, so the
broker holds what the gateway has not. The core's client is of no use here: it asks the broker to
keep nothing. All of this runs on the source's own thread.
"""

import hashlib
import logging
import select
import time
from functools import cache
from threading import Event
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind
from pqcity_node.capture import Item, OutboxFull, Sink
from pqcity_node.sources.sensorthings.jsontext import Malformed

from . import messages, stamp
from .config import GatewayConfig

log = logging.getLogger(__name__)

GROUP = 100  # messages in one write
MAX_HELD = 20_000  # readings that wait in memory while the outbox is full
MAX_HELD_BYTES = 4_000_000
REMEMBERED = 256  # messages, in case their acknowledgement is lost
MARK_BYTES = 8
RETRY_SECONDS = 1


class Subscriber:
    name = "mqtt"

    def __init__(self, config: GatewayConfig, node: str) -> None:
        self._broker, self._rules, self._node = config.mqtt, config.subscribe, node
        self._problem: str | None = None
        self._warned = -float("inf")

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        self._sink = sink
        while not stop.is_set():
            self._items: list[Item] = []
            self._marks = sink.cursor(self.name) or b""
            self._unacknowledged: list[int] = []
            self._lost = 0  # unusable messages not yet counted
            self._unrepeatable = 0  # readings in `_items` that came with QoS 0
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
        client.subscribe([(rule.topic, 1) for rule in self._rules])
        while not stop.is_set():
            failed = client.loop(0.2)
            for _ in range(GROUP):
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

    def _keep(self, final: bool) -> bool:
        """Whether all that has arrived is in the outbox."""
        if self._lost:
            self._sink.count_lost(self._lost)
            self._lost = 0
        try:
            if self._items:
                self._sink.capture(self.name, self._items, self._marks)
        except OutboxFull:
            size = sum(len(item.record.body) for item in self._items)
            if final or len(self._items) > MAX_HELD or size > MAX_HELD_BYTES:
                self._sink.count_lost(self._unrepeatable)
                self._unrepeatable = 0
                raise  # the broker sends the rest again
            return False
        self._items, self._unrepeatable = [], 0
        return True

    def _subscribed(self, _: Any, __: Any, _mid: int, codes: list[Any], ___: Any) -> None:
        denied = [r.topic for r, code in zip(self._rules, codes, strict=False) if code.is_failure]
        self._report(
            f"The local broker denies {', '.join(denied)}. Check its ACL." if denied else None
        )
        log.info("subscribed to the local broker")

    def _received(self, _: Any, __: Any, message: paho.MQTTMessage) -> None:
        payload = bytes(message.payload)
        if message.qos:
            self._unacknowledged.append(message.mid)
            whole = b"%d %b %b" % (message.mid, message.topic.encode(), payload)
            mark = hashlib.sha256(whole).digest()[:MARK_BYTES]
            if message.dup and mark in self._marks:
                return
            self._marks = (self._marks + mark)[-REMEMBERED * MARK_BYTES :]
        clock = cache(lambda: stamp.now(self._sink))
        for rule in self._rules:
            if payload and paho.topic_matches_sub(rule.topic, message.topic):
                try:
                    items = messages.readings(rule, message.topic, payload, message.retain, clock)
                except Malformed as error:
                    self._lost += not message.retain
                    if time.monotonic() > self._warned + 60:
                        self._warned = time.monotonic()
                        log.warning("a message on %.100r is dropped: %s", message.topic, error)
                    return
                self._items += items
                if not message.qos:
                    self._unrepeatable += sum(item.record.kind == Kind.READING for item in items)
                return

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem
        self._sink.report(self.name, problem)
