"""The nodes that are to be told, over the broker, that a sync has news for them."""

from collections.abc import Iterable
from itertools import islice

from ..store import Database, nodes

NODES_A_TURN = 25  # of upkeep, so that a large fleet does not sync all at once


class SyncPrompts:
    """A node waits here once, however many changes concern it."""

    def __init__(self, db: Database) -> None:
        self._db, self._waiting = db, dict[int, None]()

    def add(self, ids: Iterable[int]) -> None:
        self._waiting |= dict.fromkeys(ids)

    def channels_to_notify(self) -> list[bytes]:
        """The ids of the channels of the next few nodes."""
        some = list(islice(self._waiting, NODES_A_TURN))
        for id in some:
            del self._waiting[id]
        return nodes.channels_of(self._db, some)
