"""How far commits and retention have come, in a file outside the database.

So a database that has gone back shows, and none can pass off a removal as retention. Workers that
share the file may race, which can only leave it a little behind.
"""

import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, Struct, json

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.overlay import FAR

from .database import Database

FILE = "keys/progress"
EXPIRED_FILE = "keys/expired.json"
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


class _Expired(Struct):
    """How late the readings were that retention has removed, in the batches below `horizon`."""

    horizon: int = 0
    by_node: dict[str, float] = {}
    of_any_node: float = -FAR  # for batches whose content is not known


def newest_batch(db: Database) -> int:
    return db.value("SELECT max(id) FROM batch") or 0


class Progress:
    def __init__(self, folder: Path) -> None:
        self._path, self._expired_path = folder / FILE, folder / EXPIRED_FILE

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

    def latest_expired(self, node: str, reached: Reached) -> float | None:
        """No reading that retention has taken from this node is later. None if it took none."""
        known = self._expired(reached)
        latest = max(known.by_node.get(node, -FAR), known.of_any_node)
        return latest if latest > -FAR else None

    def note_times(self, horizon: int, by_node: Mapping[str, float], of_any_node: float) -> None:
        """Before `expiring`."""
        known = self._expired(reached := self.read())
        known.horizon = max(horizon, reached.horizon)
        known.of_any_node = max(known.of_any_node, of_any_node)
        for node, time in by_node.items():
            known.by_node[node] = max(known.by_node.get(node, -FAR), time)
        files.write(self._expired_path, json.encode(known))

    def forget_times(self) -> None:
        """For a store with another history."""
        self._expired_path.unlink(missing_ok=True)

    def _expired(self, reached: Reached) -> _Expired:
        """Where removals went unnoted, as under an earlier release or before a restore,
        `expired_until` stands for them."""
        known = _Expired()
        with suppress(FileNotFoundError, DecodeError, UnicodeDecodeError):
            known = json.decode(self._expired_path.read_bytes(), type=_Expired)
        if known.horizon < reached.horizon:
            known.of_any_node = max(known.of_any_node, reached.expired_until)
        return known

    def expiring(self, horizon: int, until: float) -> None:
        """Before the removal."""
        with self._path.open("r+b", buffering=0) as file:
            held = Reached.parse(file.read(2 * _LAYOUT.size))
            both = max(held.horizon, horizon), max(held.expired_until, until)
            os.pwrite(file.fileno(), _RETENTION.pack(*both), _LAST.size)
            os.fsync(file.fileno())
