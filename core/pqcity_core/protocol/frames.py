"""The envelope of every frame, and the reasons for refusing one.

The envelope has exactly one encoding and no room to grow, so no byte of a frame can change
unnoticed. New fields go at the end of the MessagePack arrays inside it.
"""

from enum import IntEnum, StrEnum
from functools import cache
from typing import Any, TypeVar

from msgspec import DecodeError, msgpack

from ..errors import PqcityError
from .limits import MAX_FRAME_BYTES

VERSION = 1  # of the envelope
RETIRED_TYPE = 8  # a frame on a channel of protocol version 1
T = TypeVar("T")
encode = msgpack.encode


class Type(IntEnum):
    HELLO = 1
    WELCOME = 2
    ENROL = 3
    ENROLLED = 4
    SYNC = 5
    TERMS = 6
    MESSAGE = 7
    RECEIPT = 9
    HINT = 10
    COMPACT = 11
    COMPACT_RECEIPT = 12
    TRIAL_SYNC = 13
    TRIAL_TERMS = 14
    TRIAL_MESSAGE = 15
    PIECE = 16

    @property
    def prefix(self) -> bytes:
        return bytes((VERSION, self))


class Reason(StrEnum):
    # These happen in a healthy fleet.
    DUPLICATE = "duplicate"
    UNKNOWN_VERSION = "unknown-version"
    UNKNOWN_KEM_KEY = "unknown-kem-key"
    UNKNOWN_CHANNEL = "unknown-channel"
    UNKNOWN_TRIAL = "unknown-trial"
    NOT_ALLOWED = "not-allowed"
    TOKEN_EXPIRED = "token-expired"
    ERASED = "erased"  # counts readings, not frames, and is in no hint
    BUSY = "busy"
    # These do not.
    MALFORMED = "malformed"
    OVERSIZE = "oversize"
    UNKNOWN_NODE = "unknown-node"
    UNKNOWN_SIGNER = "unknown-signer"
    UNKNOWN_ROOT = "unknown-root"
    UNKNOWN_TOKEN = "unknown-token"
    TOKEN_USED = "token-used"
    WRONG_TOPIC = "wrong-topic"
    BAD_SIGNATURE = "bad-signature"
    BAD_CIPHERTEXT = "bad-ciphertext"
    BAD_BATCH = "bad-batch"
    REPLAYED_SYNC = "replayed-sync"
    TOO_MANY_SYNCS = "too-many-syncs"
    OVER_QUOTA = "over-quota"
    REVOKED = "revoked"
    CLONED = "cloned"

    @property
    def suspicious(self) -> bool:
        return _REASONS.index(self) > _REASONS.index(Reason.BUSY)


_REASONS = list(Reason)
_TYPES = {kind.value: kind for kind in Type}


class Refused(PqcityError):
    def __init__(self, reason: Reason) -> None:
        super().__init__(f"refused: {reason}")
        self.reason = reason
        self.node: str | None = None  # whom the frame claimed to be from


def type_of(frame: bytes) -> Type:
    if len(frame) > MAX_FRAME_BYTES:
        raise Refused(Reason.OVERSIZE)
    if len(frame) >= 2 and (frame[0] != VERSION or frame[1] == RETIRED_TYPE):
        raise Refused(Reason.UNKNOWN_VERSION)
    if len(frame) < 2 or frame[1] not in _TYPES:
        raise Refused(Reason.MALFORMED)
    return _TYPES[frame[1]]


def join(kind: Type, *parts: bytes) -> bytes:
    return kind.prefix + b"".join(len(part).to_bytes(4) + part for part in parts)


def split(frame: bytes, kind: Type, count: int) -> list[bytes]:
    parts, end = [], 2
    for _ in range(count):
        start = end + 4
        end = start + int.from_bytes(frame[end:start])
        parts.append(frame[start:end])
    if type_of(frame) is not kind or end != len(frame):
        raise Refused(Reason.MALFORMED)
    return parts


def decode(data: bytes, shape: type[T], reason: Reason = Reason.MALFORMED) -> T:
    try:
        value: T = _decoder(shape).decode(data)  # type: ignore[arg-type]
    except (DecodeError, UnicodeDecodeError, RecursionError):
        raise Refused(reason) from None
    return value


@cache
def _decoder(shape: Any) -> "msgpack.Decoder[Any]":
    return msgpack.Decoder(shape)
