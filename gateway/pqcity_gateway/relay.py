"""Carries sealed frames for nodes with no uplink. They trust it no more than any network."""

import logging
import time
from collections.abc import Callable
from queue import Empty, LifoQueue

from werkzeug.exceptions import BadGateway, BadRequest, ServiceUnavailable, TooManyRequests

from pqcity_core.protocol.frames import Refused, Type, split, type_of
from pqcity_core.transport.http import HttpClient, Unreachable

from .allowance import Allowance

log = logging.getLogger(__name__)
CONNECTIONS = 4
PROBE_SECONDS = 5
TROUBLE_SECONDS = 3600  # for which a refusal is shown
_PARTS = {
    Type.HELLO: 1,
    Type.ENROL: 4,
    Type.SYNC: 3,
    Type.MESSAGE: 5,
    Type.TRIAL_SYNC: 2,
    Type.TRIAL_MESSAGE: 5,
}


class Relay:
    def __init__(self, server: Callable[[], str], mb_a_day: float) -> None:
        """`server` gives the URL, which a move changes."""
        self._server = server
        self._allowance = Allowance(mb_a_day)
        self._refused_at: float | None = None
        self._probe_at: float | None = None  # while the server is out of reach
        self._idle: LifoQueue[tuple[str, HttpClient]] = LifoQueue()
        for _ in range(CONNECTIONS):
            self._idle.put((url := server(), HttpClient(url)))

    def trouble(self) -> str | None:
        if self._refused_at is None or time.monotonic() > self._refused_at + TROUBLE_SECONDS:
            return None
        return (
            "It holds frames back: the server refused too many from one sender, or "
            "relay_mb_a_day is used up. The gateway's log has the sender's address."
        )

    def exchange(self, frame: bytes, address: str) -> bytes:
        """Waits only briefly for a connection, so that a dead uplink holds up no device's POST."""
        if not _is_from_a_node(frame):
            raise BadRequest("That is no frame of a node's.")
        try:
            url, client = self._idle.get(timeout=0.2)
        except Empty:
            raise ServiceUnavailable("The relay is busy.", retry_after=1) from None
        try:
            if url != (wanted := self._server()):
                client.close()
                url, client = wanted, HttpClient(wanted)
            return self._forward(client, frame, address)
        finally:
            self._idle.put((url, client))

    def _forward(self, client: HttpClient, frame: bytes, address: str) -> bytes:
        if not self._server_answers(client):
            raise BadGateway("The gateway cannot reach the server.")
        if not (paid := self._allowance.pay(address, frame, time.monotonic())):
            if not self.trouble():
                log.warning("The relay holds back frames from %s.", address)
            self._refused_at = time.monotonic()
            raise TooManyRequests("The relay's allowance is used up.", retry_after=60)
        answer = None
        try:
            return (answer := client.exchange(frame))
        except Unreachable:
            self._probe_at = time.monotonic()
            raise BadGateway("The gateway cannot reach the server.") from None
        finally:
            self._allowance.settle(address, frame, answer, paid)

    def _server_answers(self, client: HttpClient) -> bool:
        """After a failure only probes leave, so that an outage costs no frames."""
        if self._probe_at is not None and time.monotonic() >= self._probe_at:
            self._probe_at = time.monotonic() + PROBE_SECONDS
            if client.reachable():
                self._probe_at = None
        return self._probe_at is None


def _is_from_a_node(frame: bytes) -> bool:
    try:
        kind = type_of(frame)
        return kind is Type.COMPACT or (kind in _PARTS and bool(split(frame, kind, _PARTS[kind])))
    except Refused:
        return False
