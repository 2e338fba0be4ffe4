"""The outbox's SQLite file: its lock, its figures, and its survival of damage."""

import logging
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

from pqcity_core.disk import sqlite
from pqcity_core.errors import PqcityError

from ..readings.redaction import redact
from . import salvage, seen
from .probation import SUFFIXES, choose_file, copy_of, rename_damaged
from .schema import MIGRATIONS
from .sink import OutboxFull

log = logging.getLogger(__name__)
FILE = "outbox.db"


class State(IntEnum):
    PENDING = 2
    KEPT = 4  # receipted; held up to a quota in case the server is restored
    REJECTED = 5  # quarantined by the server's word, or unreadable
    OVERSIZE = 6  # quarantined for being past the protocol's limits


class Summary(NamedTuple):
    backlog: int = 0  # with the readings that wait for the clock
    oldest: float | None = None  # when the backlog's first reading was captured
    quarantined: int = 0
    lost: int = 0
    bytes_sent: int = 0
    last_receipt: float | None = None
    errors: dict[str, str] = {}  # noqa: RUF012
    loss: str = ""  # the cause of the latest


def check_writable(folder: Path) -> None:
    """Raises `PqcityError` if the node could not write its outbox. Safe beside a running node.

    Root may write to any file, so it also answers for the folder's owner, whom a service runs as.
    """
    owner = folder.stat().st_uid
    for path in (folder, *(folder / f"{FILE}{suffix}" for suffix in SUFFIXES)):
        with suppress(FileNotFoundError):
            found = path.stat()
            owner_may = found.st_uid == owner and found.st_mode & stat.S_IWUSR
            if not os.access(path, os.W_OK) or (os.geteuid() == 0 != owner and not owner_may):
                raise PqcityError(
                    f"The outbox cannot be written: {path} is read-only for the node. "
                    "Check its owner and mode, and that the disk is not mounted read-only."
                )


def summarise(folder: Path) -> Summary:
    """For another process than the running node."""
    if not (folder / FILE).exists():
        return Summary()
    with _beside_the_node(folder) as db:
        return summary(db)


def cursors_under(folder: Path, prefix: str) -> dict[str, bytes]:
    """Those whose names start with `prefix`, by the rest of the name. For another process too."""
    if not (folder / FILE).exists():
        return {}
    query = "SELECT name, cursor FROM source WHERE name LIKE ? AND cursor IS NOT NULL"
    with _beside_the_node(folder) as db:
        rows = db.execute(query, (prefix + "%",)).fetchall()
    return {name.removeprefix(prefix): data for name, data in rows}


def _beside_the_node(folder: Path) -> "closing[sqlite3.Connection]":
    """It neither creates nor migrates the file. A probation's copy is the newer while it exists."""
    path = copy if (copy := copy_of(folder / FILE)).exists() else folder / FILE
    return closing(sqlite3.connect(path.resolve().as_uri() + "?mode=rw", uri=True))


def summary(db: sqlite3.Connection) -> Summary:
    notes = dict(db.execute("SELECT name, value FROM note"))
    first = "SELECT captured FROM batch WHERE state = ? ORDER BY sequence LIMIT 1"
    oldest = db.execute(first, (State.PENDING,)).fetchone()
    return Summary(
        backlog=total(db, "readings", State.PENDING) + notes.get("undated", 0),
        oldest=oldest and oldest[0],
        quarantined=total(db, "readings", State.REJECTED) + total(db, "readings", State.OVERSIZE),
        lost=notes.get("lost", 0),
        bytes_sent=notes.get("bytes_sent", 0),
        last_receipt=notes.get("last_receipt"),
        errors=dict(db.execute("SELECT name, error FROM source WHERE error IS NOT NULL")),
        loss=notes.get("loss", ""),
    )


def total(db: sqlite3.Connection, column: str, state: State) -> int:
    query = f"SELECT coalesce(sum({column}), 0) FROM batch WHERE state = ?"
    return int(db.execute(query, (state,)).fetchone()[0])


class OutboxFile:
    """One connection behind one lock. `generation` rises whenever a transaction is undone, room is
    made or the file is replaced, which tells users to drop what they hold in memory."""

    def __init__(self, folder: Path, on_probation: bool = False) -> None:
        check_writable(folder)
        self.path = choose_file(folder / FILE, MIGRATIONS, on_probation)
        self.lock, self.generation = RLock(), 0
        self.damage: str | None = None
        self.last_sequence = 0  # the highest that the file began with, or this run has handed out
        try:
            self._open()
            summary(self.db)
            self.last_sequence = self.next_sequence() - 1
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            self._set_aside()

    @contextmanager
    def use(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A failing disk raises `OutboxFull`; so does damage, once the file is set aside."""
        with self.lock:
            try:
                if write:
                    with sqlite.transaction(self.db):
                        yield self.db
                else:
                    yield self.db
            except BaseException as error:
                self.generation += 1
                if not isinstance(error, sqlite3.DatabaseError):
                    raise
                if _is_damage(error):
                    self._set_aside()
                raise OutboxFull(f"the outbox cannot be written: {error}") from error

    def next_sequence(self) -> int:
        query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'batch'"
        return int(self.db.execute(query).fetchone()[0])

    def source_id(self, name: str) -> int:
        db = self.db
        if row := db.execute("SELECT id FROM source WHERE name = ?", (name,)).fetchone():
            return int(row[0])
        return db.execute("INSERT INTO source (name) VALUES (?)", (name,)).lastrowid or 0

    def set_error(self, source: str, error: str | None) -> None:
        """Writes only on a change."""
        if error:
            self.source_id(source)
        update = "UPDATE source SET error = ?1 WHERE name = ?2 AND error IS NOT ?1"
        self.db.execute(update, (error and error[:300], source))

    def count_lost(self, readings: int, cause: str) -> None:
        """A negative number takes some back, and leaves the cause as it is."""
        self.add_to_note("lost", readings)
        if readings > 0:
            self.set_note("loss", redact(cause))

    def note(self, name: str) -> Any:
        row = self.db.execute("SELECT value FROM note WHERE name = ?", (name,)).fetchone()
        return row and row[0]

    def set_note(self, name: str, value: object) -> None:
        self.db.execute("INSERT OR REPLACE INTO note VALUES (?, ?)", (name, value))

    def add_to_note(self, name: str, amount: int) -> None:
        self.set_note(name, max(0, (self.note(name) or 0) + amount))

    def used_bytes(self) -> int:
        pages, free, size = self.db.execute(
            "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        return int((pages - free) * size)

    def _open(self) -> None:
        with suppress(FileExistsError):
            _create(self.path)
        self.db = sqlite.connect(self.path)
        self.db.execute("PRAGMA cache_size = -256")  # in kB; the kernel caches the rest
        sqlite.migrate(self.db, MIGRATIONS, self.path)

    def _set_aside(self) -> None:
        """Keeps the damaged file, and carries on in a new one with all that can be rescued."""
        aside, old = rename_damaged(self.path), getattr(self, "db", None)
        self._open()
        with sqlite.transaction(self.db):
            # A sequence in flight must never name another batch, or its receipt would drop that.
            self.db.execute(
                "INSERT INTO sqlite_sequence VALUES ('batch', ?)", (self.last_sequence,)
            )
            lost = salvage.rescue(old, self.db, State.PENDING) if old else None
            self.count_lost(lost or 0, "the outbox was damaged; check the card")
            seen.note_forgotten(self.db)
            unproved = "(SELECT coalesce(max(sequence), 0) FROM unproved)"
            self.db.execute(f"UPDATE sqlite_sequence SET seq = max(seq, {unproved})")
        if old:
            old.close()
        self.damage = (
            f"a damaged outbox was set aside as {aside.name}: "
            f"{total(self.db, 'readings', State.PENDING)} readings rescued, "
            f"{'an unknown number' if lost is None else lost} lost; sources start again at `since`"
        )
        log.error(self.damage)


def _create(path: Path) -> None:
    """Root gives the file to the folder's owner, whom a service runs as."""
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if os.geteuid() == 0 != (folder := path.parent.stat()).st_uid:
            os.fchown(descriptor, folder.st_uid, folder.st_gid)
    finally:
        os.close(descriptor)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
