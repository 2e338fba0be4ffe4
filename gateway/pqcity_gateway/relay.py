"""Carries frames, unread, for nodes with no uplink. They trust it no more than any network."""

from queue import Empty, LifoQueue

from werkzeug.exceptions import BadGateway, ServiceUnavailable

from pqcity_core.transport.http import HttpClient, Unreachable

CONNECTIONS = 4


class Relay:
    def __init__(self, server: str) -> None:
        self._idle: LifoQueue[HttpClient] = LifoQueue()
        for _ in range(CONNECTIONS):
            self._idle.put(HttpClient(server))

    def exchange(self, frame: bytes) -> bytes:
        """Waits only briefly for a connection, so that a dead uplink holds up no device's POST."""
        try:
            client = self._idle.get(timeout=0.2)
        except Empty:
            raise ServiceUnavailable("The relay is busy.", retry_after=1) from None
        try:
            return client.exchange(frame)
        except Unreachable:
            raise BadGateway("The gateway cannot reach the server.") from None
        finally:
            self._idle.put(client)
