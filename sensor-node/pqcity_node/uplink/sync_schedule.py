"""When the next sync is due, and which ones await their answer."""

from typing import NamedTuple

from pqcity_core.protocol.address import AddressReport
from pqcity_core.protocol.compact import CompactChannel
from pqcity_core.protocol.examination import Answer
from pqcity_core.protocol.update_report import UpdateReport
from pqcity_core.rate import Bucket

from .pace import Pace
from .settings_exchange import Held

# The server says when its terms change, and its weekly rotation is such a change.
SYNC_SECONDS = 8 * 86_400
OPEN_NONCES = 8  # on a slow link the answer to an earlier try may come first


class OpenSync(NamedTuple):
    sent: float
    channel: CompactChannel | None  # that carried it
    settings: Held = Held()  # as it reported them
    update: UpdateReport | None = None
    address: AddressReport | None = None
    answer: Answer | None = None


class SyncSchedule:
    def __init__(self) -> None:
        self.pace = Pace()
        self.open: dict[bytes, OpenSync] = {}  # by nonce
        self._due = self._transit = 0.0
        self._prompted, self._prompts = False, Bucket(burst=5, per_second=1 / 60)

    @property
    def transit(self) -> float:
        """Seconds that a slow link needs for the open sync and its piece of the key."""
        return self._transit if self.open else 0.0

    def is_due(self, now: float) -> bool:
        return now >= self._due

    def prompt(self) -> None:
        self._prompted = True

    def take_prompt(self, now: float) -> bool:
        """Whether to sync early. The rate is bounded, since a hint from anybody may prompt."""
        return self._prompted and self._prompts.take(now)

    def refund_prompt(self) -> None:
        """For one that turned out to be true."""
        self._prompts.give(1)

    def restart(self) -> None:
        """Gives up the open syncs, and makes the next due at once."""
        self.open.clear()
        self._due = 0.0

    def sent(self, nonce: bytes, sync: OpenSync, signing: float, transit: float) -> None:
        """`signing` is the seconds that sealing it took."""
        self.open = dict(list(self.open.items())[1 - OPEN_NONCES :]) | {nonce: sync}
        self._due, self._transit = sync.sent + signing + self.pace.wait() + transit, transit

    def hinted(self) -> None:
        """The open sync seems to have drawn a hint, so no long answer is on its way."""
        self._due, self._transit = self._due - self._transit, 0.0

    def answered(self) -> None:
        self.open.clear()
        self._prompted = False

    def granted(self, now: float) -> None:
        self._due = now + SYNC_SECONDS

    def refused(self, now: float) -> None:
        self._due = now + self.pace.wait()
        self.pace.unanswered()
