"""Bounds what senders may spend of the uplink through the relay.

The gateway cannot tell an enrolled node from anyone else, but the server's answer does. So a frame
is paid for before it leaves, and refunded if the server accepts it and it is no replay.
"""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from threading import Lock

from pqcity_core.protocol.enrolment import read_hello
from pqcity_core.protocol.frames import Refused, Type
from pqcity_core.rate import Bucket

DAY, MB = 86_400, 1_000_000
REQUEST_BYTES = 600  # the headers of a request and its response
# Of frames that the server refuses: at once, and then in a day.
BATCH_BYTES, HANDSHAKE_BYTES, STRANGERS_BYTES = 2 * MB, 1 * MB, 8 * MB
MAX_ADDRESSES = 1_000
REMEMBERED_FRAMES = 10_000
_BATCHES = (Type.MESSAGE.prefix, Type.COMPACT.prefix, Type.TRIAL_MESSAGE.prefix)
_GRANTS = (Type.ENROLLED.prefix, Type.TERMS.prefix)


def _daily(size: float) -> Bucket:
    return Bucket(size, size / DAY)


def _replay_key(frame: bytes) -> bytes:
    """A hello is not signed, so whoever has seen one can make others for its invite."""
    with suppress(Refused):
        if frame.startswith(Type.HELLO.prefix):
            return read_hello(frame).invite
    return frame


@dataclass
class _Sender:
    batches: Bucket = field(default_factory=lambda: _daily(BATCH_BYTES))
    handshakes: Bucket = field(default_factory=lambda: _daily(HANDSHAKE_BYTES))
    is_known: bool = False  # the server has accepted a frame from this address


class Allowance:
    """Any thread may call. Times are monotonic seconds."""

    def __init__(self, mb_a_day: float) -> None:
        self._total, self._strangers = _daily(mb_a_day * MB), _daily(STRANGERS_BYTES)
        self._senders: OrderedDict[str, _Sender] = OrderedDict()  # the longest idle first
        self._accepted: OrderedDict[bytes, None] = OrderedDict()
        self._lock = Lock()

    def pay(self, address: str, frame: bytes, now: float) -> list[Bucket]:
        """Returns the buckets that it was taken from, or none if the frame may not leave."""
        with self._lock:
            sender = self._sender(address)
            buckets = [self._total, sender.batches if frame[:2] in _BATCHES else sender.handshakes]
            buckets += [self._strangers] * (not sender.is_known)
            if not all(bucket.take(now, 0) for bucket in buckets):
                return []
            for bucket in buckets:
                bucket.give(-len(frame) - REQUEST_BYTES)
            return buckets

    def settle(self, address: str, frame: bytes, answer: bytes | None, paid: list[Bucket]) -> None:
        """`answer` is None if the server was out of reach, which is not the sender's fault."""
        with self._lock:
            accepted = answer is not None and self._is_accepted(frame, answer)
            for bucket in paid:
                if bucket is not self._total and (accepted or answer is None):
                    bucket.give(len(frame) + REQUEST_BYTES)
                else:
                    bucket.give(-len(answer or b""))
            if accepted and answer and not answer.startswith(Type.WELCOME.prefix):
                sender = self._sender(address)
                sender.is_known = True
                if answer[:2] in _GRANTS:  # a node whose batches were refused starts afresh
                    sender.batches.give(2 * BATCH_BYTES)

    def _is_accepted(self, frame: bytes, answer: bytes) -> bool:
        digest = sha256(_replay_key(frame)).digest()[:8]
        if answer.startswith(Type.HINT.prefix) or digest in self._accepted:
            return False
        self._accepted[digest] = None
        if len(self._accepted) > REMEMBERED_FRAMES:
            self._accepted.popitem(last=False)
        return True

    def _sender(self, address: str) -> _Sender:
        if address not in self._senders and len(self._senders) >= MAX_ADDRESSES:
            del self._senders[min(self._senders, key=lambda one: self._senders[one].is_known)]
        sender = self._senders.setdefault(address, _Sender())
        self._senders.move_to_end(address)
        return sender
