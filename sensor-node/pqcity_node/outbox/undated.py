"""Readings that the node dates, while its clock is not yet right.

A batch cannot change once it is written, so they wait in a table of their own with the seconds
since boot, which give their time afterwards. They move into batches in one transaction.
"""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from msgspec import json

from pqcity_core.protocol.records import Kind, Record

from ..readings.clock import CLOCK_IS_SET, Moment, iso
from ..readings.items import Item, Stamped
from ..readings.processing.bodies import with_members
from ..readings.processing.rule import Processing
from . import timesync
from .file import OutboxFile

log = logging.getLogger(__name__)
OUTBOX_2_FILE = "undated.db"  # in which they waited beside an outbox of format 2
REPORTED_AS = "clock"
WAITING = "Readings wait on this node until its clock is set. Give it NTP or an RTC."
MAX_BYTES, CAP_SHARE = 64_000_000, 1 / 2  # they may take the less of the two
STEP_SECONDS = 2  # a larger change of the boot time means that the clock was set
CHUNK = 200  # readings in one transaction


class Waiting(NamedTuple):
    source: str
    series: str
    body: bytes
    boot_id: str
    uptime: float | None  # None if the body has its final time
    clock: float
    processing: bytes | None = None


def clock_was_set(then: Moment, present: Moment) -> bool:
    return abs(present.clock - then.clock - (present.uptime - then.uptime)) >= STEP_SECONDS


def is_full(file: OutboxFile, cap_bytes: float) -> bool:
    return bool((file.note("undated_bytes") or 0) > min(MAX_BYTES, CAP_SHARE * cap_bytes))


def hold(file: OutboxFile, source: str, items: Iterable[Stamped]) -> None:
    boot_id = timesync.boot_id()
    rows = [
        Waiting(
            source,
            item.record.series,
            item.record.body,
            boot_id,
            item.moment.uptime,
            item.moment.clock,
            json.encode(item.processing) if item.processing else None,
        )
        for item in items
    ]
    _insert(file, rows)


def take_datable(
    file: OutboxFile, present: Moment, clock_is_right: bool
) -> dict[str, list[Item]] | None:
    """Removes some that need wait no longer, and gives them by source. None if there are none."""
    boot_id = timesync.boot_id()
    found = file.db.execute(
        "SELECT * FROM undated WHERE ? OR boot_id != ? OR uptime IS NULL ORDER BY id LIMIT ?",
        (clock_is_right, boot_id, CHUNK),
    ).fetchall()
    if not found:
        return None
    rows = [Waiting(*columns) for _, *columns in found]
    file.db.executemany("DELETE FROM undated WHERE id = ?", [(id,) for id, *_ in found])
    _count(file, rows, -1)
    by_source: dict[str, list[Item]] = {}
    for row in rows:
        if body := _dated(row, boot_id, present):
            processing = json.decode(row.processing or b"null", type=Processing | None)
            record = Record(Kind.READING, row.series, body)
            item = Stamped(record, moment=present, processing=processing)
            by_source.setdefault(row.source, []).append(item)
    if lost := len(rows) - sum(map(len, by_source.values())):
        log.warning("%d readings are lost: a reboot came before the time did", lost)
        file.count_lost(lost, "a reboot came before the clock was set, so they had no time")
    return by_source


def migrate(file: OutboxFile) -> None:
    """Takes in the file of format 2. The note keeps a kill from having it taken in twice."""
    path = file.path.with_name(OUTBOX_2_FILE)
    if not path.exists():
        return
    damaged = False
    with file.use(write=True):
        if not file.note("undated_migrated"):
            try:
                with closing(sqlite3.connect(path)) as old:
                    has_table = old.execute("SELECT 1 FROM sqlite_schema").fetchone()
                    rows = old.execute("SELECT * FROM reading") if has_table else None
                    while rows and (some := rows.fetchmany(CHUNK)):
                        _insert(file, [Waiting(*columns) for _, *columns in some])
            except sqlite3.OperationalError:
                raise
            except sqlite3.DatabaseError as error:
                log.error("%s is damaged (%s), and some of its readings are lost", path, error)
                # At least one; their number cannot be read.
                file.count_lost(1, f"{path.name} was damaged; check the card")
                damaged = True
            file.set_note("undated_migrated", 1)
    if damaged:
        path.rename(path.with_name(f"damaged-{path.name}"))
    else:
        path.unlink()


def _insert(file: OutboxFile, rows: list[Waiting]) -> None:
    file.db.executemany("INSERT INTO undated VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)
    _count(file, rows, 1)


def _count(file: OutboxFile, rows: list[Waiting], sign: int) -> None:
    size = sum(len(row.source) + len(row.series) + len(row.body) + 64 for row in rows)
    file.add_to_note("undated", sign * len(rows))
    file.add_to_note("undated_bytes", sign * size)


def _dated(row: Waiting, boot_id: str, present: Moment) -> bytes | None:
    """After a reboot only the clock's word is left, which is kept if it can be true."""
    if row.uptime is None:
        return row.body
    if row.boot_id == boot_id:
        time = iso(round(present.clock - present.uptime + row.uptime, 3))
        return with_members(row.body, phenomenonTime=time)
    if row.clock >= CLOCK_IS_SET:
        return with_members(row.body, resultQuality="clock not synchronised")
    return None
