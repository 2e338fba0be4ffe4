"""Each series' `high` and `low`, in the values that its node reads."""

from collections import defaultdict

from pqcity_core.protocol.thresholds import Threshold

from ..store import Database
from . import overlays, series

_LIMITED = (
    "SELECT s.id FROM series_info s JOIN source o ON o.id = s.source"
    " WHERE (s.high IS NOT NULL OR s.low IS NOT NULL) AND s.retired = 0"
)


def by_node(db: Database, now: float, node: int | None = None) -> dict[str, list[Threshold]]:
    """For all nodes, or for the one with this id."""
    rows = db.rows(_LIMITED) if node is None else db.rows(f"{_LIMITED} AND o.node = ?", node)
    limited = series.load(db, [id for (id,) in rows])
    raw, found = overlays.raw_limits(db, limited, now), defaultdict[str, list[Threshold]](list)
    for each in limited:
        found[each.node].append(Threshold(each.source, each.series, *raw[each.id]))
    return found
