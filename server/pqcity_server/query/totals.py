"""The roll-ups summed over all time, for counters."""

from collections import Counter
from threading import Lock

from ..store import Database, Row
from ..store.rollups import HOUR

HOURS_AT_ONCE = 12


class Totals:
    """Sums a roll-up over all time. An hour that is over is read once, and remembered."""

    def __init__(self, table: str, keys: list[str], sums: list[str]) -> None:
        columns = ", ".join([*keys, *(f"CAST(sum({name}) AS BIGINT)" for name in sums)])
        self._query = (
            f"SELECT {columns} FROM {table} WHERE hour >= ? AND hour < ? GROUP BY {', '.join(keys)}"
        )
        self._table, self._width, self._sums = table, len(keys), sums
        self._past, self._until, self._lock = Counter[Row](), 0, Lock()

    def read(self, db: Database, now: float) -> Counter[Row]:
        """By the keys, and then the name of the sum."""
        over = int(now) - 2 * HOUR
        first = f"SELECT min(hour) FROM {self._table} WHERE hour >= ? AND hour < ?"
        with self._lock:
            while (hour := db.value(first, self._until, over)) is not None:
                end = min(hour + HOURS_AT_ONCE * HOUR, over)
                self._past.update(self._between(db, hour, end))
                self._until = end
            totals = self._between(db, self._until, 2**62)
            totals.update(self._past)
        return totals

    def _between(self, db: Database, start: int, end: int) -> Counter[Row]:
        rows, width = db.rows(self._query, start, end), self._width
        sums = list(enumerate(self._sums, width))
        return Counter({(*row[:width], name): row[at] for row in rows for at, name in sums})


def pairs(db: Database) -> dict[int, Row]:
    """The KEM and the signature of each profile."""
    return {row[0]: row[1:] for row in db.rows("SELECT id, kem, signature FROM profile")}
