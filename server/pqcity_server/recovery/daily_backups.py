"""A folder of backups, of which the last few are kept.

Their order is that of the numbers in their names, so a wrong clock cannot make a new one look old.
"""

import re
import time
from pathlib import Path

from .backup import backup

_NAME = re.compile(r"(\d+)-\d{4}-\d\d-\d\d\.backup")
_DRAFT = re.compile(rf"\.{_NAME.pattern}-\w+")  # what a backup that was killed leaves


def take(folder: Path, backups: Path, keep: int) -> Path:
    """Deletes old backups only once the new one is whole, and never a file of another name."""
    for draft in _named(backups, _DRAFT):
        draft.unlink()
    earlier = sorted(_named(backups, _NAME), key=_number)
    number = _number(earlier[-1]) + 1 if earlier else 1
    backup(folder, new := backups / f"{number:05}-{time.strftime('%Y-%m-%d')}.backup")
    for old in [*earlier, new][:-keep]:
        old.unlink()
    return new


def is_own_folder(backups: Path) -> bool:
    """Whether it holds nothing else."""
    names = {path.name for path in backups.glob("*")} - {"lost+found"}
    return all(_NAME.fullmatch(name) or _DRAFT.fullmatch(name) for name in names)


def _named(backups: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in backups.iterdir() if pattern.fullmatch(path.name)]


def _number(path: Path) -> int:
    return int(path.name.partition("-")[0])
