"""The row ids of sources, series and profiles, and what `server.toml` says of nodes and series."""

import time
from functools import lru_cache

from ..config import ServerConfig
from ..config.labels import Labels, SeriesLabels, digest_of
from ..config.selection import Candidate, before_resets
from . import lines, nodes, overlays, rollups
from .database import Database

CACHED = 100_000
SERIES_A_SECOND = 2000  # at which lines are worked out again, so a large city's ingest goes on
_PROFILE = (
    "device",
    "server_device",
    "transport",
    "mode",
    "kem",
    "signature",
    "cipher",
    "node_kem_backend",
    "node_signature_backend",
    "node_cipher_backend",
    "server_kem_backend",
    "server_signature_backend",
    "server_cipher_backend",
)
_SET = (  # in the order of `SeriesLabels`
    "label",
    "district",
    "set_unit",
    "set_property",
    "set_latitude",
    "set_longitude",
    "set_no_data",
    "high",
    "low",
    "public",
    "retired",
)


class Names:
    """Makes each row on first use, inside the caller's transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._labels: Labels | None = None
        self._digested: ServerConfig | None = None
        self._digest = ""
        self._labelled_nodes, self._lines_are_stale, self._join_due = 0, False, 0.0
        self._unlabelled: set[int] = set()  # sources with a series that is new, or newly named
        self._described: set[int] = set()  # sources with a series whose unit may have changed
        self._labels_are_stale = self._overlays_are_stale = False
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
            labels = self._labels = Labels(settings, self._fleet())
            self.label_again()
        if self._labelled_nodes != (count := db.value("SELECT count(*) FROM node")):
            self._label_nodes(labels, now)
            self._labelled_nodes = count
            if len(labels.nodes) != count:
                self._labels_are_stale |= labels.set_fleet(self._fleet())
        if self._labels_are_stale:
            if changes := self._changes(labels, self._held("")):
                with db.transaction(alone=True):
                    self._label_series(changes)
                    # Or else a new `high` would meet values under the old calibration.
                    overlays.apply(db, overlays.changes(db, labels))
            self._labels_are_stale, self._lines_are_stale, self._join_due = False, True, 0.0
            self._overlays_are_stale = True
        if self._lines_are_stale and time.monotonic() >= self._join_due:
            before, series = lines.joined(db), lines.join(db, labels)
            self._overlays_are_stale |= lines.joined(db) != before
            self._lines_are_stale = False
            self._join_due = time.monotonic() + series // SERIES_A_SECOND
        if self._overlays_are_stale:
            overlays.follow(db, labels)
            self._overlays_are_stale = False
        if self._digested is not settings:
            self._digested, self._digest = settings, digest_of(settings)
        if db.setting("labelled") != self._digest:
            db.set("labelled", self._digest)

    def label_again(self) -> None:
        """Has the next `label` compare all the tables with the settings."""
        self._labelled_nodes, self._labels_are_stale = 0, True

    def described(self, source_id: int, source: str) -> None:
        """A section may choose a series by its name. After a reset of ids, its description
        decides which one it continues. Its unit decides whether a `continues` holds."""
        self._lines_are_stale |= bool(self._labels and self._labels.any_continues)
        self._lines_are_stale |= before_resets(source)[1] > 1
        self._described.add(source_id)
        if self._labels and self._labels.any_name_series:
            self._unlabelled.add(source_id)

    def label_new(self) -> None:
        """In the transaction that made or described them, and before it stores their readings."""
        sources, self._unlabelled = self._unlabelled, set()
        if sources and (labels := self._labels) and not labels.are_empty:
            listed = ",".join(map(str, sources))
            held = self._held(f"WHERE o.node IN (SELECT node FROM source WHERE id IN ({listed}))")
            if any(each.node not in labels.nodes for each in held):
                self._labels_are_stale |= labels.set_fleet(self._fleet())
            self._label_series(self._changes(labels, held))
            self._lines_are_stale |= labels.any_continues
        sources, self._described = sources | self._described, set()
        if sources and (labels := self._labels):
            query = "SELECT n.name FROM source o JOIN node n ON n.id = o.node WHERE o.id IN {}"
            names = {name for (name,) in self._db.among(query, list(sources))[0]}
            overlays.apply(self._db, overlays.changes(self._db, labels, names))

    def _fleet(self) -> list[str]:
        return [name for (name,) in self._db.rows("SELECT name FROM node")]

    def _source(self, node: int, name: str) -> int:
        return self._id("source", ("node", "name"), (node, name))

    def _series(self, source: int, series: str) -> int:
        query = "SELECT id FROM series_info WHERE source = ? AND series = ?"
        if known := self._db.value(query, source, series):
            return int(known)
        self._unlabelled.add(source)
        return self._id("series_info", ("source", "series"), (source, series))

    def _profile(self, values: tuple[str, ...]) -> int:
        return self._id("profile", _PROFILE, values)

    def _id(self, table: str, columns: tuple[str, ...], values: tuple[object, ...]) -> int:
        query = f"SELECT id FROM {table} WHERE {' AND '.join(f'{c} = ?' for c in columns)}"
        while not (id := self._db.value(query, *values)):
            self._db.insert(f"{table} ({', '.join(columns)})", [values], "ON CONFLICT DO NOTHING")
        return int(id)

    def _held(self, where: str) -> dict[Candidate, SeriesLabels]:
        rows = self._db.rows(
            f"SELECT s.id, n.name, o.name, s.series, s.name, s.{', s.'.join(_SET)}"
            " FROM series_info s JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node"
            f" {where} ORDER BY s.id"
        )
        return {Candidate(*row[: -len(_SET)]): SeriesLabels(*row[-len(_SET) :]) for row in rows}

    def _changes(
        self, labels: Labels, held: dict[Candidate, SeriesLabels]
    ) -> dict[int, SeriesLabels]:
        given = labels.of(list(held))
        return {each.id: given[each.id] for each, own in held.items() if given[each.id] != own}

    def _label_series(self, changes: dict[int, SeriesLabels]) -> None:
        update = f"""UPDATE series_info SET {" = ?, ".join(_SET)} = ? WHERE id = ?
            RETURNING no_data, coalesce(set_no_data, sent_no_data)"""
        for id, given in changes.items():
            values = [int(each) if isinstance(each, bool) else each for each in given]
            for held, wanted in self._db.rows(update, *values, id):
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


def are_labelled(db: Database, settings: ServerConfig) -> bool:
    """Whether the tables have taken up these settings' labels, calibrations and ranges."""
    return db.setting("labelled") == digest_of(settings)


def delivered(db: Database, node: str) -> dict[str, float]:
    """The time of the newest reading of each of a node's sources."""
    query = "SELECT source, max(last_time) FROM series WHERE node = ? AND last_time IS NOT NULL"
    return {
        row[0]: row[1] for row in db.rows(f"{query} GROUP BY 1 ORDER BY 2 DESC LIMIT 1000", node)
    }
