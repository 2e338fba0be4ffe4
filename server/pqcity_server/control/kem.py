"""KEM keys: made when a node first asks for the algorithm, retired by rotation, then erased.

The ledger says which key is current, so workers agree and a rotation happens once. Each secret is a
file of its own, so erasing it is all that it takes to close recorded traffic for good.
"""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.keys import DEFAULT_KEM, Decapsulator, PublicKey, SecretKey

from .clock import Clock
from .events import KemKeyErased, KemKeyMade, KemKeyRetired
from .ledger import Ledger

log = logging.getLogger(__name__)
DAY = 86400
QUICK_SECONDS = 0.05  # a key that takes longer to make must not hold up ingest


class KemKey(NamedTuple):
    public: PublicKey
    decapsulator: Decapsulator


def key_path(folder: Path, id: bytes) -> Path:
    return folder / "keys" / "kem" / f"{id.hex()}.key"


class KemKeys:
    """Any thread may `get`. One thread does all the rest."""

    def __init__(
        self, folder: Path, ledger: Ledger, clock: Clock, backends: Mapping[str, str]
    ) -> None:
        self._folder, self._ledger, self._clock, self._backends = folder, ledger, clock, backends
        self._loaded: dict[bytes, KemKey] = {}
        self.making: dict[str, Future[SecretKey]] = {}

    def get(self, id: bytes) -> KemKey:
        if id not in self._ledger.kem_keys:
            raise Refused(Reason.UNKNOWN_KEM_KEY)
        if not (found := self._loaded.get(id)):
            try:
                key = files.load(key_path(self._folder, id), SecretKey)
                decapsulator = Decapsulator(key, self._backends.get(key.public.algorithm))
            except (FileNotFoundError, PqcityError, crypto.CryptoError):  # or another back end's
                raise Refused(Reason.UNKNOWN_KEM_KEY) from None
            found = self._loaded[id] = KemKey(key.public, decapsulator)
        return found

    def current_id(self, algorithm: str | None) -> bytes | None:
        lives = list(self._ledger.kem_keys.items())
        return next(
            (id for id, k in lives if k.made.algorithm == algorithm and not k.retired), None
        )

    def current(self, algorithm: str, *, may_wait: bool = False) -> PublicKey:
        """Refuses as busy while a slow key is being made. It waits for the default algorithm's, and
        with `may_wait`, as for a technician's enrolment, which is not retried."""
        if id := self.current_id(algorithm):
            try:
                return self.get(id).public
            except Refused:
                log.warning(
                    "the %s key cannot be loaded, so a new one replaces it; servers on several "
                    "hosts must share keys/",
                    algorithm,
                )
                self._ledger.add(KemKeyRetired(self._clock.now(), id, self._clock.stamp()))
        key = self._make(algorithm, may_wait or algorithm == DEFAULT_KEM)
        with self._ledger.locked():
            if not (id := self.current_id(algorithm)):  # else another worker came first
                files.save(key_path(self._folder, id := key.public.id), key)
                self._ledger.add(KemKeyMade(self._clock.now(), id, algorithm, self._clock.stamp()))
        return self.get(id).public

    def retire(self, days: float | None = None) -> int:
        """Those that are this old, or all. Returns how many."""
        now, stamp = self._clock.now(), self._clock.stamp()
        due = self._older(days, lambda life: None if life.retired else life.made.elapsed)
        if due:
            self._ledger.add(*(KemKeyRetired(now, id, stamp) for id in due))
        return len(due)

    def erase(self, days: float | None = None) -> None:
        """Those that have been retired for this long, or all that are retired."""
        if due := self._older(days, lambda life: life.retired and life.retired.elapsed):
            with self._ledger.locked():
                wanted = {key_path(self._folder, id) for id in self._ledger.kem_keys.keys() - due}
                for path in set((self._folder / "keys" / "kem").glob("*")) - wanted:
                    files.erase(path)  # with any that a crash kept out of the ledger
                self._ledger.add(*(KemKeyErased(self._clock.now(), id) for id in due))

    def forget_erased(self) -> None:
        self._loaded = {
            i: key for i, key in list(self._loaded.items()) if i in self._ledger.kem_keys
        }

    def _older(self, days: float | None, since: Callable[..., int | None]) -> set[bytes]:
        stamps = {id: since(life) for id, life in list(self._ledger.kem_keys.items())}
        return {
            id
            for id, stamp in stamps.items()
            if stamp is not None and (not days or self._clock.age(stamp) >= days * DAY)
        }

    def _make(self, algorithm: str, may_wait: bool) -> SecretKey:
        if algorithm not in self.making:
            scheme = crypto.kem(algorithm, self._backends.get(algorithm))
            made: Future[SecretKey] = self.making.setdefault(algorithm, Future())
            Thread(target=_generate, args=(scheme, made), daemon=True).start()
            wait([made], QUICK_SECONDS)
        if may_wait:
            wait([self.making[algorithm]])
        if not self.making[algorithm].done():
            raise Refused(Reason.BUSY)
        return self.making.pop(algorithm).result()  # so that a failure is tried afresh


def _generate(scheme: crypto.Kem, made: Future[SecretKey]) -> None:
    try:
        made.set_result(SecretKey.generate(scheme))
    except Exception as error:
        made.set_exception(error)
