"""Finds the series that have ever had a reading with a place of its own."""

from collections.abc import Callable
from threading import Lock

from ..store import Database
from . import feed, restricted
from .conditions import Condition

ROWS = 100_000  # a step
_PLACE = """LIKE '%"FeatureOfInterest"%"feature"%'"""
_MOVING = f"""SELECT DISTINCT series_id FROM reading r WHERE id > ? AND id <= ?
    AND CASE WHEN shape = 0 THEN own_shape
        ELSE (SELECT text FROM shape WHERE shape.id = r.shape) END {_PLACE}"""

WITHOUT_OWN_PLACE = Condition(
    f"(SELECT 1 FROM reading_text whole WHERE whole.id = r.id AND whole.json {_PLACE}) IS NULL"
)


class Moving:
    """No index has them, since it would slow ingest. So this looks at each reading once, and
    remembers. A reading that PostgreSQL commits out of order counts with its series' next."""

    def __init__(self) -> None:
        self._found: set[int] = set()
        self._position, self._lock = 0, Lock()

    def ids(self, db: Database, check: Callable[[], None]) -> set[int]:
        """Those that `db` shows. `check` may raise between steps, and the next call goes on."""
        whole = restricted.whole(db)
        end = feed.newest(whole)
        while self._position < end:
            check()
            with self._lock:
                if (after := self._position) < end:
                    edge = feed.end_of_page(whole, after, end, ROWS)
                    self._found = self._found | {id for (id,) in whole.rows(_MOVING, after, edge)}
                    self._position = edge
        shown = restricted.series_ids(db) if self._found else None
        return self._found if shown is None else self._found & shown
