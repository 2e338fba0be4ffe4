"""Dates readings with the node's clock, and holds them on disk while that clock is not yet right.

A Pi boots in 1970, or at the time of its last shutdown. A batch cannot change once it is in the
outbox, so such readings wait here with the seconds since boot, which give their time afterwards.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from msgspec import Raw, json

from pqcity_core.disk import sqlite
from pqcity_core.protocol.records import Kind, Record

from ..readings import clock as node_clock
from ..readings.clock import CLOCK_IS_SET, Moment, iso
from ..readings.items import Item, Stamped
from .sink import OutboxFull, Sink

log = logging.getLogger(__name__)
ROOT = Path("/")
FILE = "undated.db"
REPORTED_AS = "clock"
MAX_BYTES = 64_000_000
NTP_SECONDS = 600  # with the server in reach for this long and no NTP, none is coming
STEP_SECONDS = 2  # a larger change of the boot time means that the clock was set
CHUNK = 200
MIGRATIONS = [
    """
    CREATE TABLE reading (
        id INTEGER PRIMARY KEY,
        source TEXT NOT NULL,
        series TEXT NOT NULL,
        body BLOB NOT NULL,
        boot_id TEXT NOT NULL,
        uptime REAL,  -- NULL once the body has its final time
        clock REAL NOT NULL
    );
    """
]


class DatingSink:
    """The outbox, as a `Sink` that holds `Stamped` readings back until their time is certain."""

    def __init__(self, outbox: Sink, folder: Path, server_answers: Callable[[], bool]) -> None:
        self._outbox, self._path, self._server_answers = outbox, folder / FILE, server_answers
        self._boot_id = (ROOT / "proc/sys/kernel/random/boot_id").read_text()
        self._lock, self._trusted = Lock(), False
        self._holding = self._path.exists()
        self.online_since: float | None = None  # the uptime at the server's first answer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._outbox, name)

    def capture(self, source: str, items: Iterable[Item], cursor: bytes | None = None) -> int:
        dated: list[Item] = []
        undated: list[Stamped] = []
        present = node_clock.now()
        right = self._clock_is_right(present)
        for item in items:
            if isinstance(item, Stamped) and not (right and _same_clock(item.moment, present)):
                undated.append(item)
            else:
                dated.append(item)
        if not undated:
            return self._outbox.capture(source, dated, cursor)
        with self._open() as db:
            if self._path.stat().st_size > MAX_BYTES:
                self._trusted = present.clock >= CLOCK_IS_SET  # better than losing them
                if not self._trusted:
                    raise OutboxFull("the clock is not set, and no more readings can wait for it")
            new = self._outbox.capture(source, dated)
            with sqlite.transaction(db):
                for item in undated:
                    record, (clock, uptime) = item.record, item.moment
                    row = source, record.series, record.body, self._boot_id, uptime, clock
                    db.execute("INSERT INTO reading VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            self._holding = True
        self._outbox.capture(source, [], cursor)
        return new + len(undated)

    def release(self) -> str | None:
        """Moves to the outbox all that can be dated. Says why, if readings still wait."""
        right = self._clock_is_right(node_clock.now())
        with suppress(OutboxFull):
            while self._holding and self._release_some(right):
                pass
        problem = None
        if self._holding and not right:
            problem = "Readings wait on this node until its clock is set. Give it NTP or an RTC."
        elif self._holding:
            problem = f"Readings wait in {self._path}, as they cannot be moved to the outbox."
        return problem

    def _release_some(self, right: bool) -> bool:
        query = "SELECT * FROM reading WHERE ? OR boot_id != ? OR uptime IS NULL LIMIT ?"
        with self._open() as db:
            rows = db.execute(query, (right, self._boot_id, CHUNK)).fetchall()
            by_source: dict[str, list[Item]] = {}
            undatable = 0
            with sqlite.transaction(db):  # so that a retry after a crash sends the same bodies
                for id, source, series, body, boot_id, uptime, clock in rows:
                    if uptime is not None:
                        body = self._dated(body, boot_id, Moment(clock, uptime))
                    if body is None:
                        undatable += 1
                        continue
                    db.execute(
                        "UPDATE reading SET body = ?, uptime = NULL WHERE id = ?", (body, id)
                    )
                    item = Item(Record(Kind.READING, series, body))
                    by_source.setdefault(source, []).append(item)
            for source, items in by_source.items():
                self._outbox.capture(source, items)
            if undatable:
                log.warning("%d readings are lost: a reboot came before the time did", undatable)
                self._outbox.count_lost(undatable)
            with sqlite.transaction(db):
                db.executemany("DELETE FROM reading WHERE id = ?", [row[:1] for row in rows])
            self._holding = bool(db.execute("SELECT 1 FROM reading").fetchone())
            if not self._holding:
                db.close()
                self._path.unlink()
        return bool(rows)

    def _dated(self, body: bytes, boot_id: str, taken: Moment) -> bytes | None:
        """After a reboot only the clock's word is left, which is kept if it can be true."""
        fields: dict[str, object] = {**json.decode(body, type=dict[str, Raw])}
        if boot_id == self._boot_id:
            present = node_clock.now()
            fields["phenomenonTime"] = iso(round(present.clock - present.uptime + taken.uptime, 3))
        elif taken.clock >= CLOCK_IS_SET:
            fields["resultQuality"] = "clock not synchronised"
        else:
            return None
        return json.encode(fields)

    def _clock_is_right(self, present: Moment) -> bool:
        """Only timesyncd tells when it has no time yet. Without it, a plausible time will do."""
        if self.online_since is None and self._server_answers():
            self.online_since = present.uptime
        if present.clock < CLOCK_IS_SET:
            return False
        timesync = ROOT / "run/systemd/timesync"
        self._trusted = (
            self._trusted
            or not timesync.exists()
            or (timesync / "synchronized").exists()
            or (self.online_since is not None and present.uptime > self.online_since + NTP_SECONDS)
            or _rtc_agrees(present.clock)
        )
        return self._trusted

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """A damaged file is set aside, so that it holds up no later reading."""
        with self._lock:
            try:
                with closing(sqlite.connect(self._path)) as db:
                    sqlite.migrate(db, MIGRATIONS, self._path)
                    yield db
            except sqlite3.DatabaseError as error:
                if not isinstance(error, sqlite3.OperationalError):
                    aside = self._path.rename(self._path.with_name(f"damaged-{FILE}"))
                    log.error("%s is damaged (%s), and its readings are lost", aside, error)
                    self._outbox.count_lost(1)  # at least; their number cannot be read
                raise OutboxFull(f"{self._path} cannot be written: {error}") from error


def _same_clock(then: Moment, present: Moment) -> bool:
    return abs(present.clock - then.clock - (present.uptime - then.uptime)) < STEP_SECONDS


def _rtc_agrees(clock: float) -> bool:
    try:
        return abs(int((ROOT / "sys/class/rtc/rtc0/since_epoch").read_text()) - clock) < 60
    except (OSError, ValueError):
        return False
