"""A local plain MQTT broker as one of the node's sources.

The session is persistent, and a message is acknowledged only once it is in the outbox, so the
broker holds what the gateway has not. All of this runs on the source's own thread.
"""

import hashlib
import logging
from contextlib import closing, suppress
from itertools import chain
from threading import Event

from msgspec import json

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.inputs.base.tally import count_unusable
from pqcity_node.outbox.sink import OutboxFull, Sink
from pqcity_node.readings import clock
from pqcity_node.readings.items import Item, Withheld
from pqcity_node.readings.mapping import map_message
from pqcity_node.readings.reading import stream_items, to_items
from pqcity_node.readings.redaction import redact
from pqcity_node.readings.unusable import Unusable

from . import topics
from .config import GatewayConfig, Subscription
from .session import Message, Session

log = logging.getLogger(__name__)

ITEMS_PER_WRITE = 2_000
MAX_HELD = 20_000  # items that wait in memory while the outbox is full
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
            self._unusable: list[Unusable] = []  # not yet counted
            self._qos0_readings = 0  # readings in `_items` that the broker will not send again
            self._taken_as_retained: set[bytes] = set()  # the broker's queue may hold them too
            try:
                with closing(Session(self._broker, f"pqcity-{self._node}")) as session:
                    self._listen(session, stop)
            except PqcityError as error:
                self._report(str(error))
                stop.wait(RETRY_SECONDS)

    def check(self) -> str:
        """Connects under another name, so that it takes nothing from a running gateway."""
        Session(self._broker, "").close()
        return f"the local broker at {self._broker.host}:{self._broker.port} accepts the gateway"

    def _listen(self, session: Session, stop: Event) -> None:
        self._subscribe(session)
        try:
            while not stop.is_set():
                for event in session.receive(0.2):
                    if isinstance(event, Message):
                        self._received(event)
                    else:
                        self._subscribed(event.denied)
                    if len(self._items) >= ITEMS_PER_WRITE:
                        self._store()
                if self._store():
                    session.acknowledge()
                else:
                    session.hold_back()
        finally:
            self._store(final=True)

    def _subscribe(self, session: Session) -> None:
        """The session outlives an edit, so the filters of earlier runs are taken out of it."""
        earlier = json.decode(self._sink.cursor(FILTERS_CURSOR) or b"[]", type=list[str])
        stale = sorted({*earlier, *self._wanted} - set(self._filters))
        session.subscribe({one: int(one != DROPPED_TOPIC) for one in self._filters}, stale)
        self._sink.capture(FILTERS_CURSOR, [], json.encode(self._filters))

    def _store(self, final: bool = False) -> bool:
        """Whether all that has arrived is in the outbox."""
        count_unusable(self._sink, self.name, self._unusable)
        self._unusable = []
        try:
            if self._items:
                self._sink.capture(self.name, self._items, self._recent_digests)
        except OutboxFull as full:
            size = sum(len(item.record.body) for item in self._items)
            if final or len(self._items) > MAX_HELD or size > MAX_HELD_BYTES:
                self._sink.count_lost(
                    self._qos0_readings, f"{self.name} could not store them: {full}"
                )
                self._items, self._qos0_readings = [], 0
                raise  # the broker sends the rest again
            return False
        self._items, self._qos0_readings = [], 0
        return True

    def _subscribed(self, denied: list[bool]) -> None:
        answers = zip(self._filters, denied, strict=False)
        names = [one for one, is_denied in answers if is_denied and one != DROPPED_TOPIC]
        self._report(
            f"The local broker denies {', '.join(names)}. Check its ACL." if names else None
        )
        log.info("subscribed to the local broker")

    def _received(self, message: Message) -> None:
        topic, payload = message.topic, message.payload
        # What is hashed holds no password, which could be guessed back.
        content = redact(f"{topic} {payload.decode(errors='surrogateescape')}")
        if message.id:
            digest = _digest(f"{message.id} {content}")
            if message.is_resent and digest in self._recent_digests:
                return
            kept = self._recent_digests + digest
            self._recent_digests = kept[-RECENT_MESSAGES * DIGEST_BYTES :]
        if topic == DROPPED_TOPIC and payload.isdigit() and self._broker.count_drops:
            self._count_drops(int(payload[:15]))
        # An empty message only clears a retained one.
        if payload and (rule := self._config.subscription_for(topic)):
            self._map(rule, message, _digest(content))

    def _map(self, rule: Subscription, message: Message, identity: bytes) -> None:
        readings, cases = map_message(
            rule, message.payload, clock.now(), message.topic, waited=message.waited
        )
        timed = [one for one in readings if isinstance(one.time, str)]
        if message.is_retained:  # it is of any age, and was counted when it was new
            readings, cases = timed, []
        if timed:
            latest = Withheld(Record(Kind.READING, "", identity), f"on {redact(message.topic)}")
            if self._is_repeat(message, latest):
                readings = [one for one in readings if not isinstance(one.time, str)]
            self._items.append(latest)
        if len(readings) > ITEMS_PER_WRITE:
            with suppress(OutboxFull):  # or else it is held like any other
                items = chain(self._items, stream_items(readings, rule))
                self._sink.capture(self.name, items, self._recent_digests)
                self._items, self._qos0_readings, readings = [], 0, []
        self._items += to_items(readings, rule)
        self._unusable += [case.at(message.topic) for case in cases]
        self._qos0_readings += 0 if message.id else len(readings)

    def _is_repeat(self, message: Message, latest: Withheld) -> bool:
        """A retained message comes at each subscription, as well as when it is published."""
        if not message.is_retained:
            return message.waited and latest.record.body in self._taken_as_retained
        if len(self._taken_as_retained) < MAX_HELD:
            self._taken_as_retained.add(latest.record.body)
        (earlier,) = self._sink.earlier(self.name, [latest])
        return bool(earlier and earlier.same) or latest in self._items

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


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:DIGEST_BYTES]
