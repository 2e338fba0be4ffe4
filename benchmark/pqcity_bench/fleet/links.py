"""The fleet's connections to the broker: a few that many nodes share, and some of their own."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account
from pqcity_core.transport.mqtt import MqttClient, client_name, down_topic, up_topic

SHARED = 8
CONNECT_SECONDS = 120


class Links:
    """Close them after use. Each client takes three of the usual 1,024 file descriptors, so a
    process has one `Links` with own connections at a time, and 300 of those at most."""

    def __init__(self, privileged: Account, shared: Sequence[str], own: Sequence[str]) -> None:
        self._answers: SimpleQueue[tuple[str, bytes, float]] = SimpleQueue()
        self._of: dict[str, MqttClient] = {}
        for number in range(SHARED):
            self._open(privileged, f"bench-{number}", shared[number::SHARED])
        for node in own:
            name = client_name(node)
            self._open(structs.replace(privileged, username=name), name, [node])
        deadline = time.monotonic() + CONNECT_SECONDS
        while waiting := [client for client in set(self._of.values()) if not client.ready]:
            if time.monotonic() > deadline:
                self.close()
                raise PqcityError(f"{len(waiting)} connections failed: {waiting[0].problem}")
            time.sleep(0.05)

    def send(self, node: str, frame: bytes) -> None:
        self._of[node].publish(up_topic(node), frame)

    def receive(self, timeout: float) -> tuple[str, bytes, float] | None:
        """A node, an answer to it, and when that arrived."""
        with suppress(Empty):
            return self._answers.get(timeout=max(timeout, 0))
        return None

    def close(self) -> None:
        with ThreadPoolExecutor(32) as pool:
            pool.map(MqttClient.close, set(self._of.values()))

    def _open(self, account: Account, client_id: str, nodes: Sequence[str]) -> None:
        topics = {down_topic(node): node for node in nodes}

        def received(topic: str, answers: list[bytes]) -> None:
            for answer in answers:
                self._answers.put((topics[topic], answer, time.monotonic()))

        if nodes:
            client = MqttClient(account, client_id, list(topics), received, eager=True)
            self._of |= dict.fromkeys(nodes, client)
            client.start()
