"""One MQTT connection: paho, with its socket read and written in bulk.

paho makes about seven system calls for a message and its answer, and each hands the GIL to the
ingest thread and waits to get it back. Here one read and one write serve all that is waiting.
"""

import select
import socket
from contextlib import suppress
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

MAX_PACKET_BYTES = 2_000_000
BUFFER_BYTES = 262_144
PACKETS_A_TURN = 200  # so that a flood cannot hold up the answers
_RETAINED = paho.PUBLISH | 1
_EXPECTED = {0, paho.CONNACK, paho.SUBACK, paho.PUBLISH, _RETAINED, paho.PINGRESP, paho.DISCONNECT}


class Connection(paho.Client):
    """Any thread may `publish` and `wake`. One thread does all the rest."""

    def __init__(self, client_id: str) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5
        )
        self._read, self._taken, self._unwritten = b"", 0, bytearray()
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        self.on_socket_open = _no_delay
        self.on_socket_register_write = lambda *_: self.wake()

    def wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"!")

    def turn(self, seconds: float) -> bool:
        """Waits that long at most, then reads and writes what it can. False once it has ended."""
        if not (peer := self.socket()):
            return False
        poll, writing = select.poll(), self._unwritten or self.want_write()
        poll.register(peer, select.POLLIN | (select.POLLOUT if writing else 0))
        poll.register(self._woken, select.POLLIN)
        events = dict(poll.poll(0 if self._buffered() else 1000 * seconds))
        if self._woken.fileno() in events:
            self._woken.recv(4096)
        # A TLS record is smaller than the buffer, so no data stays behind where poll cannot see it.
        if self._buffered() or events.get(peer.fileno(), 0) & ~select.POLLOUT:
            for _ in range(PACKETS_A_TURN):
                if self.loop_read():
                    return False
                if not self._buffered():
                    break
        return not (self.loop_misc() or self.loop_write()) and self._flush()

    def end(self) -> None:
        """Sends what it can without waiting."""
        if peer := self.socket():
            self.loop_write()
            self._flush()
            with suppress(OSError):
                peer.close()
        self._waker.close()
        self._woken.close()

    def _buffered(self) -> bool:
        return self._taken < len(self._read)

    def _flush(self) -> bool:
        try:
            if self._unwritten:
                del self._unwritten[: super()._sock_send(bytes(self._unwritten))]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return True

    def _sock_send(self, buf: Any) -> int:
        if len(self._unwritten) >= BUFFER_BYTES:
            raise BlockingIOError
        self._unwritten += buf[:BUFFER_BYTES]
        return min(len(buf), BUFFER_BYTES)

    def _sock_recv(self, bufsize: int) -> bytes:
        """paho would take in a packet of 256 MB, and hold any number of unreleased QoS 2 messages.
        It has no setting for either, and asks here for the whole rest of a packet at once."""
        if bufsize > MAX_PACKET_BYTES or self._in_packet["command"] not in _EXPECTED:
            raise ConnectionError
        if not self._buffered():
            self._read, self._taken = super()._sock_recv(BUFFER_BYTES), 0
        self._taken += bufsize
        return self._read[self._taken - bufsize : self._taken]


def _no_delay(_: Any, __: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
