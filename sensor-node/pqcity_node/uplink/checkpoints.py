"""When a checkpoint goes: once it adds little to the bytes sent, when the server asks, when the
node starts or stops, and daily at the latest."""

from ..outbox import Outbox

LONGEST_SECONDS = 86_400
TRAFFIC_A_CHECKPOINT = 20  # times its own size, on channels


class Checkpoints:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.channel_bytes = 0  # receipted since the last
        self.requested = True  # what an earlier run left unproved is proved at once
        self._oldest: float | None = None  # when the first batch since the last was receipted

    def queue_if_due(self, now: float, interval: float | None, size: int) -> None:
        """`size` is about what one costs."""
        if not (unproved := self._outbox.unproved()):
            self._oldest, self.requested = None, False
            return
        self._oldest = now if self._oldest is None else self._oldest
        if (
            self.requested
            or unproved >= self._outbox.checkpoint_batches()
            or self.channel_bytes >= TRAFFIC_A_CHECKPOINT * size
            or now - self._oldest >= (interval or LONGEST_SECONDS)
        ):
            self._outbox.checkpoint()
            self.channel_bytes = 0
            if not self._outbox.unproved():
                self._oldest, self.requested = None, False
