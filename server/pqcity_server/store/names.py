"""The row ids of sources, series and profiles, and what `server.toml` says of nodes and series."""

import time
from functools import lru_cache

from ..config import ServerConfig
from ..config.labels import Labels, SeriesLabels
from ..config.series import before_resets
from . import lines, nodes, rollups
from .database import Database

CACHED = 100_000
SERIES_A_SECOND = 2000  # at which lines are worked out again, so a large city's ingest goes on
_PROFILE = (
    *("device", "server_device", "transport", "mode", "kem", "signature", "cipher"),
    *("node_kem_backend", "node_signature_backend", "node_cipher_backend"),
    *("server_kem_backend", "server_signature_backend", "server_cipher_backend"),
)
_SET = (  # in the order of `SeriesLabels`
    *("label", "district", "set_unit", "set_property", "set_latitude", "set_longitude"),
    *("set_no_data", "high", "low", "retired"),
)


class Names:
    """Makes each row on first use, inside the caller's transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._labels: Labels | None = None
        self._labelled_nodes, self._lines_are_stale, self._join_due = 0, False, 0.0
        self.source = lru_cache(CACHED)(self._source)
        self.series = lru_cache(CACHED)(self._series)
        self.profile = lru_cache(CACHED // 10)(self._profile)

    def forget(self) -> None:
        for cached in (self.source, self.series, self.profile):
            cached.cache_clear()

    def label(self, settings: ServerConfig, now: float) -> None:
        """Brings the tables up to date with the settings. It is quick if nothing has changed."""
        db, labels = self._db, self._labels
        if not labels or not labels.are_from(settings):
            if changes := self._changes(labels := Labels(settings), ""):
                with db.transaction(alone=True):
                    self._label_series(changes)
            self._join_due = 0.0
            self._labels, self._labelled_nodes, self._lines_are_stale = labels, 0, True
        if self._labelled_nodes != (count := db.value("SELECT count(*) FROM node")):
            self._label_nodes(labels, now)
            self._labelled_nodes = count
        if self._lines_are_stale and time.monotonic() >= self._join_due:
            series = lines.join(db, labels)
            self._lines_are_stale = False
            self._join_due = time.monotonic() + series // SERIES_A_SECOND

    def described(self, source: str) -> None:
        """After a reset of ids, a series' description decides which one it continues."""
        self._lines_are_stale |= before_resets(source)[1] > 1

    def _source(self, node: int, name: str) -> int:
        return self._id("source", ("node", "name"), (node, name))

    def _series(self, source: int, series: str) -> int:
        query = "SELECT id FROM series_info WHERE source = ? AND series = ?"
        if known := self._db.value(query, source, series):
            return int(known)
        id = self._id("series_info", ("source", "series"), (source, series))
        if self._labels and not self._labels.are_empty:
            self._label_series(self._changes(self._labels, f"WHERE s.id = {id}"))
            self._lines_are_stale |= self._labels.any_continues
        return id

    def _profile(self, values: tuple[str, ...]) -> int:
        return self._id("profile", _PROFILE, values)

    def _id(self, table: str, columns: tuple[str, ...], values: tuple[object, ...]) -> int:
        query = f"SELECT id FROM {table} WHERE {' AND '.join(f'{c} = ?' for c in columns)}"
        while not (id := self._db.value(query, *values)):
            self._db.insert(f"{table} ({', '.join(columns)})", [values], "ON CONFLICT DO NOTHING")
        return int(id)

    def _changes(self, labels: Labels, where: str) -> dict[int, SeriesLabels]:
        rows = self._db.rows(
            f"SELECT s.id, n.name, o.name, s.series, s.{', s.'.join(_SET)} FROM series_info s"
            f" JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node {where}"
        )
        return {row[0]: given for row in rows if (given := labels.of(*row[1:4])) != row[4:]}

    def _label_series(self, changes: dict[int, SeriesLabels]) -> None:
        update = f"""UPDATE series_info SET {" = ?, ".join(_SET)} = ? WHERE id = ?
            RETURNING no_data, coalesce(set_no_data, sent_no_data)"""
        for id, given in changes.items():
            for held, wanted in self._db.rows(update, *given[:-1], int(given.retired), id):
                if held != wanted:
                    rollups.set_no_data(self._db, id, wanted)

    def _label_nodes(self, labels: Labels, now: float) -> None:
        db, changes = self._db, {}
        for name, *held in db.rows("SELECT name, label, district, retired FROM node"):
            own = labels.of_node(name)
            wanted = [own.label, own.district, (held[2] or now) if own.retired else None]
            if held != wanted:
                changes[name] = wanted
        if changes:
            with db.transaction():
                nodes.lock(db, changes)
                for name, wanted in changes.items():
                    update = "UPDATE node SET label = ?, district = ?, retired = ? WHERE name = ?"
                    db.change(update, *wanted, name)


def delivered(db: Database, node: str) -> dict[str, float]:
    """The time of the newest reading of each of a node's sources."""
    query = "SELECT source, max(last_time) FROM series WHERE node = ? AND last_time IS NOT NULL"
    return {
        row[0]: row[1] for row in db.rows(f"{query} GROUP BY 1 ORDER BY 2 DESC LIMIT 1000", node)
    }
