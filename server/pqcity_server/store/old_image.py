"""What the later life of a card has reported, for a node that was started from an old image."""

import math

from . import erasure
from .database import Database
from .nodes import NodeRow
from .scope import BatchRank
from .sums import Sample

_WINDOWS_AND_INCREASES = """SELECT s.id, s.statistic
    FROM series_info s JOIN source o ON o.id = s.source
    WHERE o.node = ? AND (s.statistic IS NOT NULL OR s.series LIKE ?)"""
_NEWEST_BEFORE = """SELECT time, json FROM reading_text
    WHERE state = 1 AND series_id = ? AND time < ? ORDER BY time DESC LIMIT 1"""


def overtaken_until(
    db: Database, node: NodeRow, sent_through: BatchRank, erased_epoch: int, now: float
) -> float | None:
    """None unless the store has a batch past `sent_through`. Otherwise it is the last moment that
    the node's windows and increases cover, which for a logger's backlog is long before they came.

    Where readings may be gone, by retention or an erasure, it is when the newest batch came."""
    if (newest := erasure.newest_rank(db, node.name)) <= sent_through:
        return None
    query = "SELECT time FROM batch WHERE node = ? AND epoch = ? AND sequence = ?"
    came = min(float(db.value(query, node.id, *newest) or now), now)
    expired = db.rows("SELECT expired_epoch, expired_sequence FROM node WHERE id = ?", node.id)[0]
    if tuple(expired) > sent_through or erased_epoch >= sent_through[0]:
        return came
    series = db.rows(_WINDOWS_AND_INCREASES, node.id, "%/increase")
    return min(came, max((_covered_until(db, *each) for each in series), default=0.0))


def _covered_until(db: Database, series: int, statistic: str | None) -> float:
    """A reading that was sent ahead of its window, for passing a limit, covers nothing."""
    before = math.inf
    while row := db.row(_NEWEST_BEFORE, series, before):
        before, text = row
        if not statistic:
            return float(before)
        if seconds := Sample.of_window(before, None, text, statistic).seconds:
            return math.nextafter(before + seconds, -math.inf)
    return 0.0
