"""Which accounts a restored server has: those of both folder and backup that neither removed."""

import logging
from pathlib import Path

from pqcity_core.errors import PqcityError

from ..config import accounts
from ..config.accounts import Accounts
from .archive import Manifest

log = logging.getLogger(__name__)


def stage(folder: Path, scratch: Path, manifest: Manifest, *, after_theft: bool) -> list[str]:
    """Writes them under `scratch`, and returns the names that only the backup knows. After a theft,
    the folder can still take an account away, but give none."""
    backups = accounts.decode(manifest.files.get(accounts.FILE, b"{}"), "The backup's user list")
    try:
        own = accounts.load(folder)
    except PqcityError:
        own = Accounts()
    backups, own = backups.without(own.removed), own.without(backups.removed)
    later = {name: each for name, each in own.by_name.items() if each != backups.get(name)}
    for name in later if after_theft else ():
        log.warning("The user %r was added after the backup, and must be added again.", name)
    kept = backups.by_name if after_theft else backups.by_name | later
    accounts.save(scratch, Accounts(kept, own.removed, own.was_public or backups.was_public))
    return sorted(kept.keys() - own.by_name.keys())


def install(folder: Path, scratch: Path) -> None:
    accounts.save(folder, accounts.load(scratch))
