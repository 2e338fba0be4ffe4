"""Compares a rewritten file with what its source has captured."""

import sqlite3
from collections.abc import Iterable, Iterator

from ...capture import Item, Sink
from ..handover import chunks


class Comparison:
    """A file may hold several versions of a row. Those before the version that was captured last
    are history, and sending them again would undo and repeat each correction."""

    def __init__(self, sink: Sink, name: str, items: Iterable[Item]) -> None:
        self.known = self.same = 0  # rows whose key was captured; those with the same content too
        self._db = sqlite3.connect("")  # spills to a temporary file
        self._db.execute("CREATE TABLE row (position INTEGER PRIMARY KEY, series, key, same)")
        self.earliest: float | None = None
        position = 0
        for chunk in chunks(items):
            pairs = enumerate(zip(chunk, sink.earlier(name, chunk), strict=True), position + 1)
            rows = [(n, i.record.series, i.key, was.same) for n, (i, was) in pairs if was]
            self._db.executemany("INSERT INTO row VALUES (?, ?, ?, ?)", rows)
            self.known += len(rows)
            self.same += sum(row[3] for row in rows)
            times = [time for time in (self.earliest, *(i.time for i in chunk)) if time is not None]
            self.earliest, position = min(times, default=None), position + len(chunk)

    def close(self) -> None:
        self._db.close()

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
