"""The key with which a server knows its own ledger copies. A snapshot has it, and no backup does.

A backup holds all that it takes to seal a copy. Without this key, its thief could have the running
server revoke every card and erase every reading.
"""

import hmac
import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .clock import Clock
from .ledger import Ledger

FILE = "keys/ledger-copy.key"
SALT_BYTES = 16
TRUSTING_SECONDS = 8 * 86_400  # in which every running node syncs


class CopyKey(Struct, frozen=True):
    secret: bytes
    # The counted time at which a server found that it had no key, as after a restore. Nodes may
    # then hold copies of the lost one, so for a while it takes those that it cannot check.
    missed_at: int | None = None

    def __repr__(self) -> str:
        return f"CopyKey({self.missed_at})"

    def salt(self, id: bytes, plain: bytes) -> bytes:
        """It differs for each content, so it both vouches for the copy and makes its key new."""
        return hmac.digest(self.secret, id + plain, "sha256")[:SALT_BYTES]

    def accepts(self, id: bytes, plain: bytes, salt: bytes, clock: Clock) -> bool:
        if self.missed_at is not None and abs(clock.age(self.missed_at)) < TRUSTING_SECONDS:
            return True
        return hmac.compare_digest(salt, self.salt(id, plain))


def create(folder: Path) -> None:
    files.save(folder / FILE, CopyKey(os.urandom(32)))


def load_or_replace(folder: Path, ledger: Ledger, clock: Clock) -> CopyKey:
    with ledger.locked():  # so that workers agree on one
        with suppress(FileNotFoundError, PqcityError):
            return files.load(folder / FILE, CopyKey)
        key = CopyKey(os.urandom(32), clock.stamp())
        with suppress(OSError):  # on a full disk, the next start makes another
            files.save(folder / FILE, key)
        return key
