"""Which series a target gets."""

import time
from collections.abc import Collection

from ...config.selection import Selection
from ...query import series
from ...store import Database

KEPT_SECONDS = 2  # a large city takes a while to search, and a change of district waits this long


class Choice:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._due = selection, 0.0
        self._known: set[int] = set()
        self._chosen: set[int] = set()

    def among(self, db: Database, ids: Collection[int]) -> Collection[int]:
        """Holds those of these series that are chosen, and none of them that is not."""
        if not (ids and self._selection.limits_series()):
            return ids
        if time.monotonic() >= self._due or not self._known.issuperset(ids):
            known, nameless = series.all_ids(db), series.nameless_ids(db)
            chosen = series.chosen_ids(db, self._selection, strict=False) or set()
            reassigned = series.reassigned(db, self._selection)
            self._known = known - (reassigned & nameless)  # its name may come at any moment
            self._chosen = series.whole_lines(db, chosen - reassigned)
            self._due = time.monotonic() + KEPT_SECONDS
        return self._chosen
