"""An update's part of a sync: what the node says of itself, and what the terms offer."""

from msgspec import structs

from pqcity_core.protocol.sync import Terms
from pqcity_core.protocol.update_report import UpdateOffer, UpdateReport
from pqcity_core.rate import Bucket


class UpdateExchange:
    """Whoever carries out updates keeps `report` true. Without that, the node is offered none."""

    def __init__(self) -> None:
        self.report: UpdateReport | None = None
        self.offer: UpdateOffer | None = None  # in the last terms
        self.told: UpdateReport | None = None  # in the sync that those terms answered
        self._syncs = Bucket(burst=40, per_second=1 / 60)

    def take_turn(self, now: float) -> bool:
        """Whether to sync on the channel for the report's sake, which has a bounded rate."""
        return self.report != self.told and self._syncs.take(now)

    def for_sync(self, *, on_channel: bool) -> UpdateReport | None:
        """A signed sync is not encrypted, and may end up in a proof, so it gives no reason."""
        if self.report and not on_channel:
            return structs.replace(self.report, reason="")
        return self.report

    def answered(self, terms: Terms, told: UpdateReport | None) -> None:
        self.offer, self.told = None if terms.refusal else terms.update, told
