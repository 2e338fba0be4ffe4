"""The few MQTT 5.0 packets that a client at QoS 0 writes and reads. Section numbers are the
standard's. Properties and reason codes are coded by paho's public classes.

A reader raises `ValueError`, or whatever paho raises, on a packet that is ill-formed.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

MAX_PACKET_BYTES = 2_000_000
# Each packet's first byte (2.1.2).
CONNECT, CONNACK, PUBLISH, SUBSCRIBE, SUBACK = 0x10, 0x20, 0x30, 0x82, 0x90
PINGREQ, PINGRESP, DISCONNECT = 0xC0, 0xD0, 0xE0
RETAINED = 1  # a flag in that of a PUBLISH
NO_PROPERTIES = b"\0"
_PROTOCOL = b"\0\4MQTT\5"
_CLEAN_START, _HAS_PASSWORD, _HAS_USERNAME = 0x02, 0x40, 0x80
_FIRST_PACKET_ID, _QOS_0 = b"\0\1", b"\0"
_FAILURE = 0x80  # and all reason codes above it (2.4)
_MQTT_3_REFUSAL, _UNSUPPORTED_VERSION = b"\0\1", 0x84


class Connack(NamedTuple):
    refusal: str | None
    max_packet_bytes: int = MAX_PACKET_BYTES
    keep_alive: float = math.inf  # the longest that the broker allows, in seconds
    allows_alias: bool = False


class Incoming(NamedTuple):
    messages: dict[str, list[bytes]]  # by topic, which is empty where an alias stands for it
    others: list[tuple[int, bytes]]  # each packet's first byte and body
    rest: bytes  # the start of a packet


def packet(first_byte: int, *parts: bytes) -> bytes:
    return b"".join((bytes((first_byte,)), encode_length(sum(map(len, parts))), *parts))


def text(value: str) -> bytes:
    data = value.encode()
    return len(data).to_bytes(2) + data


def connect(
    client_id: str, username: str | None, password: str | None, keep_alive: int, *, alias: bool
) -> bytes:
    """With a clean session (3.1). With `alias`, the broker may give one topic a number."""
    limits = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    limits.MaximumPacketSize = MAX_PACKET_BYTES  # so the broker drops a larger one, not us
    if alias:
        limits.TopicAliasMaximum = 1
    flags, payload = _CLEAN_START, text(client_id)
    if username is not None:
        flags, payload = flags | _HAS_USERNAME, payload + text(username)
        if password is not None:
            flags, payload = flags | _HAS_PASSWORD, payload + text(password)
    properties = limits.pack()  # type: ignore[no-untyped-call]
    return packet(CONNECT, _PROTOCOL, bytes((flags,)), keep_alive.to_bytes(2), properties, payload)


def read_connack(body: bytes) -> Connack:
    """Section 3.2. A broker that speaks only MQTT 3 refuses in that version's form."""
    code = _UNSUPPORTED_VERSION if body == _MQTT_3_REFUSAL else body[1]
    reason = ReasonCode(PacketTypes.CONNACK, identifier=code)
    if reason.is_failure:
        return Connack(str(reason))
    limits = Properties(PacketTypes.CONNACK)  # type: ignore[no-untyped-call]
    limits.unpack(body[2:])  # type: ignore[no-untyped-call]
    return Connack(
        None,
        min(getattr(limits, "MaximumPacketSize", MAX_PACKET_BYTES), MAX_PACKET_BYTES),
        getattr(limits, "ServerKeepAlive", 0) or math.inf,
        bool(getattr(limits, "TopicAliasMaximum", 0)),
    )


def subscribe(topics: Sequence[str]) -> bytes:
    """Section 3.8."""
    filters = (text(topic) + _QOS_0 for topic in topics)
    return packet(SUBSCRIBE, _FIRST_PACKET_ID, NO_PROPERTIES, *filters)


def all_granted(suback: bytes) -> bool:
    """Section 3.9."""
    if not (codes := _after_properties(suback, len(_FIRST_PACKET_ID))):
        raise ValueError
    return max(codes) < _FAILURE


def read_all(data: bytes) -> Incoming:
    """The whole packets at the start of `data`. A PUBLISH is read as section 3.3 has it."""
    messages, others, at, size = defaultdict[bytes, list[bytes]](list), [], 0, len(data)
    while (body := span(data, at + 1)) and body[1] <= size:
        kind, (start, at) = data[at], body
        if kind & ~RETAINED != PUBLISH:
            others.append((kind, data[start:at]))
        elif at - start < 3 or (name_end := start + 2 + 256 * data[start] + data[start + 1]) >= at:
            raise ValueError
        elif data[name_end]:
            messages[data[start + 2 : name_end]].append(_after_properties(data[name_end:at], 0))
        else:
            messages[data[start + 2 : name_end]].append(data[name_end + 1 : at])
    return Incoming({topic.decode(): each for topic, each in messages.items()}, others, data[at:])


def span(data: bytes, at: int) -> tuple[int, int] | None:
    """The start and end of what the length at `at` covers. None if the length is cut short."""
    if at < len(data) and data[at] < 0x80:
        return at + 1, at + 1 + data[at]
    length = 0
    for index, byte in enumerate(data[at : at + 4]):
        length |= (byte & 0x7F) << 7 * index
        if length > MAX_PACKET_BYTES or (index == 3 and byte >= 0x80):
            raise ValueError
        if byte < 0x80:
            return at + index + 1, at + index + 1 + length
    return None


def encode_length(length: int) -> bytes:
    """Section 1.5.5."""
    if length < 0x80:
        return bytes((length,))
    return bytes((length & 0x7F | 0x80,)) + encode_length(length >> 7)


def _after_properties(body: bytes, at: int) -> bytes:
    if not (properties := span(body, at)) or properties[1] > len(body):
        raise ValueError
    return body[properties[1] :]
