"""Gives an id to each shape of JSON that a source repeats.

A shape is stored when it comes for the second time, so a source whose every row differs stores
none. Readings whose shape has no id keep it in their own row.
"""

from hashlib import sha256

from .database import Database

MAX_SHAPES = 10_000  # for each source
MAX_CHARACTERS = 8_192  # of a shape
CACHED_CHARACTERS, CACHED_HASHES = 20_000_000, 100_000


class Outdated(Exception):
    """A shape in memory has been removed meanwhile. Roll back, `forget`, and write again."""


class Shapes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._met_once: set[int] = set()
        self.forget()

    def forget(self) -> None:
        self._ids: dict[tuple[int, str], int] = {}
        self._characters = 0

    def id_of(self, source: int, text: str) -> int:
        """The shape's id, or 0 if it has none."""
        id = self._ids.get((source, text))
        return self._intern(source, text) if id is None else id

    def _intern(self, source: int, text: str) -> int:
        if len(text) > MAX_CHARACTERS:
            return 0
        if (key := hash((source, text))) not in self._met_once:
            if len(self._met_once) >= CACHED_HASHES:
                self._met_once.clear()
            self._met_once.add(key)
            return 0
        if self._characters > CACHED_CHARACTERS:
            self.forget()
        self._characters += len(text) + 100
        id = self._ids[source, text] = self._find_or_add(source, text)
        return id

    def note_use(self, ids: set[int], batch: int) -> None:
        """Keeps these shapes for as long as `batch`. Raises `Outdated`."""
        used = sorted(ids - {0})
        update = "UPDATE shape SET last_batch = ? WHERE id IN {}"
        if self._db.among(update, used, batch)[1] < len(used):
            raise Outdated

    def _find_or_add(self, source: int, text: str) -> int:
        db, digest = self._db, sha256(text.encode()).digest()[:16]
        query = "SELECT id, text FROM shape WHERE source = ? AND digest = ?"
        if found := db.row(query, source, digest):
            return found[0] if found[1] == text else 0
        if db.value("SELECT count(*) FROM shape WHERE source = ?", source) >= MAX_SHAPES:
            return 0
        insert = "INSERT INTO shape (source, digest, last_batch, text) VALUES (?, ?, 0, ?)"
        return int(db.value(f"{insert} RETURNING id", source, digest, text))
