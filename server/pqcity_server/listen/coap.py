"""The UDP port on which nodes may send frames over CoAP."""

import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Event, Thread
from time import monotonic
from typing import Any

from pqcity_core.rate import Bucket

from . import http
from .inbox import Arrival, Inbox

log = logging.getLogger(__name__)
RECEIVE_BUFFER_BYTES = 4_000_000  # or as much as the kernel allows
_IP_PKTINFO = 8  # Linux's; Python names it from 3.12


class Listener:
    """Senders whose address no Echo has confirmed share one turn in the inbox, since their
    addresses may be forged."""

    def __init__(self, host: str, port: int, inbox: Inbox) -> None:
        self._inbox, self._closing = inbox, Event()
        self._socket = http.bind(host, port, "coap_port", socket.SOCK_DGRAM)
        self.port: int = self._socket.getsockname()[1]
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        # A response must leave from the address that its request came to, of the machine's several.
        if self._socket.family == socket.AF_INET6:
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        else:
            self._socket.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        self._thread = Thread(target=self._serve, name="coap", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        with suppress(OSError):  # Linux reports that it is not connected, but wakes the reader
            self._socket.shutdown(socket.SHUT_RD)
        self._thread.join(1)
        self._socket.close()

    def _serve(self) -> None:
        from pqcity_core.transport.coap import MAX_DATAGRAM_BYTES
        from pqcity_core.transport.coap_server import CoapServer

        server, complaints = CoapServer(self._put), Bucket(burst=5, per_second=0.1)
        while not self._closing.is_set():
            try:
                datagram, local, _, sender = self._socket.recvmsg(MAX_DATAGRAM_BYTES + 1, 64)
                if sender:
                    send = partial(self._send, local, sender)
                    server.receive(datagram, sender[:2], send, monotonic())
            except Exception:
                if complaints.take(monotonic()):
                    log.exception("a CoAP datagram was dropped")

    def _put(self, frame: bytes, host: str | None, reply: Callable[[bytes], None]) -> bool:
        arrival = Arrival(frame, "coap", lambda answer, _: reply(answer))
        return self._inbox.put(f"coap {host or 'unconfirmed'}", arrival)

    def _send(self, local: Any, receiver: Any, datagram: bytes) -> None:
        """Never waits, since the thread that commits batches calls it too."""
        with suppress(OSError):
            self._socket.sendmsg([datagram], local, socket.MSG_DONTWAIT, receiver)
