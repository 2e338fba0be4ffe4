"""How far commits and retention have come, in a file outside the database.

So a database that has gone back shows, and none can pass off a removal as retention. Workers that
share the file may race, which can only leave it a little behind.
"""

import os
import struct
from pathlib import Path
from typing import NamedTuple

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .database import Database

FILE = "keys/progress"
_LAYOUT, _LAST, _RETENTION = struct.Struct("<qqd"), struct.Struct("<q"), struct.Struct("<qd")


class Reached(NamedTuple):
    last_batch: int = 0  # the id of a committed batch, and mostly of the newest
    horizon: int = 0  # retention may have removed the batches below this id
    expired_until: float = float("-inf")  # none of their readings is later than this

    @classmethod
    def parse(cls, data: bytes) -> "Reached":
        if len(data) != _LAYOUT.size:
            raise PqcityError(f"The server's {FILE} is damaged. Use `pqcity server restore`.")
        return cls(*_LAYOUT.unpack(data))

    def is_ahead_of(self, db: Database) -> bool:
        """Whether the database lacks a batch that it once held."""
        kept = self.last_batch >= max(self.horizon, 1)
        return kept and not db.row("SELECT 1 FROM batch WHERE id = ?", self.last_batch)


def newest_batch(db: Database) -> int:
    return db.value("SELECT max(id) FROM batch") or 0


class Progress:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

    def read(self) -> Reached:
        with self._path.open("rb", buffering=0) as file:
            return Reached.parse(file.read(2 * _LAYOUT.size))

    def replace(self, reached: Reached) -> None:
        files.write(self._path, _LAYOUT.pack(*reached))

    def committed(self, batch: int) -> None:
        """After the commit and before its receipts. A power cut may lose this, which is safe."""
        with self._path.open("r+b", buffering=0) as file:
            if batch > Reached.parse(file.read(2 * _LAYOUT.size)).last_batch:
                os.pwrite(file.fileno(), _LAST.pack(batch), 0)

    def expiring(self, horizon: int, until: float) -> None:
        """Before the removal."""
        with self._path.open("r+b", buffering=0) as file:
            held = Reached.parse(file.read(2 * _LAYOUT.size))
            both = max(held.horizon, horizon), max(held.expired_until, until)
            os.pwrite(file.fileno(), _RETENTION.pack(*both), _LAST.size)
            os.fsync(file.fileno())
