"""The server's two answers to a batch: a receipt, which is authenticated, and a hint, which is not.

Only a receipt lets the node let go of anything. A hint can at most make it sync.
"""

import hmac
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple

from .frames import Reason, Refused, Type

_REFERENCE = slice(2, 8)
_MAC_BYTES = 16
_STALE = 0x80


class Outcome(IntEnum):
    STORED = 1  # on the server's disk, now or earlier
    REJECTED = 2  # and always will be


class Receipt(NamedTuple):
    outcome: Outcome
    stale: bool = False  # the terms have changed, so the node should sync
    extra: bytes = b""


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
        status = receipt.outcome | _STALE * receipt.stale
        body = Type.RECEIPT.prefix + self.reference + bytes((status,)) + receipt.extra
        return body + self._mac(body)

    def open(self, frame: bytes) -> Receipt:
        body, mac = frame[:-_MAC_BYTES], frame[-_MAC_BYTES:]
        if not hmac.compare_digest(mac, self._mac(body)):
            raise Refused(Reason.BAD_SIGNATURE)
        status = int.from_bytes(body[_REFERENCE.stop : _REFERENCE.stop + 1])
        if status & ~_STALE not in tuple(Outcome):
            raise Refused(Reason.MALFORMED)
        return Receipt(
            Outcome(status & ~_STALE), bool(status & _STALE), body[_REFERENCE.stop + 1 :]
        )

    def _mac(self, body: bytes) -> bytes:
        return hmac.digest(self.key, self.digest + body, "sha256")[:_MAC_BYTES]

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
