"""What stands between a source of readings and the outbox."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from pqcity_core.errors import PqcityError

from ..readings.items import Item


class OutboxFull(PqcityError):
    """Nothing of the call was kept and the cursor did not move. Try again later."""


class Earlier(NamedTuple):
    """What a source last captured under an item's key."""

    same: bool  # it had the item's body
    time: float | None


class Sink(Protocol):
    """The outbox as sources see it. Every method may be called from any thread."""

    def capture(self, source: str, items: Iterable[Item], cursor: bytes | None = None) -> int:
        """Puts the items and the cursor on disk together, and counts the items that were new.

        Writes nothing if no item is new and the cursor is None or unchanged. A record past the
        protocol's limits is quarantined and counted, and holds up no other. An iterator is
        taken a part at a time, to save memory, and is still kept whole or not at all.
        """

    def allow_series(self, source: str, most: int) -> None:
        """Raises the cap on the source's series. Readings of further ones are counted as lost."""

    def cursor(self, source: str) -> bytes | None: ...

    def earlier(self, source: str, items: Sequence[Item]) -> list[Earlier | None]:
        """One for each item; None where its key is new or forgotten."""

    def delivered(self) -> Mapping[str, float]:
        """By source, the time of the newest reading that the server held from earlier cards of
        this name when this one enrolled. Empty for a new name, and with a version 1 server."""

    def forget(self, source: str, before: float) -> None:
        """Drops the keys of items timed before `before`, which the source will not read again."""

    def backlog(self) -> int:
        """Readings not yet receipted."""

    def report(self, source: str, error: str | None) -> None:
        """Sets or clears the source's error for the heartbeat. Writes only on a change."""

    def count_lost(self, readings: int, cause: str = "") -> None:
        """For readings that could not be captured and cannot be fetched again.

        A negative number takes back readings that were counted and have come after all.
        """
