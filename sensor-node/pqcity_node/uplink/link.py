"""The node's way to the server, over MQTT, HTTP or CoAP."""

import logging
from collections.abc import Callable
from contextlib import suppress
from queue import Full, Queue
from threading import Event, Thread
from typing import Protocol

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.limits import MAX_FRAME_BYTES
from pqcity_core.transport import Unreachable, pauses

from .addresses import uses_broker
from .credentials import Membership
from .pace import MAX_WINDOW
from .settings import UplinkSettings

log = logging.getLogger(__name__)
OnFrame = Callable[[bytes], None]


class Link(Protocol):
    """May lose any frame. `problem` is empty while nothing is known to be wrong."""

    @property
    def ready(self) -> bool: ...
    @property
    def problem(self) -> str: ...
    @property
    def busy(self) -> bool:
        """Whether it is still retrying frames by itself, so that they should not time out."""

    @property
    def largest_frame(self) -> int:
        """Bytes that the transport carries. A larger frame goes over HTTP, if that is open."""

    def send(self, *frames: bytes) -> None: ...
    def reconnect(self) -> None: ...
    def close(self) -> None: ...


def open_link(
    membership: Membership, config: UplinkSettings, on_frame: OnFrame, on_ready: Callable[[], None]
) -> Link:
    """The callbacks run on another thread."""
    url = config.server or membership.url
    if config.transport == "coap":
        return CoapLink(request_client(url, membership.coap_port, config), on_frame, on_ready)
    if url.startswith("coap:"):
        raise PqcityError('A coap:// `server` needs transport = "coap". Set it in node.toml.')
    if not uses_broker(membership.address, config):
        return RequestLink(http_client(url), on_frame, on_ready)
    return MqttLink(membership, config, on_frame, on_ready)


def request_client(url: str, coap_port: int, config: UplinkSettings) -> "Client":
    if config.transport != "coap":
        return http_client(url)
    from .coap_route import CoapRoute

    return CoapRoute(url, coap_port)


def http_client(url: str) -> "Client":
    """Loads its library, which a node on MQTT does without."""
    from pqcity_core.transport.http import HttpClient

    return HttpClient(url)


class MqttLink:
    """What is over the broker's packet limit goes over HTTP, beside the other frames.

    The limit may stop a sync's answer too, which only the server sees. So under a low limit, a sync
    that follows an unanswered one takes the other transport.
    """

    busy = False

    def __init__(
        self,
        known: Membership,
        config: UplinkSettings,
        on_frame: OnFrame,
        on_ready: Callable[[], None],
    ) -> None:
        from pqcity_core.transport import mqtt

        if not known.broker:
            raise PqcityError(
                'The server had no broker when this node enrolled. Use transport = "http", or '
                "enrol again."
            )
        given = {key: value for key, value in structs.asdict(config.broker).items() if value}
        self._up, self._on_frame = mqtt.up_topic(known.node), on_frame
        self._url = config.server or known.url
        self._http: RequestLink | None = None  # until a frame needs it
        self._http_frame_bytes = 0  # of the last one
        self._sync_unanswered = self._syncs_over_http = False
        self._client = mqtt.MqttClient(
            structs.replace(known.broker, **given),
            mqtt.client_name(known.node),
            [mqtt.down_topic(known.node)],
            self._on_messages,
            on_ready,
            aliased_topic=self._up,
        )
        self.reconnect = self._client.reconnect
        self._client.start()

    @property
    def ready(self) -> bool:
        return self._client.ready

    @property
    def problem(self) -> str:
        needs_http = self._http_frame_bytes > self.largest_frame or self._sync_unanswered
        if self.ready and needs_http and self._http and self._http.problem:
            return (
                f"the broker takes frames of at most {self.largest_frame:,} bytes, and larger ones "
                f"need HTTP: {self._http.problem}; raise the broker's `max_packet_size`"
            )
        return self._client.problem

    @property
    def largest_frame(self) -> int:
        return min(self._client.largest_payload(self._up), MAX_FRAME_BYTES)

    def send(self, *frames: bytes) -> None:
        largest, published = self.largest_frame, []
        for frame in frames:
            if self._goes_over_http(frame, largest):
                self._post(frame, largest)
            else:
                published.append(frame)
        self._client.publish(self._up, *published)

    def close(self) -> None:
        self._client.close()
        if self._http:
            self._http.close()

    def _goes_over_http(self, frame: bytes, largest: int) -> bool:
        if largest < MAX_FRAME_BYTES and frame.startswith(Type.SYNC.prefix):
            if self._sync_unanswered:
                self._syncs_over_http = not self._syncs_over_http
            self._sync_unanswered = True
            return len(frame) > largest or self._syncs_over_http
        return len(frame) > largest

    def _post(self, frame: bytes, largest: int) -> None:
        if not self._http:
            log.info("the broker takes at most %d bytes; larger frames go over HTTP", largest)
            self._http = RequestLink(http_client(self._url), self._received, None)
        self._http_frame_bytes = len(frame)
        self._http.send(frame)

    def _on_messages(self, _: str, frames: list[bytes]) -> None:
        for frame in frames:
            self._received(frame)

    def _received(self, frame: bytes) -> None:
        if self._sync_unanswered and frame.startswith(Type.TERMS.prefix):
            self._sync_unanswered = False
        self._on_frame(frame)


class Client(Protocol):
    """`exchange` raises `Unreachable`."""

    def exchange(self, frame: bytes) -> bytes: ...
    def reachable(self) -> bool: ...
    def close(self) -> None: ...


class RequestLink:
    """One request at a time. After a failure it is not ready until the server answers a probe, so
    an outage costs no frames and the node is back soon after the server."""

    largest_frame = MAX_FRAME_BYTES

    def __init__(
        self, client: Client, on_frame: OnFrame, on_ready: Callable[[], None] | None
    ) -> None:
        """With no `on_ready` it sends no probes, and simply tries the next frame."""
        self.ready, self.problem = True, ""
        self._queue: Queue[bytes | None] = Queue(MAX_WINDOW + 2)
        self._closing = Event()
        Thread(target=self._post, args=(client, on_frame, on_ready), daemon=True).start()

    @property
    def busy(self) -> bool:
        return False

    def send(self, *frames: bytes | None) -> None:
        with suppress(Full):
            for frame in frames:
                self._queue.put_nowait(frame)

    def reconnect(self) -> None:
        """Each request times out by itself."""

    def close(self) -> None:
        self._closing.set()
        self.send(None)

    def _post(self, client: Client, on_frame: OnFrame, on_ready: Callable[[], None] | None) -> None:
        waits = pauses()
        while not self._closing.is_set() and (frame := self._queue.get()):
            try:
                answer = client.exchange(frame)
                self.problem, waits = "", pauses()
                self._queue.task_done()
                on_frame(answer)
            except Unreachable as error:
                if self.problem != str(error):
                    log.warning("%s", error)
                self.ready, self.problem = False, str(error)
                self._queue.task_done()
                while on_ready and not (self._closing.wait(next(waits)) or client.reachable()):
                    pass
                while not self._queue.empty():
                    self._queue.get()
                    self._queue.task_done()
                self.ready = True
                if on_ready:
                    on_ready()
        client.close()


class CoapLink(RequestLink):
    """On a lossy path a frame takes far longer than its size suggests. CoAP repeats just the lost
    blocks, so the sender must not repeat the frame meanwhile."""

    @property
    def busy(self) -> bool:
        return self._queue.unfinished_tasks > 0
