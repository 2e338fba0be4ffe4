"""Compares a rewritten file with what its source has captured."""

import sqlite3
from collections.abc import Iterable, Iterator

from ...outbox.sink import Earlier, Sink
from ...readings.items import Item
from ..base.handover import chunks
from .bookmark import Bookmark


class Comparison:
    """A file may hold several versions of a row. Those before the version that was captured last
    are history, and sending them again would undo and repeat each correction. Where an earlier
    card may have delivered the row, every version but the last counts as history."""

    def __init__(self, sink: Sink, mark: Bookmark, items: Iterable[Item]) -> None:
        self.known = self.same = 0  # rows whose key was captured; those with the same content too
        self._db = sqlite3.connect("")  # spills to a temporary file
        self._db.execute("CREATE TABLE row (position INTEGER PRIMARY KEY, series, key, same)")
        self._db.execute("CREATE INDEX ids ON row (series, key)")
        self.earliest: float | None = None
        position, delivered = 0, sink.delivered().get(mark.name)
        for chunk in chunks(items):
            rows = []
            earlier = sink.earlier(mark.name, chunk)
            for at, (item, was) in enumerate(zip(chunk, earlier, strict=True), position + 1):
                if was:
                    self.known, self.same = self.known + 1, self.same + was.same
                if was or (delivered is not None and (item.time or 0) <= delivered):
                    key = item.key if _is_version(item, was, mark) else f"{item.key} {item.time}"
                    rows.append((at, item.record.series, key, not was or was.same))
            self._db.executemany("INSERT INTO row VALUES (?, ?, ?, ?)", rows)
            times = [time for time in (self.earliest, *(i.time for i in chunk)) if time is not None]
            self.earliest, position = min(times, default=None), position + len(chunk)

    def close(self) -> None:
        self._db.close()

    def is_edit(self, item: Item, former_time: float) -> bool:
        """For a known id with another time: whether the item has taken the place of its row."""
        if not self.same or self.earliest is None:
            return False
        query = "SELECT 1 FROM row WHERE series = ? AND key = ?"
        is_kept, was_known = (
            self._db.execute(query, (item.record.series, key)).fetchone()
            for key in (item.key, f"{item.key} {item.time}")
        )
        return bool(was_known and not is_kept) and former_time >= self.earliest

    def without_history(self, items: Iterable[Item]) -> Iterator[Item]:
        """`items` are those that were compared."""
        history = self._db.execute(
            "SELECT position FROM ("
            " SELECT position, max(position * same) OVER (PARTITION BY series, key) AS captured"
            " FROM row) WHERE position < captured ORDER BY position"
        )
        skipped = history.fetchone()
        for position, item in enumerate(items, 1):
            if skipped == (position,):
                skipped = history.fetchone()
            else:
                yield item


def _is_version(item: Item, was: Earlier | None, mark: Bookmark) -> bool:
    """Whether it is surely the row that was captured under its id, which may have started over."""
    if not was or item.time is None or was.time is None:
        return bool(was)
    return item.time == was.time or (item.time < was.time and not mark.restarted)
