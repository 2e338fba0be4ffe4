"""What is wrong with the server itself."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pqcity_core.errors import PqcityError

from ... import config
from ...config import announced
from ...store import Database, cursors, reports
from ...store.retention import DAY
from .. import addresses, server
from ..limits import settings_of
from ..nodes import Node
from ..troubles import Trouble
from ..words import one_line, size, span
from .nodes import CLOCK_SECONDS

OLD_BACKUP_DAYS = 8  # so that weekly backups are in order
LOW_DISK_BYTES, LOW_DISK_DAYS = 500_000_000, 14
TYPING_SECONDS = 120  # before a notice about settings, which are often mended at once
SET_CLOCK = "Run `timedatectl set-ntp true`, and allow UDP port 123."
BACK_UP = "Run `pqcity server backup FILE`; `pqcity server install` does so every day."
_FAILED_TASKS = {
    "backup": "The last backup failed: {} " + BACK_UP,
    "audit": "The audit found faults: {} Run `pqcity server audit` for the whole list.",
    "clock": "{} " + SET_CLOCK,
}
_ONLY_WHILE_RUNNING = ("ingest", "broker", "restart", "policy", "notices")  # of the reports


def find(db: Database, folder: Path, now: float, *, running: bool) -> Iterator[Trouble]:
    """A server that has never been backed up is in no trouble for that."""
    tasks = server.tasks(db)
    yield from _of_settings(folder, tasks.get("settings"), now)
    yield from _of_address(db, folder, now)
    yield from _of_disk(server.disk(db, folder, now), now)
    for name, wording in _FAILED_TASKS.items():
        if (task := tasks.get(name)) and not task.ok:
            yield Trouble(name, wording.format(one_line(task.detail).rstrip(".") + "."), task.time)
    if (backup := server.last_backup(db)) and now > (due := backup + OLD_BACKUP_DAYS * DAY):
        cause = f"The last backup is over {OLD_BACKUP_DAYS} days old. {BACK_UP}"
        yield Trouble("old-backup", cause, due)
    for target in cursors.reports(db, now):
        if target.trouble:
            yield Trouble("forward", one_line(target.trouble), now - target.lag, target.name)
    for kind, subject, cause, since in reports.current(db, now):
        if running or kind not in _ONLY_WHILE_RUNNING:
            alarm = kind != "restart" or now - since >= TYPING_SECONDS
            yield Trouble(kind, one_line(cause), since, subject, alarm=int(alarm))


def of_witnesses(nodes: Iterable[Node], now: float) -> Iterator[Trouble]:
    """When most synchronised nodes disagree with the server, it is the server that is wrong."""
    offsets = [
        node.clock_offset
        for node in nodes
        if node.state == "active" and node.clock_synced and node.clock_offset is not None
    ]
    # A heartbeat that waited at the broker seems behind, so only those that are ahead count.
    if sum(offset > CLOCK_SECONDS for offset in offsets) > max(1, len(offsets) / 2):
        yield Trouble("clock", f"Its clock is behind most synchronised nodes'. {SET_CLOCK}", now)


def _of_disk(disk: server.Disk, now: float) -> Iterator[Trouble]:
    mend = "Make room, or set `retention_days`."
    if disk.days_left is not None and disk.days_left < LOW_DISK_DAYS:
        left = span(disk.days_left * DAY)
        yield Trouble(
            "disk", f"The disk will be full in {left}: {size(disk.free)} free. {mend}", now
        )
    elif disk.free < LOW_DISK_BYTES:
        yield Trouble("disk", f"The disk has only {size(disk.free)} free. {mend}", now)


def _of_settings(folder: Path, task: server.Task | None, now: float) -> Iterator[Trouble]:
    """From the file itself, since a stopped server notes nothing."""
    edited = _edited(folder)
    mistake = _mistake(folder, edited)
    if not mistake and task and not task.ok and task.time > edited:
        mistake, edited = task.detail, task.time
    if mistake:
        alarm = abs(now - edited) >= TYPING_SECONDS
        yield Trouble("settings", one_line(mistake), min(edited, now), alarm=int(alarm))


def _of_address(db: Database, folder: Path, now: float) -> Iterator[Trouble]:
    """From the file itself too, so that it shows before the restart that would strand nodes."""
    edited = _edited(folder)
    if not (settings := settings_of(folder)):
        return
    try:
        cause = addresses.trouble(db, settings, announced.load(folder))
    except (PqcityError, OSError) as error:
        cause = str(error)
    if cause:
        alarm = abs(now - edited) >= TYPING_SECONDS
        yield Trouble("address", one_line(cause), min(edited, now), alarm=int(alarm))


def _edited(folder: Path) -> float:
    path = folder / config.FILE
    return (path if path.exists() else folder).stat().st_ctime


@lru_cache(1)
def _mistake(folder: Path, edited: float) -> str | None:
    """`edited` is for the cache."""
    return config.mistake(folder)
