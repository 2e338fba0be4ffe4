"""Which files a source's `path` stands for: those of a pattern, or a log and its rotations."""

import glob
import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from .snapshot import COMPRESSED, Snapshot, open_snapshot

Listing = dict[bytes, os.stat_result]  # by name, oldest first
_PACKED = "(?:" + "|".join(map(re.escape, COMPRESSED)) + ")?"
_DATE = r"(?:19|20)\d\d[-_]?[01]\d[-_]?[0-3]\d[-_T.:\d]*?"


class Names:
    """A name is relative to `folder` if `path` is, so that the node's folder can be moved."""

    def __init__(self, folder: Path, path: str) -> None:
        self._folder = folder
        self._given = Path(path).expanduser() if path.startswith("~/") else Path(path)
        self.path, self.live = folder / self._given, bytes(self._given)
        self.is_pattern = bool(re.search(r"[*?[]", path)) and not os.access(self.path, os.F_OK)
        name, stem, suffix = map(re.escape, (self.path.name, self.path.stem, self.path.suffix))
        self._rotation = re.compile(
            rf"(?:{name}(?:\.\d+|[._-]{_DATE}|(?:\.\d+)?\.backup)|{stem}[._-]{_DATE}{suffix})"
            + _PACKED
        )

    def path_of(self, name: bytes) -> Path:
        return self._folder / os.fsdecode(name)

    def open_newest(self) -> AbstractContextManager[Snapshot]:
        return open_snapshot(self.path_of([*self.matching()][-1]) if self.is_pattern else self.path)

    def matching(self) -> Listing:
        """The pattern's files, also once they are compressed. Raises `OSError` for none."""
        given, last = str(self._given), self._given.name
        wider = given.removesuffix("*") + "*"
        found = glob.iglob(wider, root_dir=self._folder, recursive=True)  # noqa: PTH207
        listed = self._listing(
            name
            for name in found
            if any(fnmatchcase(name.rpartition("/")[2], last + end) for end in ("", *COMPRESSED))
        )
        if not listed:
            raise FileNotFoundError("no file has such a name")
        return listed

    def neighbours(self, inodes: Collection[int]) -> Listing:
        """The files beside the log that have its stem in their names, or one of `inodes`."""
        with suppress(OSError), os.scandir(self.path.parent) as entries:
            return self._listing(
                str(self._given.with_name(entry.name))
                for entry in entries
                if entry.name != self.path.name
                and (self.path.stem in entry.name or entry.inode() in inodes)
            )
        return {}

    def is_rotation(self, name: bytes) -> bool:
        """Whether only a rotation would be called so: log.csv.1, log-20260131.csv.gz."""
        return bool(self._rotation.fullmatch(self.path_of(name).name))

    def rank(self, name: bytes) -> tuple[int, bytes]:
        """Lower for an older file, going by the name alone: log.2 is older than log.1."""
        number = None if self.is_pattern else re.search(rb"\.(\d{1,4})(\.[a-z]\w*)?$", name)
        return -int(number[1]) if number else 0, name

    def _listing(self, names: Iterable[str]) -> Listing:
        found = {}
        for name in names:
            with suppress(OSError):
                if stat.S_ISREG((status := (self._folder / name).stat()).st_mode):
                    found[os.fsencode(name)] = status
        oldest_first = sorted(found, key=lambda name: (found[name].st_mtime_ns, self.rank(name)))
        return {name: found[name] for name in oldest_first}


def numbered_alike(one: bytes, other: bytes) -> bool:
    """Whether the names differ only in a count or a date, and in compression."""

    def form(name: bytes) -> str:
        plain = re.sub(_PACKED + "$", "", os.fsdecode(name))
        return re.sub(r"\d+", lambda digits: "0" if len(digits[0]) < 4 else "00", plain)

    return form(one) == form(other)
