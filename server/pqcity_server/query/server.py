"""The server's own figures: its disk, tasks, keys and traffic, and whether it is ingesting."""

import http.client
import shutil
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from pqcity_core.machine import local_address

from ..store import Database, sqlite_path
from ..store.arrivals import between
from ..store.retention import DAY
from ..store.rollups import HOUR
from .words import one_line

RATE_SECONDS = 600
ANSWER_SECONDS = 5
HUNG_BROKER = "its broker does not answer"  # one of the faults that `/healthz` names


class Disk(NamedTuple):
    """The one that holds the server's folder."""

    free: int
    total: int
    store: int  # bytes of the database, wherever it is
    growth: float | None  # of the store, in bytes a day; None for the first hour
    days_left: float | None  # None unless the store is on this disk, and grows


class Task(NamedTuple):
    time: float
    ok: bool
    detail: str


class Key(NamedTuple):
    kind: str
    algorithm: str
    age: float
    retired: bool


class Traffic(NamedTuple):
    readings_a_second: float  # in the last ten minutes
    readings_last_day: int  # in this hour and the 23 before it
    last_batch: float | None


def disk(db: Database, folder: Path, now: float) -> Disk:
    """Growth is that of the last week, or of its later half if less, since a backfill ends."""
    is_local = db.dialect.name == "sqlite"
    usage, held = shutil.disk_usage(sqlite_path(folder) if is_local else folder), db.size()
    sizes = db.rows("SELECT time, bytes FROM store_size WHERE time <= ? ORDER BY 1", now - HOUR)
    starts = [sizes[0], sizes[len(sizes) // 2]] if sizes else []
    growth = min(((held - bytes) / (now - time) * DAY for time, bytes in starts), default=None)
    days = usage.free / growth if is_local and growth and growth > 0 else None
    return Disk(usage.free, usage.total, held, growth, days)


def tasks(db: Database) -> dict[str, Task]:
    rows = db.rows("SELECT name, time, ok, detail FROM task ORDER BY name")
    return {name: Task(time, bool(ok), detail) for name, time, ok, detail in rows}


def last_backup(db: Database) -> float | None:
    return float(db.setting("last_backup") or 0) or None


def keys(db: Database, now: float) -> list[Key]:
    rows = db.rows(
        "SELECT kind, algorithm, created, retired FROM server_key WHERE erased IS NULL"
        " ORDER BY kind DESC, algorithm, created DESC"
    )
    return [Key(kind, name, now - made, retired is not None) for kind, name, made, retired in rows]


def traffic(db: Database, now: float) -> Traffic:
    recent = f"SELECT sum(readings) FROM batch WHERE {between(now - RATE_SECONDS, now + 60)}"
    return Traffic(
        (db.value(recent) or 0) / RATE_SECONDS,
        readings_last_day(db, now),
        db.value("SELECT time FROM batch ORDER BY id DESC LIMIT 1"),
    )


def readings_last_day(db: Database, now: float) -> int:
    query = "SELECT sum(readings) FROM traffic WHERE hour > ? AND hour <= ?"
    return int(db.value(query, int(now - DAY), int(now // HOUR) * HOUR) or 0)


def ingest_fault(listen: str, port: int) -> str:
    """Asks `/healthz` of the server on this host. Empty if it is ingesting, and else why not."""
    try:
        with closing(http.client.HTTPConnection(local_address(listen), port, ANSWER_SECONDS)) as to:
            to.request("GET", "/healthz")
            answer = to.getresponse()
            text = one_line(answer.read(200).decode(errors="replace"))
            return "" if answer.status == 200 else text.partition(": ")[2] or "it fails"
    except (OSError, http.client.HTTPException):
        return "it does not answer"
