"""One MQTT connection. paho connects and subscribes; messages and pings bypass it.

On a channel, paho's handling of a frame and its receipt costs as much as opening and storing the
frame. It would also take in a packet of 256 MB, and queue without bound. So the socket is read and
written in bulk here, and the one packet that matters, a PUBLISH at QoS 0, is framed here too
(MQTT 5.0, sections 2.1 and 3.3).
"""

import select
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from time import monotonic
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from .keepalive import KeepAlive

MAX_PACKET_BYTES = 2_000_000
MAX_UNSENT_BYTES = 16_000_000
BUFFER_BYTES = 262_144  # more than a TLS record, so none stays behind where poll cannot see it
_CONTROL = {paho.CONNACK, paho.SUBACK, paho.DISCONNECT}
_RETAINED = 1
_PING = bytes((paho.PINGREQ, 0))
_NO_PROPERTIES = b"\0"
_ALIAS_PROPERTY = b"\x03\x23\x00\x01"  # 3 bytes of properties: Topic Alias 1
_ALIAS_HEADER = b"\0\0" + _ALIAS_PROPERTY  # with an empty topic


class Connection(paho.Client):
    """Any thread may `send` and `wake`. One thread does all the rest."""

    def __init__(
        self, client_id: str, deliver: Callable[[str, bytes], None], keep_alive: KeepAlive
    ) -> None:
        """`deliver` gets an empty topic where the broker sent an alias."""
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5
        )
        self.max_packet_bytes = MAX_PACKET_BYTES  # the broker may lower it
        self.aliased_topic = ""  # set it only if the broker allows an alias
        self._deliver, self._keep_alive = deliver, keep_alive
        self._alias_known = False  # to the broker
        self._unread, self._control = b"", bytearray()
        self._unsent: deque[bytes] = deque()
        self._writing, self._owed, self._counting = bytearray(), 0, Lock()  # owed: bytes in both
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        self.on_socket_open = _no_delay

    def send(self, topic: str, payload: bytes) -> bool:
        """False if it is too large. Also drops the payload while the broker is not reading."""
        aliased = topic == self.aliased_topic
        header = _ALIAS_HEADER if aliased and self._alias_known else self._full_header(topic)
        length = _encode_length(len(header) + len(payload))
        packet = b"".join((bytes((paho.PUBLISH,)), length, header, payload))
        if len(packet) > self.max_packet_bytes:
            return False
        if self._owed < MAX_UNSENT_BYTES:
            self._sock_send(packet)
            if aliased:
                self._alias_known = True
        return True

    def largest_payload(self, topic: str) -> int:
        fixed_header = 1 + len(_encode_length(self.max_packet_bytes))
        return self.max_packet_bytes - fixed_header - len(self._full_header(topic))

    def wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"!")

    def turn(self, seconds: float) -> bool:
        """Waits that long at most, then reads and writes what it can. False once it has ended.

        Raises `ValueError` on what is not MQTT, or not what we asked for.
        """
        if not (peer := self.socket()):
            return False
        poll = select.poll()
        poll.register(peer, select.POLLIN | (select.POLLOUT if self._owed else 0))
        poll.register(self._woken, select.POLLIN)
        events = dict(poll.poll(1000 * seconds))
        if self._woken.fileno() in events:
            self._woken.recv(4096)
        now = monotonic()
        if events.get(peer.fileno(), 0) & ~select.POLLOUT and not self._read(now):
            return False
        if self._keep_alive.should_ping(now):
            self._sock_send(_PING)
        if self._owed:
            self._keep_alive.sent(now)
        return not (self._keep_alive.timed_out(now) or self.loop_write()) and self._write()

    def end(self) -> None:
        """Sends what it can without waiting."""
        if peer := self.socket():
            self._write()
            with suppress(OSError):
                peer.close()
        self._waker.close()
        self._woken.close()

    def _full_header(self, topic: str) -> bytes:
        name = topic.encode()
        properties = _ALIAS_PROPERTY if topic == self.aliased_topic else _NO_PROPERTIES
        return len(name).to_bytes(2) + name + properties

    def _read(self, now: float) -> bool:
        try:
            more = super()._sock_recv(BUFFER_BYTES)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        if not more:
            return False
        self._keep_alive.received(now)
        data, at = self._unread + more, 0
        while (span := _span(data, at + 1)) and span[1] <= len(data):
            if data[at] & ~_RETAINED == paho.PUBLISH:
                body = data[span[0] : span[1]]
                name_end = 2 + int.from_bytes(body[:2])
                if not (properties := _span(body, name_end)) or properties[1] > len(body):
                    raise ValueError
                self._deliver(body[2:name_end].decode(), body[properties[1] :])
            elif data[at] in _CONTROL:
                self._control += data[at : span[1]]
                while self._control:
                    if self.loop_read():
                        return False
            elif data[at] != paho.PINGRESP:
                raise ValueError
            at = span[1]
        self._unread = data[at:]
        return True

    def _write(self) -> bool:
        while self._unsent and len(self._writing) < BUFFER_BYTES:
            self._writing += self._unsent.popleft()
        try:
            sent = super()._sock_send(bytes(self._writing)) if self._writing else 0
        except OSError as error:
            return isinstance(error, BlockingIOError)
        del self._writing[:sent]
        with self._counting:
            self._owed -= sent
        return True

    def _sock_send(self, buf: Any) -> int:
        with self._counting:
            idle = not self._owed
            self._owed += len(buf)
            self._unsent.append(bytes(buf))
        if idle:
            self.wake()
        return len(buf)

    def _sock_recv(self, bufsize: int) -> bytes:
        """paho reads only the whole control packets that `_read` sets aside for it."""
        taken = bytes(self._control[:bufsize])
        del self._control[:bufsize]
        return taken


def _span(data: bytes, at: int) -> tuple[int, int] | None:
    """The start and end of what the length at `at` covers. None if the length is cut short."""
    length = 0
    for index, byte in enumerate(data[at : at + 4]):
        length |= (byte & 0x7F) << 7 * index
        if length > MAX_PACKET_BYTES or (index == 3 and byte >= 0x80):
            raise ValueError
        if byte < 0x80:
            return at + index + 1, at + index + 1 + length
    return None


def _encode_length(length: int) -> bytes:
    if length < 0x80:
        return bytes((length,))
    return bytes((length & 0x7F | 0x80,)) + _encode_length(length >> 7)


def _no_delay(_: Any, __: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
