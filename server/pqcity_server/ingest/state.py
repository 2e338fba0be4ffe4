"""What every handler needs to know, kept in step with the folder and the database."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.enrolment import Account
from pqcity_core.protocol.frames import Reason, Refused, encode

from .. import config
from ..db import Database
from ..keys.kem import KemKeys
from ..keys.roots import Roots, lineage_path
from .refusals import Refusals

log = logging.getLogger(__name__)


class State:
    def __init__(self, folder: Path, db: Database, broker: Account | None = None) -> None:
        """`broker` is where nodes reach it, with no account filled in."""
        self.folder, self.db, self.broker = folder, db, broker
        self._edited = self._mtimes()
        self.config, self.roots = config.load(folder), Roots(folder)
        self.kem_keys = KemKeys(folder, db, self.config)
        self.refusals = Refusals(db)
        self.store_id = bytes.fromhex(db.setting("store") or "")

    @cached_property
    def accepts(self) -> dict[str, str]:
        """The kind of each algorithm that is both allowed and installed."""
        return {
            row.name: row.kind
            for row in crypto.ALGORITHMS
            if (row.kind == "cipher" or self.config.allows(row)) and row.available
        }

    @cached_property
    def terms(self) -> bytes:
        """Changes with anything that nodes should hear of."""
        settings = self.config
        terms = (
            self.store_id,
            self.roots.current,
            settings.allow,
            settings.kem,
            settings.signature,
        )
        return hashlib.sha256(encode(terms)).digest()[:8]

    def require(self, name: str, kind: str) -> None:
        if self.accepts.get(name) != kind:
            raise Refused(Reason.NOT_ALLOWED)

    def refresh(self) -> None:
        if self._edited != (edited := self._mtimes()):
            self._edited = edited
            self.__dict__.pop("accepts", None)
            self.__dict__.pop("terms", None)
            try:
                self.roots = Roots(self.folder)
                self.config = self.kem_keys.config = config.load(self.folder)
            except (PqcityError, OSError) as error:
                log.error("%s The settings in use stay as they were.", error)

    def _mtimes(self) -> list[int]:
        paths = self.folder / config.FILE, lineage_path(self.folder)
        return [path.stat().st_mtime_ns for path in paths if path.exists()]
