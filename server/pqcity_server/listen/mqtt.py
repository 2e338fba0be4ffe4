"""The server's link to the broker."""

import os
import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec import structs

from pqcity_broker import accounts
from pqcity_core.transport.mqtt import MqttClient, down_topic, node_in

from ..config import ServerConfig
from .broker import Broker
from .inbox import Arrival, Inbox

FLOOD_FRAMES, FLOOD_SECONDS = 2000, 10  # unanswered; an honest node stays below a tenth of it
FRAME_BYTES = 100_000  # a larger one counts as several
MAX_TOPICS = 100_000


class Listener:
    """Feeds the inbox from the nodes' topics and, unless told not to, keeps their accounts.

    All nodes share the broker's queue to the server, and only the broker can stop one from filling
    it. So a node with too many unanswered frames loses its account for a while. The topic shows
    whose account sent a frame, whatever the frame claims. Two threads count those frames without a
    lock: a count that is off by a few changes nothing.
    """

    def __init__(self, config: ServerConfig, broker: Broker, password: str, inbox: Inbox) -> None:
        self._inbox, self._unanswered, self._counted_until = inbox, Counter[str](), 0.0
        self._sender_on = lru_cache(MAX_TOPICS)(self._find_sender)
        account, self.accounts = broker.ours, None
        if config.broker.accounts:
            self.accounts = accounts.Accounts(account, password)
            account = structs.replace(account, username=accounts.SERVER, password=password)
        topic = accounts.SHARED_UP if config.database else accounts.ALL_UP
        client_id = f"{accounts.SERVER}-{os.urandom(6).hex()}"
        self.client = MqttClient(account, client_id, [topic], self._received, eager=True)
        self.client.start()

    def push(self, node: str, frame: bytes) -> None:
        self.client.publish(down_topic(node), frame)

    def close(self) -> None:
        self.client.close()
        if self.accounts:
            self.accounts.close()

    def _received(self, topic: str, frames: list[bytes]) -> None:
        if not (sender := self._sender_on(topic)):
            return
        node, reply = sender
        if (now := time.monotonic()) > self._counted_until:
            self._unanswered, self._counted_until = Counter(), now + FLOOD_SECONDS
        arrivals, count = [Arrival(frame, "mqtt", reply, node) for frame in frames], len(frames)
        if max(map(len, frames)) >= FRAME_BYTES:
            for at, frame in enumerate(frames):
                count += (extra := len(frame) // FRAME_BYTES)
                arrivals[at] = Arrival(frame, "mqtt", partial(self._reply, node, extra), node)
        self._unanswered[node] += count
        if self._unanswered[node] > FLOOD_FRAMES and self.accounts:
            self.accounts.suspend(node)
        self._inbox.put(node, *arrivals)

    def _find_sender(self, topic: str) -> tuple[str, Callable[[bytes, int], None]] | None:
        return (node, partial(self._reply, node, 0)) if (node := node_in(topic)) else None

    def _reply(self, node: str, extra: int, answer: bytes, frames: int) -> None:
        self._unanswered[node] -= frames + extra
        if answer:
            self.push(node, answer)
