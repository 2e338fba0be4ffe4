"""Counts refusals in memory and writes them in bulk, so a flood costs the disk almost nothing."""

from collections import Counter

from pqcity_core.protocol.frames import Reason

from .database import Database

UNKNOWN = "(unknown)"  # stands for every sender that is not a registered node
MAX_PENDING = 50_000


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
        rows = [
            (int(now // 3600 * 3600), node, reason.value, int(reason.suspicious), now, count)
            for (node, reason), count in sorted(merged.items())
        ]
        with self._db.transaction():
            self._db.insert(
                "refusal",
                rows,
                "ON CONFLICT (hour, node, reason) DO UPDATE"
                " SET time = excluded.time, count = refusal.count + excluded.count",
            )
        self._pending.clear()
