"""The node's channel: whether it may carry batches and syncs, and when it must be renewed."""

from contextlib import suppress

from pqcity_core.protocol.compact import CompactChannel
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.limits import COMPACT_FRAMES
from pqcity_core.protocol.receipt import Receipt

from .server_key import ServerKey

RENEWAL_FRAMES = COMPACT_FRAMES - 1000  # the rest are for syncs
# After a rotation a channel serves this much longer, in which the daily checkpoint opens the next
# at no further cost.
GRACE_SECONDS = 86_400


class Channels:
    def __init__(self, server_key: ServerKey) -> None:
        self.current: CompactChannel | None = None
        self.doubted = False  # a hint, which anybody can forge, says that the server has lost it
        self._previous: CompactChannel | None = None  # whose receipts may still come
        self._server_key, self._opened_with = server_key, b""

    def replace(self, channel: CompactChannel | None, kem_key: bytes = b"") -> None:
        """`kem_key` is the id of the key that its opener was sealed to."""
        self._previous = self.current or self._previous
        self.current, self._opened_with, self.doubted = channel, kem_key, False

    def for_batches(self, now: float) -> CompactChannel | None:
        expired = self._key_is_old() and now >= self._server_key.changed + GRACE_SECONDS
        if expired or not self.current or self.current.used >= RENEWAL_FRAMES:
            return None
        return self.current

    def for_sync(self) -> CompactChannel | None:
        if self.doubted or not self.current or self.current.used >= COMPACT_FRAMES:
            return None
        return self.current

    def need_renewal(self, now: float) -> bool:
        """Whether the next message should open a channel."""
        return self._key_is_old() or not self.for_batches(now)

    def open_receipt(self, frame: bytes) -> tuple[CompactChannel, Receipt, list[int]]:
        """The channel that it is authentic for, what it says, and the counters that it lists."""
        for channel in filter(None, (self.current, self._previous)):
            with suppress(Refused):
                return channel, *channel.open_receipt(frame)
        raise Refused(Reason.BAD_SIGNATURE)

    def _key_is_old(self) -> bool:
        return self._opened_with != self._server_key.id
