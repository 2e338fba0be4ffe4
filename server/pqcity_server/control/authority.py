"""What the server's folder says at this moment: its settings, roots, ledger, clock and KEM keys."""

import hashlib
import logging
import os
from pathlib import Path

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import allows
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.opening import Policy
from pqcity_crypto.backends import BACKENDS, installed

from .. import config
from ..store import Database
from ..store.progress import Progress
from . import mirror
from .clock import Clock, SystemClocks
from .fleet_settings import FleetSettings
from .kem import KemKeys
from .ledger import Ledger, NewStore
from .roots import Roots, lineage_path

log = logging.getLogger(__name__)
SYSTEM_CLOCKS = SystemClocks()


class Authority:
    """Any thread may ask for the `policy`. One thread does all the rest."""

    def __init__(self, folder: Path, system: SystemClocks = SYSTEM_CLOCKS) -> None:
        self.folder, self._edited = folder, _edit_times(folder)
        self.config, self.roots = config.load(folder), Roots(folder)
        self.config_error: str | None = None
        self.fleet_settings = FleetSettings(self.config, self.roots)
        self.ledger, self.clock = Ledger(folder), Clock(folder, system)
        self.progress = Progress(folder)
        self.kem_keys = KemKeys(folder, self.ledger, self.clock, self.config.backends)
        self.accepts, self._mirrored = _accepts(self.config), 0

    def policy(self) -> Policy:
        """Reads the ledger first, so that a revocation holds from the next frame on."""
        ledger = self.ledger
        ledger.refresh()
        known = self.roots.ids, ledger.kem_keys, self.accepts, self.config.backends, ledger.active
        return Policy(*known, self.clock.now())

    def refresh(self) -> None:
        self.ledger.refresh()
        if self._edited != (edited := _edit_times(self.folder)):
            self._edited = edited
            try:
                self.roots = Roots(self.folder)
                self.config, self.config_error = config.load(self.folder), None
                self.accepts = _accepts(self.config)
                self.fleet_settings = FleetSettings(self.config, self.roots)
            except (PqcityError, OSError) as error:
                self.config_error = str(error)
                log.error("%s The settings in use stay as they were.", error)

    def terms(self, node: str, kem: str | None) -> bytes:
        """A digest that changes with anything that this node should hear of."""
        settings, store = self.config, self.ledger.store_of(node).store
        fleet = settings.allow, settings.kem, settings.signature, settings.coap_port
        own = self.kem_keys.current_id(kem), self.fleet_settings.wanted(node).version
        terms = store, self.roots.fingerprints[-1], fleet, own
        return hashlib.sha256(encode(terms)).digest()[:8]

    def passwords(self) -> dict[str, str]:
        """For the broker account of each node that may speak."""
        active = list(self.ledger.active.items())
        return {name: self.roots.password(name, identity) for name, identity in active}

    def mirror(self, db: Database) -> None:
        """Brings the tables up to date with the ledger."""
        if new := self.ledger.events[self._mirrored :]:
            with db.transaction():
                mirror.events(db, self.ledger, new)
                mirror.root(db, self.roots, self.clock.now())
            self._mirrored += len(new)

    def has_gone_back(self, db: Database) -> bool:
        """Whether the database is an older copy. Inside a transaction or a snapshot."""
        reached = self.progress.read()
        self.ledger.refresh()
        return db.setting("store") != self.ledger.store_of(None).store.hex() or reached.is_ahead_of(
            db
        )

    def take_new_store(self, db: Database) -> None:
        """Inside a transaction that runs alone. Nodes then send all that they kept again."""
        reached, now = self.progress.read(), self.clock.now()
        used = max(reached.last_batch, reached.horizon, self.ledger.store_of(None).last_batch)
        self.ledger.add(store := NewStore(now, None, os.urandom(16), int(now * 1000), used))
        db.skip_ids("batch", used)
        db.set("store", store.store.hex())
        mirror.events(db, self.ledger, self.ledger.events)
        mirror.root(db, self.roots, now)
        newest = db.value("SELECT max(id) FROM batch") or 0
        self.progress.replace(reached._replace(last_batch=newest))


def _accepts(settings: config.ServerConfig) -> dict[str, str]:
    """The kind of each algorithm that is both allowed and installed."""
    backends = set(filter(installed, BACKENDS))
    return {
        row.name: row.kind
        for row in crypto.ALGORITHMS
        if (row.kind == "cipher" or allows(settings.allow, row)) and backends & set(row.backends)
    }


def _edit_times(folder: Path) -> list[int]:
    paths = folder / config.FILE, lineage_path(folder)
    return [path.stat().st_mtime_ns for path in paths if path.exists()]
