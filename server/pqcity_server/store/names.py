"""The row ids of sources, series and profiles, and the names that `server.toml` gives to series."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from ..config.series import SeriesRule
from .database import Database

CACHED = 100_000
_PROFILE = (
    *("device", "server_device", "transport", "mode", "kem", "signature", "cipher"),
    *("node_kem_backend", "node_signature_backend", "node_cipher_backend"),
    *("server_kem_backend", "server_signature_backend", "server_cipher_backend"),
)


class Names:
    """Makes each row on first use, inside the caller's transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._labels: Labels | None = None
        self.source = lru_cache(CACHED)(self._source)
        self.series = lru_cache(CACHED)(self._series)
        self.profile = lru_cache(CACHED // 10)(self._profile)

    def forget(self) -> None:
        for cached in (self.source, self.series, self.profile):
            cached.cache_clear()

    def label(self, rules: Sequence[SeriesRule]) -> None:
        """Applies the rules to every series, now and as each appears."""
        if not self._labels or rules != self._labels.rules:
            with self._db.transaction():
                self._label(labels := Labels(rules), "")
            self._labels = labels

    def _source(self, node: int, name: str) -> int:
        return self._id("source", ("node", "name"), (node, name))

    def _series(self, source: int, series: str) -> int:
        id = self._id("series_info", ("source", "series"), (source, series))
        if self._labels and self._labels.rules:
            self._label(self._labels, f"WHERE s.id = {id}")
        return id

    def _profile(self, values: tuple[str, ...]) -> int:
        return self._id("profile", _PROFILE, values)

    def _id(self, table: str, columns: tuple[str, ...], values: tuple[object, ...]) -> int:
        query = f"SELECT id FROM {table} WHERE {' AND '.join(f'{c} = ?' for c in columns)}"
        while not (id := self._db.value(query, *values)):
            self._db.insert(f"{table} ({', '.join(columns)})", [values], "ON CONFLICT DO NOTHING")
        return int(id)

    def _label(self, labels: "Labels", where: str) -> None:
        for id, node, source, series, *held in self._db.rows(
            "SELECT s.id, n.name, o.name, s.series, s.label, s.district FROM series_info s"
            f" JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node {where}"
            " ORDER BY s.id"
        ):
            if tuple(held) != (wanted := labels.of(node, source, series)):
                update = "UPDATE series_info SET label = ?, district = ? WHERE id = ?"
                self._db.change(update, *wanted, id)


class Labels:
    def __init__(self, rules: Sequence[SeriesRule]) -> None:
        self.rules = rules
        self._by_place: dict[tuple[str | None, ...], list[tuple[int, SeriesRule]]] = {}
        for order, rule in enumerate(rules):
            series = None if rule.series is None else str(rule.series)
            self._by_place.setdefault((rule.node, rule.source, series), []).append((order, rule))

    def of(self, node: str, source: str, series: str) -> tuple[str | None, str | None]:
        """The name and the district. Later rules win."""
        name = district = None
        places = product((None, node), (None, source), (None, series))
        for _, rule in sorted(hit for place in places for hit in self._by_place.get(place, ())):
            name, district = rule.name or name, rule.district or district
        return name, district


def delivered(db: Database, node: str) -> dict[str, float]:
    """The time of the newest reading of each of a node's sources."""
    query = "SELECT source, max(last_time) FROM series WHERE node = ? AND last_time IS NOT NULL"
    return {
        row[0]: row[1] for row in db.rows(f"{query} GROUP BY 1 ORDER BY 2 DESC LIMIT 1000", node)
    }
