"""waitress, set up so that idle and slow connections cannot lock other clients out.

At the connection limit, a new connection takes the place of the slowest one. Addresses play no
part, since a whole fleet may share one. Nodes never import this module.
"""

import logging
import socket
from threading import Event
from time import monotonic, time
from typing import Any

from waitress import wasyncore
from waitress.adjustments import Adjustments
from waitress.channel import HTTPChannel
from waitress.server import TcpWSGIServer

GRACE_SECONDS = 0.5  # for a request to start arriving, before its speed is judged
STALLED_BYTES_A_SECOND = 1000  # a seventh of what the slowest supported link carries
IDLE_SECONDS = 30


def serve(
    app: Any, listener: socket.socket, stop: Event, *, connections: int, **settings: Any
) -> None:
    """Serves until `stop` is set, then closes `listener`. `settings` are waitress's own.

    Each connection takes up to two open files: its socket, and a large request or response.
    """
    logging.getLogger("waitress").setLevel(logging.ERROR)
    adjustments = Adjustments(
        sockets=[listener],
        ident="pqcity",
        connection_limit=connections,
        channel_timeout=IDLE_SECONDS,
        log_socket_errors=False,
        **settings,
    )
    sockets: dict[int, Any] = {}
    address = (listener.family, listener.type, listener.proto, listener.getsockname())
    server = _Server(
        app, sockets, _sock=listener, adj=adjustments, sockinfo=address, bind_socket=False
    )
    try:
        while not stop.is_set():
            wasyncore.loop(timeout=0.2, use_poll=True, map=sockets, count=1)
    finally:
        server.task_dispatcher.shutdown(timeout=1)
        wasyncore.close_all(sockets)


class _Connection(HTTPChannel):
    """Measures its speed since it opened, or since its last request was served."""

    requests: Any  # waitress's type stubs have these two wrong
    requests_lock: Any

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self.since, self.moved_bytes = monotonic(), 0
        super().__init__(*arguments, **named)

    def received(self, data: bytes) -> bool:
        self.moved_bytes += len(data)
        return super().received(data)

    def send(self, data: bytes, do_close: bool = True) -> int:
        sent = super().send(data, do_close)
        self.moved_bytes += sent
        return sent

    def service(self) -> None:
        # Unread responses to pipelined requests would hold a thread, and a file each. So the first
        # response ends the connection, and the client repeats the rest (RFC 9112, section 9.3.2).
        with self.requests_lock:
            if len(self.requests) > 1:
                self.requests[0].headers["CONNECTION"] = "close"
        super().service()
        self.since, self.moved_bytes = monotonic(), 0


class _Server(TcpWSGIServer):
    channel_class = _Connection
    active_channels: Any  # each `_Connection`, by its file descriptor
    _next_cleanup = 0.0

    def readable(self) -> bool:
        """Whether to accept. Otherwise new connections wait, in order, in the kernel's queue."""
        if monotonic() > self._next_cleanup:
            self._next_cleanup = monotonic() + 5
            self.maintenance(int(time()))
        return not self._is_full() or self._slowest() is not None

    def handle_accept(self) -> None:
        if not self._is_full():
            super().handle_accept()
        elif slowest := self._slowest():
            super().handle_accept()  # first, or it would get the closed socket's number and events
            slowest.handle_close()

    def _is_full(self) -> bool:
        return len(self.active_channels) >= self.adj.connection_limit

    def _slowest(self) -> _Connection | None:
        """The connection to close for a new one, if any may be closed.

        One whose request is being served stays. So do those that are not stalled, as long as they
        leave half of the places for others.
        """
        now = monotonic()
        speeds: dict[_Connection, float] = {
            connection: connection.moved_bytes / age
            for connection in self.active_channels.values()
            if (age := now - connection.since) > GRACE_SECONDS and not connection.requests
        }
        if not speeds:
            return None
        slowest = min(speeds, key=speeds.__getitem__)
        crowded = len(speeds) > self.adj.connection_limit // 2
        return slowest if crowded or speeds[slowest] < STALLED_BYTES_A_SECOND else None
