"""A persistent MQTT 3.1.1 session at QoS 1. Section numbers are the standard's.

paho's client holds a whole message in memory, and one may have 256 MB. This keeps only the start
of a large one. The core's client is of no use either: it asks the broker to keep nothing.
"""

import select
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.transport import packets
from pqcity_core.transport.connection import dial
from pqcity_core.transport.packets import packet, text
from pqcity_node.readings.decode import MAX_MESSAGE_BYTES

from .config import Broker

ANSWER_SECONDS = 10
KEEP_ALIVE_SECONDS = 60
READ_BYTES = 65_536
KEPT_BYTES = 65_540 + MAX_MESSAGE_BYTES  # of a packet: the longest topic, and a payload too large
PUBACK, UNSUBSCRIBE = 0x40, 0xA2
_PROTOCOL = b"\0\4MQTT\4"
_CLEAN_SESSION, _HAS_PASSWORD, _HAS_USERNAME = 0x02, 0x40, 0x80
_DUPLICATE, _QOS, _DENIED = 0x08, 0x06, 0x80
_REFUSALS = {
    1: "unsupported protocol version",
    2: "client identifier not valid",
    3: "server unavailable",
    4: "bad user name or password",
    5: "not authorized",
}


class Message(NamedTuple):
    topic: str
    payload: bytes
    id: int  # 0 at QoS 0, which takes no acknowledgement
    is_retained: bool  # the broker repeats it at each subscription
    is_resent: bool
    waited: bool  # it may have lain in the broker's queue


class Subscribed(NamedTuple):
    denied: list[bool]  # for each filter


class Session:
    """For one thread. Every method raises `PqcityError` once the connection has failed."""

    def __init__(self, broker: Broker, client_id: str) -> None:
        """With no `client_id`, the broker keeps nothing."""
        self._unread = bytearray()
        self._to_skip: int | None = None  # of the packet at its start, once that has been cut
        self._unacknowledged: list[int] = []
        self._is_subscribed = self._ping_is_out = self._quiet_since_ping = False
        self._sent = self._received = time.monotonic()
        try:
            self._peer = dial(broker.host, broker.port, None, ANSWER_SECONDS)
        except (OSError, ValueError):
            raise _no_session(broker, "does not answer") from None
        try:
            self._has_backlog = self._log_in(broker, client_id)
        except PqcityError:
            self._peer.close()
            raise

    def subscribe(self, qos_by_filter: dict[str, int], stale: Sequence[str]) -> None:
        wanted = (text(one) + bytes([qos]) for one, qos in qos_by_filter.items())
        self._send(packet(packets.SUBSCRIBE, b"\0\1", *wanted))
        if stale:
            self._send(packet(UNSUBSCRIBE, b"\0\2", *map(text, stale)))

    def receive(self, seconds: float) -> Iterator[Message | Subscribed]:
        """What one read brings, if anything comes within `seconds`."""
        if time.monotonic() > self._received + 2 * KEEP_ALIVE_SECONDS:
            raise _lost()
        if time.monotonic() > min(self._sent, self._received) + KEEP_ALIVE_SECONDS / 2:
            self._ping()
        for first_byte, body in self._read(seconds):
            if first_byte & 0xF0 == packets.PUBLISH:
                yield self._message(first_byte, body)
            elif first_byte == packets.SUBACK:
                self._is_subscribed = True
                yield Subscribed([code == _DENIED for code in body[2:]])
            elif first_byte == packets.PINGRESP:
                self._has_backlog &= not self._quiet_since_ping
                self._ping_is_out = False

    def acknowledge(self) -> None:
        """All that has been received. The broker answers with more of its queue, so the queue is
        empty when a ping that follows comes back first."""
        acks = [packet(PUBACK, id.to_bytes(2)) for id in self._unacknowledged]
        self._unacknowledged.clear()
        if acks:
            self._send(b"".join(acks))
        if self._has_backlog and not self._ping_is_out:
            self._ping()

    def hold_back(self) -> None:
        """For when nothing can be acknowledged, so that the broker's queue grows."""
        self._has_backlog, self._quiet_since_ping = True, False

    def close(self) -> None:
        with suppress(PqcityError):
            self._send(packet(packets.DISCONNECT))
        self._peer.close()

    def _log_in(self, broker: Broker, client_id: str) -> bool:
        """Whether the broker had kept a session (3.1, 3.2)."""
        flags, names = 0 if client_id else _CLEAN_SESSION, [client_id]
        if broker.username is not None:
            flags, names = flags | _HAS_USERNAME, [*names, broker.username]
            if broker.password is not None:
                flags, names = flags | _HAS_PASSWORD, [*names, broker.password]
        header = _PROTOCOL + bytes([flags]) + KEEP_ALIVE_SECONDS.to_bytes(2)
        answer = b""
        with suppress(OSError):
            self._peer.settimeout(ANSWER_SECONDS)
            self._peer.sendall(packet(packets.CONNECT, header, *map(text, names)))
            while len(answer) < 4 and (more := self._peer.recv(4 - len(answer))):
                answer += more
        if len(answer) < 4 or answer[0] != packets.CONNACK:
            raise _no_session(broker, "does not answer")
        if code := answer[3]:
            raise _no_session(broker, f"refuses the gateway ({_REFUSALS.get(code, code)})")
        return bool(answer[2] & 1)

    def _message(self, first_byte: int, body: bytes) -> Message:
        """Section 3.3."""
        topic_end = 2 + int.from_bytes(body[:2])
        start = topic_end + 2 * bool(first_byte & _QOS)
        if id := int.from_bytes(body[topic_end:start]):
            self._unacknowledged.append(id)
            self._quiet_since_ping = False
        return Message(
            topic=body[2:topic_end].decode(errors="replace"),
            payload=body[start:],
            id=id,
            is_retained=bool(first_byte & packets.RETAINED),
            is_resent=bool(first_byte & _DUPLICATE),
            waited=self._has_backlog and (bool(id) or not self._is_subscribed),
        )

    def _read(self, seconds: float) -> Iterator[tuple[int, bytes]]:
        """Each whole packet's first byte and body, the latter cut to `KEPT_BYTES`."""
        poll = select.poll()
        poll.register(self._peer, select.POLLIN)
        if not poll.poll(1000 * seconds):
            return
        try:
            more = self._peer.recv(READ_BYTES)
        except OSError:
            more = b""
        if not more:
            raise _lost()
        self._received = time.monotonic()
        self._unread += more
        while header := _header(self._unread):
            start, length = header
            end = start + min(length, KEPT_BYTES)
            if len(self._unread) < end:
                return
            to_skip = start + length - end if self._to_skip is None else self._to_skip
            skipped = min(to_skip, len(self._unread) - end)
            del self._unread[end : end + skipped]
            self._to_skip = to_skip - skipped or None
            if self._to_skip:
                return
            first_byte, body = self._unread[0], bytes(self._unread[start:end])
            del self._unread[:end]
            yield first_byte, body

    def _ping(self) -> None:
        if not self._ping_is_out:
            self._quiet_since_ping = not self._unacknowledged
        elif time.monotonic() < self._sent + KEEP_ALIVE_SECONDS / 2:
            return
        self._ping_is_out = True
        self._send(packet(packets.PINGREQ))

    def _send(self, data: bytes) -> None:
        try:
            self._peer.sendall(data)
        except OSError:
            raise _lost() from None
        self._sent = time.monotonic()


def _header(data: bytearray) -> tuple[int, int] | None:
    """Where the first packet's body starts, and its length (2.2.3). None if that is cut short."""
    length = 0
    for index, byte in enumerate(data[1:5]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return index + 2, length
    if len(data) >= 5:
        raise _lost()
    return None


def _lost() -> PqcityError:
    return PqcityError("The connection to the local broker was lost.")


def _no_session(broker: Broker, cause: str) -> PqcityError:
    return PqcityError(
        f"The local broker at {broker.host}:{broker.port} {cause}. Check [mqtt] in gateway.toml."
    )
