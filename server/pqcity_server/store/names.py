"""The row ids of sources, series and profiles, and the names that `server.toml` gives to series."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from ..config import SeriesRule
from ..db import Database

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
        self._rules: Sequence[SeriesRule] | None = None
        self.source = lru_cache(CACHED)(self._source)
        self.stream = lru_cache(CACHED)(self._stream)
        self.profile = lru_cache(CACHED // 10)(self._profile)

    def forget(self) -> None:
        """After a rollback, the rows may be gone."""
        for cached in (self.source, self.stream, self.profile):
            cached.cache_clear()

    def label(self, rules: Sequence[SeriesRule]) -> None:
        """Applies the rules to every series, now and as each appears. Later rules win."""
        if rules != self._rules:
            with self._db.transaction():
                self._label(rules, "")
            self._rules = rules

    def _source(self, node: int, name: str) -> int:
        return self._id("source", ("node", "name"), (node, name))

    def _stream(self, source: int, series: str) -> int:
        id = self._id("stream", ("source", "series"), (source, series))
        if self._rules:
            self._label(self._rules, f"WHERE s.id = {id}")
        return id

    def _profile(self, values: tuple[str, ...]) -> int:
        return self._id("profile", _PROFILE, values)

    def _id(self, table: str, columns: tuple[str, ...], values: tuple[object, ...]) -> int:
        query = f"SELECT id FROM {table} WHERE {' AND '.join(f'{c} = ?' for c in columns)}"
        while not (id := self._db.value(query, *values)):
            self._db.insert(f"{table} ({', '.join(columns)})", [values], "ON CONFLICT DO NOTHING")
        return int(id)

    def _label(self, rules: Sequence[SeriesRule], where: str) -> None:
        by_place: dict[tuple[str | None, ...], list[tuple[int, SeriesRule]]] = defaultdict(list)
        for order, rule in enumerate(rules):
            series = None if rule.series is None else str(rule.series)
            by_place[rule.node, rule.source, series].append((order, rule))
        for id, node, source, series, *held in self._db.rows(
            "SELECT s.id, n.name, o.name, s.series, s.label, s.district FROM stream s"
            f" JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node {where}"
            " ORDER BY s.id"
        ):
            name = district = None
            places = product((None, node), (None, source), (None, series))
            for _, rule in sorted(hit for place in places for hit in by_place.get(place, ())):
                name, district = rule.name or name, rule.district or district
            if held != [name, district]:
                update = "UPDATE stream SET label = ?, district = ? WHERE id = ?"
                self._db.change(update, name, district, id)
