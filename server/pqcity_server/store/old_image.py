"""What the later life of a card has reported, for a node that was started from an old image."""

import math
from collections import defaultdict
from heapq import nlargest
from operator import itemgetter

from . import erasure
from .database import Database
from .nodes import NodeRow
from .scope import BatchRank
from .sums import Sample

MOST_SOURCES = 100  # the newest, so that the terms stay small however many a node has had
_SOURCES = "SELECT name FROM source WHERE node = ? ORDER BY id DESC"
_WINDOWS_AND_INCREASES = """SELECT o.name, s.id, s.statistic
    FROM series_info s JOIN source o ON o.id = s.source
    WHERE o.node = ? AND (s.statistic IS NOT NULL OR s.series LIKE ?)"""
_NEWEST_BEFORE = """SELECT time, value, json FROM reading_text WHERE state = 1 AND series_id = ?
    AND time = (SELECT max(time) FROM reading WHERE state = 1 AND series_id = ? AND time < ?)"""


def overtaken_until(
    db: Database, node: NodeRow, sent_through: BatchRank, erased_epoch: int, now: float
) -> dict[str, float] | None:
    """None unless the store has a batch past `sent_through`. Otherwise it has the last moment that
    each source's windows and increases cover. For a backlog that is long before they came.

    Where readings may be gone, by retention or an erasure, it is when the newest batch came."""
    if (newest := erasure.newest_rank(db, node.name)) <= sent_through:
        return None
    query = "SELECT time FROM batch WHERE node = ? AND epoch = ? AND sequence = ?"
    came = min(float(db.value(query, node.id, *newest) or now), now)
    expired = db.rows("SELECT expired_epoch, expired_sequence FROM node WHERE id = ?", node.id)[0]
    if tuple(expired) > sent_through or erased_epoch >= sent_through[0]:
        by_source = {source: came for (source,) in db.rows(_SOURCES, node.id)}
    else:
        by_source = defaultdict(float)
        for source, series, statistic in db.rows(_WINDOWS_AND_INCREASES, node.id, "%/increase"):
            covered = min(came, _covered_until(db, series, statistic))
            by_source[source] = max(by_source[source], covered)
    return dict(nlargest(MOST_SOURCES, by_source.items(), key=itemgetter(1)))


def _covered_until(db: Database, series: int, statistic: str | None) -> float:
    """What is sent ahead of its window covers nothing: text, and a value that passes a limit. A
    series keeps its statistic when its `window` is taken away, and so may end in plain numbers."""
    before = math.inf
    while rows := db.rows(_NEWEST_BEFORE, series, series, before):
        before = float(rows[0][0])
        if not statistic:
            return before
        samples = (Sample.of_window(before, value, text, statistic) for _, value, text in rows)
        covering = (one for one in samples if one.seconds or (one.weight and one.raw is not None))
        if lengths := [one.seconds or 0 for one in covering]:
            return max(before, math.nextafter(before + max(lengths), -math.inf))
    return 0.0
