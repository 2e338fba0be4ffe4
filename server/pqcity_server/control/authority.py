"""What the server's folder says at this moment: its settings, roots, ledger, clock and KEM keys."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import allows
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.keys import DEFAULT_SIGNATURE
from pqcity_core.protocol.opening import Policy
from pqcity_crypto.backends import BACKENDS, installed

from .. import config
from ..config import announced
from ..store import Database
from ..store.progress import Progress, newest_batch
from . import mirror
from .clock import Clock, SystemClocks
from .events import NewAcceptanceKey, NewStore
from .fleet_settings import FleetSettings
from .kem import KemKeys
from .ledger import Ledger
from .roots import Roots, lineage_path

log = logging.getLogger(__name__)
SYSTEM_CLOCKS = SystemClocks()


class Authority:
    """Any thread may ask for the `policy`. One thread does all the rest."""

    def __init__(self, folder: Path, system: SystemClocks = SYSTEM_CLOCKS) -> None:
        self.folder, self._versions = folder, _file_versions(folder)
        self.config, self._unsaved_toml, self.config_error = config.in_force(folder)
        self.roots, self.started_with = Roots(folder), self.config
        self.fleet_settings = FleetSettings(self.config, self.roots)
        self.ledger, self.clock = Ledger(folder), Clock(folder, system)
        self.progress = Progress(folder)
        self.kem_keys = KemKeys(folder, self.ledger, self.clock, self.config.backends)
        self._mirrored = 0
        self._choose_algorithms()
        self._read_announcement()

    def policy(self) -> Policy:
        """Reads the ledger first, so that a revocation holds from the next frame on."""
        ledger = self.ledger
        ledger.refresh()
        known = self.roots.ids, ledger.kem_keys, self.accepts, self.config.backends, ledger.active
        return Policy(*known, self.clock.now(), self.accepts_from)

    def invited(self) -> list[str]:
        """The nodes whose invites can still be used."""
        invites, now = list(self.ledger.open_invites.values()), self.clock.now()
        return [each.node for each in invites if each.expires > now]

    def is_moving(self, node: str) -> bool:
        """Whether an old root still serves, and the node's card has yet to follow in everything."""
        roots = self.roots
        if not roots.branch_signers or not (cards := self.ledger.cards.get(node)):
            return False
        return roots.last_move not in cards[-1].moved_to

    def accepts_from(self, node: str) -> Mapping[str, str]:
        """A node that is moving may keep a standard pair, so that the move strands nobody."""
        return self._accepts_while_moving if self.is_moving(node) else self.accepts

    def _choose_algorithms(self) -> None:
        self.accepts = _accepts(self.config.allow)
        self._accepts_while_moving = _accepts((*self.config.allow, "standard"))

    @property
    def waiting_for_restart(self) -> list[str]:
        """The keys of `server.toml` that have changed, and that apply only at a start."""
        old, new = self.started_with, self.config
        return [key for key in config.NEED_RESTART if getattr(old, key) != getattr(new, key)]

    def refresh(self) -> None:
        self.ledger.refresh()
        if self._versions != (versions := _file_versions(self.folder)):
            self._versions = versions
            self._read_again()
        if self._unsaved_toml:
            with suppress(OSError):  # on a full disk, the next refresh tries again
                config.keep_as_last_good(self.folder, self._unsaved_toml)
                self._unsaved_toml = b""

    def _read_again(self) -> None:
        try:
            self.roots = Roots(self.folder)
            self.config, self._unsaved_toml, self.config_error = config.read(self.folder)
        except (PqcityError, OSError) as error:
            self.config_error = config.mistake(self.folder) or str(error)
            log.error("%s", self.config_error)
        self._choose_algorithms()
        self.fleet_settings = FleetSettings(self.config, self.roots)
        self._read_announcement()

    def _read_announcement(self) -> None:
        """With none, nodes keep the one that they hold."""
        try:
            self.announced = announced.load(self.folder)
        except (PqcityError, OSError) as error:
            self.announced = None
            log.error("%s", error)

    def terms(self, node: str, kem: str | None) -> bytes:
        """A digest that changes with anything that this node should hear of."""
        settings, store = self.config, self.ledger.store_of(node).store
        fleet: tuple[object, ...] = (
            settings.allow,
            settings.kem,
            settings.signature,
            settings.coap_port,
        )
        if settings.identity_signature != DEFAULT_SIGNATURE:  # so stored digests stay true
            fleet += (settings.identity_signature,)
        if self.announced:
            fleet += (self.announced.announcement.serial,)
        own = self.kem_keys.current_id(kem), self.fleet_settings.wanted(node).version
        terms = store, self.ledger.erased_epoch(node), self.roots.fingerprints[-1], fleet, own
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
        is_another_store = db.setting("store") != self.ledger.store_of(None).store.hex()
        return is_another_store or reached.is_ahead_of(db)

    def take_new_acceptance_key(self, db: Database) -> None:
        """Inside a transaction that runs alone. No earlier ledger copy opens afterwards."""
        (first,) = db.reserve_ids("batch", 1)
        self.ledger.add(NewAcceptanceKey(self.clock.now(), os.urandom(32), first))

    def take_new_store(self, db: Database) -> None:
        """Inside a transaction that runs alone. Nodes then send all that they kept again."""
        reached, now = self.progress.read(), self.clock.now()
        used = max(reached.last_batch, reached.horizon, self.ledger.store_of(None).last_batch)
        self.ledger.add(store := NewStore(now, None, os.urandom(16), int(now * 1000), used))
        db.skip_ids("batch", used)
        db.set("store", store.store.hex())
        mirror.events(db, self.ledger, self.ledger.events)
        mirror.root(db, self.roots, now)
        self.progress.replace(reached._replace(last_batch=newest_batch(db)))


def _accepts(allow: tuple[str, ...]) -> dict[str, str]:
    """The kind of each algorithm that is both allowed and installed."""
    backends = set(filter(installed, BACKENDS))
    return {
        row.name: row.kind
        for row in crypto.ALGORITHMS
        if (row.kind == "cipher" or allows(allow, row)) and backends & set(row.backends)
    }


def _file_versions(folder: Path) -> list[tuple[int, int, int]]:
    """Two saves can share a time, and a file that is moved into place brings its own."""
    versions = []
    for path in folder / config.FILE, lineage_path(folder), folder / announced.FILE:
        with suppress(FileNotFoundError):
            held = path.stat()
            versions.append((held.st_ctime_ns, held.st_size, held.st_ino))
    return versions
