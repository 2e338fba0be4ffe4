"""The web port over TLS. uvicorn serves it, since waitress speaks none."""

import socket
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import takewhile
from threading import Thread
from typing import Any

import uvicorn
from a2wsgi import WSGIMiddleware
from werkzeug.wsgi import ClosingIterator

from pqcity_core.transport.http_server import GRACE_SECONDS, IDLE_SECONDS

from .http import MAX_WEB_CONNECTIONS

Peer = tuple[str, int]
_USE_TLS = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port speaks TLS. Begin the address with https://\n"
)


def serve(
    app: Any, listener: socket.socket, threads: int, tls: ssl.SSLContext
) -> Callable[[], None]:
    """In the background, until the function that it returns is called."""
    bounded = _Bounded(listener)

    def while_connected(environ: dict[str, Any], start: Any) -> Iterable[bytes]:
        """Stops a download that its client has given up."""
        chunks, peer = app(environ, start), environ["asgi.scope"]["client"]
        wanted = takewhile(lambda _: bounded.is_connected(peer), chunks)
        return ClosingIterator(wanted, getattr(chunks, "close", None))

    threaded = WSGIMiddleware(while_connected, workers=threads)  # type: ignore[arg-type]

    async def answer(scope: Any, receive: Any, send: Any) -> None:
        # WSGI spells X_User as it does X-User, and a proxy would take out only the latter.
        scope["headers"] = [(name, value) for name, value in scope["headers"] if b"_" not in name]
        bounded.being_served.add(scope["client"])
        try:
            await threaded(scope, receive, send)
        finally:
            bounded.being_served.discard(scope["client"])

    config = uvicorn.Config(
        answer,
        loop="asyncio",
        http="h11",
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="error",
        ssl_context_factory=lambda *_: tls,
    )
    server = uvicorn.Server(config)
    Thread(target=server.run, args=[[bounded]], name="https", daemon=True).start()

    def stop() -> None:
        server.should_exit = True
        for peer in list(bounded.connections):
            bounded.hang_up(peer)

    return stop


class _Connection(socket.socket):
    """Tells a client that speaks plain HTTP what to do, where TLS would just hang up. It sends no
    redirect, under which a program would go on sending its password in the clear unnoticed."""

    _is_new = True

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        count = super().recv_into(buffer, nbytes, flags)
        is_first, self._is_new = self._is_new, False
        if is_first and count and bytes(buffer[:1]).isupper():  # a method; TLS starts with 0x16
            self.send(_USE_TLS)
            return 0
        return count


class _Bounded(socket.socket):
    """A listener that closes its oldest idle connection for a new one. uvicorn has no such limit,
    and a crowd would take the open files that ingest needs."""

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(fileno=listener.detach())
        # A client that stops reading would hold a thread, and its response, for good.
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_SECONDS * 1000)
        self.being_served: set[Peer] = set()
        self.connections: dict[Peer, tuple[socket.socket, float]] = {}  # the oldest first

    def accept(self) -> tuple[socket.socket, Any]:
        self.connections = {k: v for k, v in self.connections.copy().items() if v[0].fileno() >= 0}
        if len(self.connections) >= MAX_WEB_CONNECTIONS:
            self._make_room()
            raise BlockingIOError  # the event loop closes that one, and then asks again
        plain, peer = super().accept()
        connection = _Connection(fileno=plain.detach())
        self.connections[peer[:2]] = connection, time.monotonic()
        return connection, peer

    def is_connected(self, peer: Peer) -> bool:
        return bool((found := self.connections.get(peer)) and found[0].fileno() >= 0)

    def hang_up(self, peer: Peer) -> None:
        with suppress(KeyError, OSError):
            self.connections.pop(peer)[0].shutdown(socket.SHUT_RDWR)

    def _make_room(self) -> None:
        for peer, (_, since) in self.connections.copy().items():
            if peer not in self.being_served and time.monotonic() - since > GRACE_SECONDS:
                return self.hang_up(peer)
        return time.sleep(0.005)  # or the loop would spin until one may be closed
