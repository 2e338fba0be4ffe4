"""KEM keys: made when a node first asks for the algorithm, retired by rotation, then erased.

The database says which key is current, so workers agree and a rotation happens once. Each secret
is a file of its own, so erasing it is all that it takes to close recorded traffic for good.
"""

import logging
import time
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.keys import Decapsulator, PublicKey, SecretKey

from ..config import ServerConfig
from ..db import Database

log = logging.getLogger(__name__)
DAY = 86400
QUICK_SECONDS = 0.05  # a key that takes longer to make must not hold up ingest
ORPHAN_SECONDS = 3600  # a younger file may belong to a worker that is about to register it


class KemKey(NamedTuple):
    public: PublicKey
    decapsulator: Decapsulator


def key_path(folder: Path, id: bytes) -> Path:
    return folder / "keys" / "kem" / f"{id.hex()}.key"


def retire(db: Database, made_before: float) -> int:
    retiring = "UPDATE server_key SET retired = ? WHERE kind = 'kem' AND retired IS NULL"
    return db.change(retiring + " AND created <= ?", time.time(), made_before)


def erase(folder: Path, db: Database, retired_before: float) -> None:
    """Also erases files that a crash left with no row."""
    live = "FROM server_key WHERE kind = 'kem' AND erased IS NULL"
    for (id,) in db.rows(f"SELECT id {live} AND retired <= ?", retired_before):
        files.erase(key_path(folder, id))
        db.change("UPDATE server_key SET erased = ? WHERE id = ?", time.time(), id)
    known = {key_path(folder, id) for (id,) in db.rows(f"SELECT id {live}")}
    for path in set((folder / "keys" / "kem").glob("*")) - known:
        if path.stat().st_mtime < time.time() - ORPHAN_SECONDS:
            files.erase(path)


class KemKeys:
    """For the ingest thread alone."""

    def __init__(self, folder: Path, db: Database, config: ServerConfig) -> None:
        self.config = config
        self.retired: set[bytes] = set()
        self._folder, self._db = folder, db
        self._loaded: dict[bytes, KemKey] = {}
        self.making: dict[str, Future[SecretKey]] = {}

    def get(self, id: bytes) -> KemKey:
        if id not in self._loaded:
            live = "SELECT 1 FROM server_key WHERE id = ? AND kind = 'kem' AND erased IS NULL"
            if not (self._db.row(live, id) and key_path(self._folder, id).exists()):
                raise Refused(Reason.UNKNOWN_KEM_KEY)
            try:
                key = files.load(key_path(self._folder, id), SecretKey)
                decapsulator = Decapsulator(key, self.config.backends.get(key.public.algorithm))
            except (PqcityError, crypto.CryptoError):  # damaged, or made on another back end
                raise Refused(Reason.UNKNOWN_KEM_KEY) from None
            self._loaded[id] = KemKey(key.public, decapsulator)
        return self._loaded[id]

    def current(self, algorithm: str) -> PublicKey:
        """Refuses as busy while a slow key is being made."""
        query = "SELECT id FROM server_key WHERE kind = 'kem' AND algorithm = ? AND retired IS NULL"
        if id := self._db.value(query, algorithm):
            try:
                return self.get(id).public
            except Refused:
                log.warning(
                    "the %s key cannot be loaded, so a new one replaces it; servers on several "
                    "hosts must share keys/",
                    algorithm,
                )
                self._db.change("UPDATE server_key SET retired = ? WHERE id = ?", time.time(), id)
        key = self._make(algorithm)
        files.save(key_path(self._folder, key.public.id), key)
        row = (key.public.id, "kem", algorithm, time.time(), None, None)
        if not self._db.insert("server_key", [row], "ON CONFLICT DO NOTHING")[1]:
            files.erase(key_path(self._folder, key.public.id))  # another worker came first
        return self.get(self._db.value(query, algorithm)).public

    def age(self, now: float) -> bool:
        """Rotates and erases what is due. True if a key that was in memory has been erased."""
        query = "SELECT id, created, retired FROM server_key WHERE kind = 'kem' AND erased IS NULL"
        rows = self._db.rows(query)
        self.retired = {id for id, _, retired in rows if retired is not None}
        held = len(self._loaded)
        self._loaded = {id: self._loaded[id] for id, *_ in rows if id in self._loaded}
        old, expired = now - self.config.rotate_days * DAY, now - self.config.grace_days * DAY
        if any(retired is None and created <= old for _, created, retired in rows):
            retire(self._db, old)
        if any(retired is not None and retired <= expired for *_, retired in rows):
            erase(self._folder, self._db, expired)
        return len(self._loaded) < held

    def _make(self, algorithm: str) -> SecretKey:
        if algorithm not in self.making:
            scheme = crypto.kem(algorithm, self.config.backends.get(algorithm))
            made: Future[SecretKey] = self.making.setdefault(algorithm, Future())
            Thread(target=_generate, args=(scheme, made), daemon=True).start()
            wait([made], QUICK_SECONDS)
        if not self.making[algorithm].done():
            raise Refused(Reason.BUSY)
        return self.making.pop(algorithm).result()  # so that a failure is tried afresh


def _generate(scheme: crypto.Kem, made: Future[SecretKey]) -> None:
    try:
        made.set_result(SecretKey.generate(scheme))
    except Exception as error:
        made.set_exception(error)
