"""The server's own troubles. `server status`, the pages and the notices all ask here."""

import shutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from .. import config
from ..store import Database, cursors, reports, sqlite_path
from ..store.rollups import HOUR
from .node_health import DAY, Trouble
from .words import one_line, size, span

OLD_BACKUP_SECONDS = 8 * DAY  # so that weekly backups are in order
LOW_DISK_BYTES, LOW_DISK_DAYS = 500_000_000, 14
_FAILED = {"backup": "The last backup failed: ", "audit": "The audit found faults: "}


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


class ServerHealth(NamedTuple):
    disk: Disk
    last_backup: float | None
    tasks: dict[str, Task]
    troubles: list[Trouble]  # kinds: settings, disk, old-backup, forward NAME, or a task's name


def survey(db: Database, folder: Path, now: float) -> ServerHealth:
    """A server that has never been backed up is in no trouble for that."""
    rows = db.rows("SELECT name, time, ok, detail FROM task ORDER BY name")
    tasks = {name: Task(time, bool(ok), detail) for name, time, ok, detail in rows}
    backup = float(db.setting("last_backup") or 0) or None
    space = disk(db, folder, now)
    troubles = [*_of_settings(folder, tasks.get("settings")), *_of_disk(space)]
    troubles += [
        Trouble(name, _FAILED.get(name, "") + one_line(task.detail), task.time)
        for name, task in tasks.items()
        if not task.ok and name != "settings"
    ]
    troubles += [
        Trouble(f"forward {target.name}", one_line(target.trouble), now - target.lag)
        for target in cursors.reports(db, now)
        if target.trouble
    ]
    troubles += [
        Trouble(f"{each.kind} {each.subject}".strip(), one_line(each.cause), each.since)
        for each in reports.current(db, now)
    ]
    if backup and now - backup > OLD_BACKUP_SECONDS:
        cause = f"The last backup is {span(now - backup)} old."
        troubles.append(Trouble("old-backup", cause, backup + OLD_BACKUP_SECONDS))
    return ServerHealth(space, backup, tasks, troubles)


def disk(db: Database, folder: Path, now: float) -> Disk:
    """Growth is that of the last week, or of its later half if less, since a backfill ends."""
    is_local = db.dialect.name == "sqlite"
    usage, held = shutil.disk_usage(sqlite_path(folder) if is_local else folder), db.size()
    sizes = db.rows("SELECT time, bytes FROM store_size WHERE time <= ? ORDER BY 1", now - HOUR)
    starts = [sizes[0], sizes[len(sizes) // 2]] if sizes else []
    growth = min(((held - bytes) / (now - time) * DAY for time, bytes in starts), default=None)
    days = usage.free / growth if is_local and growth and growth > 0 else None
    return Disk(usage.free, usage.total, held, growth, days)


def _of_disk(space: Disk) -> Iterator[Trouble]:
    if space.days_left is not None and space.days_left < LOW_DISK_DAYS:
        left = span(space.days_left * DAY)
        yield Trouble("disk", f"The disk will be full in {left}: {size(space.free)} free.", None)
    elif space.free < LOW_DISK_BYTES:
        yield Trouble("disk", f"The disk has only {size(space.free)} free.", None)


def _of_settings(folder: Path, task: Task | None) -> Iterator[Trouble]:
    """From the file itself, since a stopped server notes nothing."""
    path = folder / config.FILE
    edited = path.stat().st_mtime if path.exists() else None
    if mistake := _mistake(folder, edited):
        yield Trouble("settings", one_line(mistake), edited)
    elif task and not task.ok and task.time > (edited or 0):
        yield Trouble("settings", one_line(task.detail), task.time)


@lru_cache(1)
def _mistake(folder: Path, edited: float | None) -> str | None:
    """`edited` is for the cache."""
    return config.mistake(folder)
