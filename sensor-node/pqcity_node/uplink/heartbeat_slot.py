"""The one heartbeat that waits to be sent. It is never in the outbox."""

from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.compact import derive_seed
from pqcity_core.protocol.limits import FIRST_HEARTBEAT
from pqcity_core.protocol.records import NODE_SOURCE, Kind, Record

HEARTBEAT = 0  # stands for it among the outbox's sequences, which start at 1


class HeartbeatSlot:
    """Every try of a heartbeat is the same batch, so a late receipt counts, and one for an earlier
    heartbeat cannot."""

    def __init__(self, seed_key: bytes) -> None:
        self.record: Record | None = None
        self._seed_key, self._sequence = seed_key, FIRST_HEARTBEAT

    def put(self, status: bytes) -> None:
        self.record, self._sequence = Record(Kind.STATUS, "", status), self._sequence + 1

    def batch(self, epoch: int) -> Batch | None:
        if not self.record:
            return None
        seed = derive_seed(self._seed_key, self._sequence)
        return Batch(NODE_SOURCE, epoch, self._sequence, seed, [self.record])

    def receipted(self, sequence: int) -> None:
        if sequence == self._sequence:
            self.record = None
