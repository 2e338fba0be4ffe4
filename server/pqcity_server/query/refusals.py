"""Frames that the server refused."""

from typing import NamedTuple

from ..store import Database, placeholders
from ..store.rollups import HOUR


class Refusal(NamedTuple):
    node: str  # as the frames claimed
    reason: str
    suspicious: int
    frames: int
    time: float  # of the latest


def recent(db: Database, now: float, hours: int, node: str | None = None) -> list[Refusal]:
    """In that many hours, this one included. The suspicious ones come first."""
    starts = [(int(now // HOUR) - ago) * HOUR for ago in range(hours)]
    named = [node] if node else []
    rows = db.rows(
        "SELECT node, reason, suspicious, CAST(sum(count) AS BIGINT), max(time) FROM refusal"
        f" WHERE hour IN {placeholders(starts)} {'AND node = ?' * len(named)}"
        " GROUP BY 1, 2, 3 ORDER BY 3 DESC, 4 DESC, 1, 2",
        *starts,
        *named,
    )
    return [Refusal(*row) for row in rows]
