"""Finds what a rotated log has become: `log.jsonl.1`, `log-20260131.jsonl.gz` and the like."""

import re
from contextlib import suppress
from pathlib import Path

from .bookmark import Bookmark

SLACK_NS = 2 * 10**9  # a compressed copy may keep its time only to the second


def rotated_files(path: Path, mark: Bookmark) -> list[Path]:
    """The log's neighbours that may hold rows from the bookmark on, oldest first."""
    pattern = re.escape(path.name) + r"[._-].*|" + re.escape(path.stem) + r"[._-]\d.*"
    found = []
    with suppress(OSError):
        for other in path.parent.iterdir():
            with suppress(OSError):
                status = other.stat()
                related = status.st_ino == mark.inode or re.fullmatch(pattern, other.name)
                recent = status.st_mtime_ns >= mark.modified - SLACK_NS
                if related and recent and other != path and other.is_file():
                    found.append((-status.st_mtime_ns, other))
    return [other for _, other in sorted(found, reverse=True)]


def numbered_alike(one: Path, other: Path) -> bool:
    """Whether the names differ only in their numbers, and in compression."""
    return len({re.sub(r"\d+", "0", p.name.removesuffix(".gz")) for p in (one, other)}) == 1
