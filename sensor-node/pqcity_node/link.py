"""The node's way to the server, over either transport."""

import logging
from collections.abc import Callable
from contextlib import suppress
from queue import Full, Queue
from threading import Event, Thread
from typing import Protocol

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.transport import pauses

from .config import NodeConfig
from .credentials import Membership
from .pace import MAX_WINDOW

log = logging.getLogger(__name__)
OnFrame = Callable[[bytes], None]


class Link(Protocol):
    """May lose any frame. `problem` is empty while nothing is known to be wrong."""

    @property
    def ready(self) -> bool: ...
    @property
    def problem(self) -> str: ...
    def send(self, frame: bytes) -> None: ...
    def reconnect(self) -> None: ...
    def close(self) -> None: ...


def open_link(
    membership: Membership, config: NodeConfig, on_frame: OnFrame, on_ready: Callable[[], None]
) -> Link:
    """The callbacks run on another thread."""
    if config.transport == "http" or not (config.transport or membership.broker):
        return HttpLink(config.server or membership.url, on_frame, on_ready)
    return MqttLink(membership, config, on_frame, on_ready)


class MqttLink:
    def __init__(
        self, known: Membership, config: NodeConfig, on_frame: OnFrame, on_ready: Callable[[], None]
    ) -> None:
        from pqcity_core.transport import mqtt

        if not known.broker:
            raise PqcityError(
                'The server had no broker when this node enrolled. Use transport = "http", or '
                "enrol again."
            )
        given = {key: value for key, value in structs.asdict(config.broker).items() if value}
        self._up = mqtt.up_topic(known.node)
        self._client = mqtt.MqttClient(
            structs.replace(known.broker, **given),
            mqtt.client_name(known.node),
            [mqtt.down_topic(known.node)],
            lambda _, frame: on_frame(frame),
            on_ready,
        )
        self.reconnect, self.close = self._client.reconnect, self._client.close
        self._client.start()

    @property
    def ready(self) -> bool:
        return self._client.ready

    @property
    def problem(self) -> str:
        return self._client.problem

    def send(self, frame: bytes) -> None:
        self._client.publish(self._up, frame)


class HttpLink:
    """One request at a time, on one connection. After a failure it is not ready until the server
    answers a probe, so an outage costs no frames and the node is back soon after the server."""

    def __init__(self, url: str, on_frame: OnFrame, on_ready: Callable[[], None]) -> None:
        self.ready, self.problem = True, ""
        self._queue: Queue[bytes | None] = Queue(MAX_WINDOW + 2)
        self._closing = Event()
        Thread(target=self._post, args=(url, on_frame, on_ready), daemon=True).start()

    def send(self, frame: bytes | None) -> None:
        with suppress(Full):
            self._queue.put_nowait(frame)

    def reconnect(self) -> None:
        """Each request times out by itself."""

    def close(self) -> None:
        self._closing.set()
        self.send(None)

    def _post(self, url: str, on_frame: OnFrame, on_ready: Callable[[], None]) -> None:
        from pqcity_core.transport.http import HttpClient, Unreachable

        client, waits = HttpClient(url), pauses()
        while not self._closing.is_set() and (frame := self._queue.get()):
            try:
                on_frame(client.exchange(frame))
                self.problem, waits = "", pauses()
            except Unreachable as error:
                if self.problem != str(error):
                    log.warning("%s", error)
                self.ready, self.problem = False, str(error)
                while not (self._closing.wait(next(waits)) or client.reachable()):
                    pass
                while not self._queue.empty():
                    self._queue.get()
                self.ready = True
                on_ready()
        client.close()
