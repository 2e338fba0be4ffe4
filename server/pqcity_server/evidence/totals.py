"""What no single batch shows: rows that belong to none, and batches that are gone whole."""

import time
from collections.abc import Iterator

from ..db import Database
from ..recovery.tables import chunks, snapshot
from ..store.records import IDS_A_FRAME
from ..store.rollups import HOUR
from .findings import Finding

_STRAYS = f"""SELECT min(id), max(id), count(*) FROM {{}} r
    WHERE id < 0 OR NOT EXISTS (SELECT 1 FROM frame f WHERE f.id = r.id / {IDS_A_FRAME})
    GROUP BY id / {IDS_A_FRAME}"""
_DOUBLES = """SELECT min(id), max(id), key FROM reading WHERE standing = 1
    GROUP BY source, key, stream HAVING count(*) > 1"""
_SHORTFALLS = """SELECT n.name, sum(t.frames), sum(t.readings) FROM (
        SELECT node, frames, readings FROM traffic WHERE hour = ?
        UNION ALL SELECT node, -1, -readings FROM frame WHERE time >= ? AND time < ?
    ) t LEFT JOIN node n ON n.id = t.node GROUP BY t.node, n.name HAVING sum(t.frames) > 0"""


def findings(db: Database, retention_days: float | None) -> Iterator[Finding]:
    with snapshot(db):
        for table in ("reading", "record"):
            for rows in chunks(db, _STRAYS.format(table)):
                for first, last, count in rows:
                    yield Finding("added", None, first, last, f"{count} in no batch")
        for rows in chunks(db, _DOUBLES):
            for first, last, key in rows:
                yield Finding("edited", None, first, last, f"two versions of {key!r} stand")
    yield from _shortfalls(db, retention_days)


def _shortfalls(db: Database, retention_days: float | None) -> Iterator[Finding]:
    """Against the hourly counts. Nobody signs those, so a careful hand can mend them too."""
    hour = -HOUR
    while (hour := db.value("SELECT min(hour) FROM traffic WHERE hour > ?", hour)) is not None:
        if not isinstance(hour, int):
            yield Finding("edited", None, None, None, "the hourly counts are ill-formed")
            return
        with snapshot(db):
            whole = hour > _pruned_until(db, retention_days)
            rows = db.rows(_SHORTFALLS, hour, hour, hour + HOUR) if whole else []
        for node, frames, readings in rows:
            when = time.strftime("%Y-%m-%d %H:00Z", time.gmtime(hour))
            detail = f"{frames} whole batches with {readings} readings, received in the hour {when}"
            yield Finding("removed", node, None, None, detail)


def _pruned_until(db: Database, retention_days: float | None) -> float:
    """Retention takes the oldest batches, under this setting or an earlier one."""
    if db.setting("pruned_before") is None:
        return float("-inf")
    oldest = db.value("SELECT time FROM frame ORDER BY id LIMIT 1")
    if not isinstance(oldest, float):
        return float("inf")
    return max(oldest, time.time() - retention_days * 86400) if retention_days else oldest
