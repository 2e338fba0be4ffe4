"""What no frame says, and so upkeep writes down: when each node came back, and the store's size."""

from . import nodes
from .database import Database
from .rollups import HOUR

LOOK_SECONDS = 10
SIZE_HOURS = 7 * 24
_CHANGED = """SELECT n.name FROM node n JOIN node_silence s ON s.id = n.id
    WHERE (s.has_run = 1 AND s.overdue = 0) = (n.active_since IS NULL)"""
_TOGGLE = """UPDATE node SET active_since = CASE WHEN active_since IS NULL THEN last_seen END
    WHERE name IN {}"""


class History:
    def __init__(self, db: Database) -> None:
        self._db, self._looked, self._hour = db, 0.0, 0

    def write(self, now: float) -> None:
        db = self._db
        if abs(now - self._looked) < LOOK_SECONDS:
            return
        if changed := {name for (name,) in db.rows(_CHANGED)}:
            with db.transaction():
                nodes.lock(db, changed)  # and look again, since another worker may have come first
                db.among(_TOGGLE, [name for (name,) in db.rows(_CHANGED) if name in changed])
        if self._hour != (hour := int(now // HOUR) * HOUR):
            db.insert("store_size", [(hour, now, db.size())], "ON CONFLICT DO NOTHING")
            forget = "DELETE FROM store_size WHERE hour NOT BETWEEN ? AND ?"
            db.change(forget, hour - SIZE_HOURS * HOUR, hour)
        self._looked, self._hour = now, hour
