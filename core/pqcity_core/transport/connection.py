"""One MQTT connection: a socket that is read and written in bulk, within bounds.

paho's client is not used. On a channel, its handling of a frame and its receipt costs as much as
opening and storing the frame. It would also take in a packet of 256 MB, and queue without bound.
"""

import select
import socket
import ssl
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Lock
from time import monotonic

from . import packets
from .keepalive import KeepAlive
from .packets import MAX_PACKET_BYTES

MAX_UNSENT_BYTES = 16_000_000
BUFFER_BYTES = 262_144  # more than a TLS record, so none stays behind where poll cannot see it
_PING = packets.packet(packets.PINGREQ)
_ALIAS_PROPERTY = b"\x03\x23\x00\x01"  # 3 bytes of properties: Topic Alias 1
_ALIAS_HEADER = packets.text("") + _ALIAS_PROPERTY
_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


def dial(host: str, port: int, tls: ssl.SSLContext | None, seconds: float) -> socket.socket:
    """Raises `OSError` if there is no connection, or no TLS handshake, within `seconds` each."""
    with socket.create_connection((host, port), seconds) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tls.wrap_socket(plain, server_hostname=host) if tls else plain.dup()


class Connection:
    """Any thread may `publish` and `wake`. One thread does all the rest."""

    def __init__(
        self,
        peer: socket.socket,
        deliver: Callable[[str, list[bytes]], None],
        acknowledged: Callable[[int, bytes], None],
        keep_alive: KeepAlive,
    ) -> None:
        """`deliver` gets each topic's messages from one read. The topic is empty where the broker
        sent an alias. `acknowledged` gets the type and the body of each CONNACK and SUBACK."""
        self.max_packet_bytes = MAX_PACKET_BYTES  # the broker may lower it
        self.aliased_topic = ""  # set it only if the broker allows an alias
        self._peer, self._keep_alive = peer, keep_alive
        self._deliver, self._acknowledged = deliver, acknowledged
        self._alias_known = False  # to the broker
        self._unread = b""
        self._unsent: deque[bytes] = deque()
        self._writing = bytearray()
        self._unsent_bytes, self._count_lock = 0, Lock()  # those in `_unsent` and `_writing`
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        peer.setblocking(False)

    def publish(self, topic: str, payloads: Iterable[bytes]) -> int:
        """With one wake-up for all. It drops those that are too large, and returns the length of
        the last such, or 0. It also drops payloads while the broker is not reading."""
        aliased, header = topic == self.aliased_topic, self._full_header(topic)
        ready, room, too_large = list[bytes](), MAX_UNSENT_BYTES - self._unsent_bytes, 0
        for payload in payloads:
            by_alias = aliased and (self._alias_known or ready)
            packet = packets.packet(packets.PUBLISH, _ALIAS_HEADER if by_alias else header, payload)
            if len(packet) > self.max_packet_bytes:
                too_large = len(payload)
            elif room > 0:
                ready.append(packet)
                room -= len(packet)
        if ready:
            self.queue(b"".join(ready))
            if aliased:
                self._alias_known = True
        return too_large

    def queue(self, packet: bytes) -> None:
        with self._count_lock:
            idle = not self._unsent_bytes
            self._unsent_bytes += len(packet)
            self._unsent.append(packet)
        if idle:
            self.wake()

    def largest_payload(self, topic: str) -> int:
        fixed_header = 1 + len(packets.encode_length(self.max_packet_bytes))
        return self.max_packet_bytes - fixed_header - len(self._full_header(topic))

    def wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"!")

    def read_and_write(self, seconds: float) -> bool:
        """Waits that long at most, then reads and writes what it can. False once it has ended.

        Raises `ValueError` on what is not MQTT, or not what we asked for.
        """
        poll = select.poll()
        poll.register(self._peer, select.POLLIN | (select.POLLOUT if self._unsent_bytes else 0))
        poll.register(self._woken, select.POLLIN)
        events = dict(poll.poll(1000 * seconds))
        if self._woken.fileno() in events:
            self._woken.recv(4096)
        now = monotonic()
        if events.get(self._peer.fileno(), 0) & ~select.POLLOUT and not self._read(now):
            return False
        if self._keep_alive.should_ping(now):
            self.queue(_PING)
        if self._unsent_bytes:
            self._keep_alive.sent(now)
        return not self._keep_alive.timed_out(now) and self._write()

    def close(self) -> None:
        """Sends what it can without waiting."""
        self._write()
        for each in (self._peer, self._waker, self._woken):
            with suppress(OSError):
                each.close()

    def _full_header(self, topic: str) -> bytes:
        properties = _ALIAS_PROPERTY if topic == self.aliased_topic else packets.NO_PROPERTIES
        return packets.text(topic) + properties

    def _read(self, now: float) -> bool:
        try:
            more = self._peer.recv(BUFFER_BYTES)
        except OSError as error:
            return isinstance(error, _WOULD_BLOCK)
        if not more:
            return False
        self._keep_alive.received(now)
        messages, others, self._unread = packets.read_all(self._unread + more)
        for kind, body in others:
            if kind in (packets.CONNACK, packets.SUBACK):
                self._acknowledged(kind, body)
            elif kind not in (packets.PINGRESP, packets.DISCONNECT):
                raise ValueError
        for topic, payloads in messages.items():
            self._deliver(topic, payloads)
        return all(kind != packets.DISCONNECT for kind, _ in others)

    def _write(self) -> bool:
        while self._unsent and len(self._writing) < BUFFER_BYTES:
            self._writing += self._unsent.popleft()
        try:
            sent = self._peer.send(bytes(self._writing)) if self._writing else 0
        except OSError as error:
            return isinstance(error, _WOULD_BLOCK)
        del self._writing[:sent]
        with self._count_lock:
            self._unsent_bytes -= sent
        return True
