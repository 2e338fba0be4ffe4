"""What an erasure covers. It reads no database, so ingest and the audit judge alike."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import UNSET, Struct, UnsetType, structs

from pqcity_core.overlay import FAR
from pqcity_core.protocol.records import Kind

from .acceptance import Acceptance
from .delivery import Delivery
from .erased import PartlyErased
from .marking import Mark, SeriesName
from .readings import Rank
from .retention import DAY

BatchRank = tuple[int, int]  # epoch and sequence


class Scope(Struct, frozen=True, dict=True):
    """Which of a node's readings go, by their own times. `until` is left out.

    The root signs this as it is encoded, and a field that is UNSET is not encoded. So a field that
    is added must default to UNSET, or the signatures on stored erasures would fail.
    """

    node: str
    source: str | None
    series: str | None
    since: float | None
    until: float
    # If no end was asked for, or one in the future, `until` is the moment of erasure. Readings with
    # a later time then go too if their batch ranks no higher than this, as all stored ones did.
    stored_through: BatchRank | None
    # Versions that go whatever their time, since another version of their reading does.
    other_versions: tuple[Rank, ...] = ()
    other_days: tuple[int, ...] = ()  # since 1970, of all that went from outside those times
    erased_from: tuple[SeriesName, ...] | UnsetType = UNSET  # no other series is covered
    asked_until: float | UnsetType = UNSET  # the end in the future, which limits `stored_through`
    # For what a revoked card stored: only batches above this rank go, and no other version.
    stored_after: BatchRank | UnsetType = UNSET

    @property
    def end(self) -> float:
        """No hour from here on loses its roll-up, unless it loses a stored reading."""
        if not self.stored_through or self.stored_after:
            return self.until
        return FAR if self.asked_until is UNSET else self.asked_until

    @property
    def is_whole(self) -> bool:
        """Whether it takes its series whole, with their names."""
        return self.since is None and self.end == FAR

    def names(self, source: str, series: str) -> bool:
        if self.erased_from is UNSET:
            return self.source in (None, source) and self.series in (None, series)
        return (source, series) in self._erased_from or (source, None) in self._erased_from

    def holds(self, time: float | None, rank: BatchRank) -> bool:
        if self.since is not None and (time is None or time < self.since):
            return False
        if time is not None and time < self.until:
            return True
        if self.asked_until is not UNSET and (time is None or time >= self.asked_until):
            return False
        is_above = not self.stored_after or rank > self.stored_after
        return self.stored_through is not None and rank <= self.stored_through and is_above

    def takes(self, time: float | None, rank: Rank) -> bool:
        """Whether a version of a reading goes, if its source and series are named."""
        return self.holds(time, rank[:2]) or rank in self._other_versions

    def meets(self, source: str | None, series: str | None, since: float, until: float) -> bool:
        """Whether it may have taken readings from this range."""
        named = [(self.source, self.series)] if self.erased_from is UNSET else self.erased_from
        if not any(_may_be(source, each[0]) and _may_be(series, each[1]) for each in named):
            return False
        if any(since < (day + 1) * DAY and day * DAY < until for day in self.other_days):
            return True
        return (self.since is None or self.since < until) and since < self.until

    def takes_all_of(self, mark: Mark) -> bool:
        """Whether it takes one of the mark's series whole, or all that is marked of one."""
        since = -FAR if self.since is None else self.since
        if not (self.is_whole or (since <= mark.since and mark.until <= self.end)):
            return False
        named = mark.series or [(None, None)]
        own = [(self.source, self.series)] if self.erased_from is UNSET else self.erased_from
        return any(_may_be(a[0], b[0]) and _may_be(a[1], b[1]) for a in named for b in own)

    def up_to(self, moment: float, stored_through: BatchRank) -> "Scope":
        """The same, except that it spares what is both dated and captured after `moment`."""
        if self.until <= moment:
            return self
        asked = UNSET if self.until == FAR else self.until
        return structs.replace(self, until=moment, stored_through=stored_through, asked_until=asked)

    @cached_property
    def _other_versions(self) -> frozenset[Rank]:
        return frozenset(self.other_versions)

    @cached_property
    def _erased_from(self) -> frozenset[SeriesName]:
        return frozenset(self.erased_from or ())


def withhold(delivery: Delivery, scopes: Sequence[Scope], acceptance: Acceptance) -> Delivery:
    """Erases before storing, so that what a node sends again does not come back."""
    batch, gone = delivery.batch, set[int]()
    rank = batch.epoch, batch.sequence
    for at, (record, split) in enumerate(zip(batch.records, delivery.readings, strict=True)):
        for scope in scopes:
            if scope.names(batch.source, record.series) and (
                (record.kind == Kind.READING and scope.takes(split and split[1], (*rank, at)))
                or (record.kind == Kind.SERIES and scope.holds(None, rank))
            ):
                gone.add(at)
    if not gone:
        return delivery
    return structs.replace(
        delivery,
        batch=PartlyErased(*structs.astuple(batch)).without(gone, delivery.node, acceptance),
        readings=[None if at in gone else split for at, split in enumerate(delivery.readings)],
        barred=sum(batch.records[at].kind == Kind.READING for at in gone),
    )


def _may_be(one: str | None, other: str | None) -> bool:
    return one is None or other is None or one == other
