"""The server's two answers to a batch: a receipt, which is authenticated, and a hint, which is not.

Only a receipt lets the node let go of anything. A hint can at most make it sync.
"""

import hmac
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple

from .frames import Reason, Refused, Type

_REFERENCE = slice(2, 8)
MAC_BYTES = 16
_STALE, _WANTS_CHECKPOINT = 0x80, 0x40


class Outcome(IntEnum):
    NEWS = 0  # it answers no batch, and only carries the flags
    STORED = 1  # on the server's disk, now or earlier
    REJECTED = 2  # and always will be
    UNMATCHED = 3  # a chained checkpoint is stored, but the server needs its batches listed


class Receipt(NamedTuple):
    outcome: Outcome
    stale: bool = False  # the terms have changed, so the node should sync
    wants_checkpoint: bool = False
    extra: bytes = b""

    @property
    def status(self) -> bytes:
        flags = _STALE * self.stale | _WANTS_CHECKPOINT * self.wants_checkpoint
        return bytes((self.outcome | flags,))

    @classmethod
    def read(cls, status: bytes, extra: bytes = b"") -> "Receipt":
        if not status or (outcome := status[0] & ~(_STALE | _WANTS_CHECKPOINT)) > max(Outcome):
            raise Refused(Reason.MALFORMED)
        flags = bool(status[0] & _STALE), bool(status[0] & _WANTS_CHECKPOINT)
        return cls(Outcome(outcome), *flags, extra)


class Ticket(NamedTuple):
    """What it takes to write or check the receipt for one frame."""

    key: bytes
    digest: bytes

    @classmethod
    def of(cls, key: bytes, frame: bytes) -> "Ticket":
        return cls(key, sha256(frame).digest())

    @property
    def reference(self) -> bytes:
        return self.digest[:6]

    def seal(self, receipt: Receipt) -> bytes:
        body = Type.RECEIPT.prefix + self.reference + receipt.status + receipt.extra
        return body + self._mac(body)

    def open(self, frame: bytes) -> Receipt:
        body, mac = frame[:-MAC_BYTES], frame[-MAC_BYTES:]
        if not hmac.compare_digest(mac, self._mac(body)):
            raise Refused(Reason.BAD_SIGNATURE)
        rest = body[_REFERENCE.stop :]
        return Receipt.read(rest[:1], rest[1:])

    def _mac(self, body: bytes) -> bytes:
        return hmac.digest(self.key, self.digest + body, "sha256")[:MAC_BYTES]

    def __repr__(self) -> str:
        return f"Ticket({self.reference.hex()})"


def reference_in(answer: bytes) -> bytes:
    """Which frame a receipt or a hint claims to answer."""
    return answer[_REFERENCE]


def reference_to(frame: bytes) -> bytes:
    return Ticket.of(b"", frame).reference


def hint(frame: bytes, reason: Reason) -> bytes:
    return Type.HINT.prefix + reference_to(frame) + reason.encode()


def hinted_reason(answer: bytes) -> Reason | None:
    """For logs and advice only, since anybody can write one."""
    if answer.startswith(Type.HINT.prefix):
        for reason in Reason:
            if answer[_REFERENCE.stop :] == reason.encode():
                return reason
    return None
