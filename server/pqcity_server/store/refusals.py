"""Counts refusals in memory and writes them in bulk, so a flood costs the disk almost nothing."""

from collections import Counter

from pqcity_core.protocol.frames import Reason

from . import reports
from .database import Database

UNKNOWN = "(unknown)"  # stands for every sender that is not a registered node
MAX_PENDING = 50_000
SHOWN_SECONDS = 86_400  # for which barred readings are a trouble


class Refusals:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pending: Counter[tuple[str, Reason]] = Counter()

    def count(self, node: str | None, reason: Reason, times: int = 1) -> None:
        """`node` is as claimed."""
        named = node and (len(self._pending) < MAX_PENDING or (node, reason) in self._pending)
        self._pending[node if node and named else UNKNOWN, reason] += times

    def write(self, now: float) -> None:
        if not self._pending:
            return
        merged = Counter[tuple[str, Reason]]()
        for (node, reason), count in self._pending.items():
            known = self._db.row("SELECT 1 FROM node WHERE name = ?", node)
            merged[node if known else UNKNOWN, reason] += count
        with self._db.transaction():
            _add(self._db, merged, now)
        self._pending.clear()


def count_barred(db: Database, node: str, readings: int, now: float) -> None:
    """Inside the transaction that stores the rest of their batch, so that no crash loses count."""
    _add(db, Counter({(node, Reason.ERASED): readings}), now)
    query = "SELECT sum(count) FROM refusal WHERE hour > ? AND node = ? AND reason = ?"
    total = db.value(query, now - SHOWN_SECONDS, node, Reason.ERASED.value)
    cause = (
        f"{total:,} of the readings that {node} sent in a day were not stored, since an erasure "
        "covers their series and their times. If they are new data, have the node read them as a "
        "source of another `name`."
    )
    reports.report(db, "barred", cause, now, subject=node, lasts=SHOWN_SECONDS)


def _add(db: Database, counts: Counter[tuple[str, Reason]], now: float) -> None:
    rows = [
        (int(now // 3600 * 3600), node, reason.value, int(reason.suspicious), now, count)
        for (node, reason), count in sorted(counts.items())
    ]
    db.insert(
        "refusal",
        rows,
        "ON CONFLICT (hour, node, reason) DO UPDATE"
        " SET time = excluded.time, count = refusal.count + excluded.count",
    )
