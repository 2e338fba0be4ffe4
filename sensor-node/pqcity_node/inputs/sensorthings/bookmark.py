"""What the node remembers of a file, and the source name that the file's readings go by.

The name is part of each reading's identity, so it outlasts growth, edits, rotation, a move and a
replacement card. It is `file-ROW-PATH`, from hashes of the first row and of the path. The first
release used `file-ROWS`, a hash of the whole first chunk, and such names are still recognised.
All that is remembered is kept as cursors, under names that no source has.

A copy of under 1,000 rows that grows beside its original gets a name of its own.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event

from msgspec import Raw, Struct, msgpack, structs

from ...outbox.sink import Sink
from ...readings.items import Item
from ...readings.jsontext import Malformed, members, text_of
from ..base.handover import CHUNK_READINGS, hand_over
from .address import Address
from .saved import Rows, SavedFile
from .series import Described

PREFIX = "file-"


class Bookmark(Struct):
    name: str
    path: bytes
    first_row: str  # a digest
    rows: int = 0  # that have been captured
    checksum: int = 0  # of those rows
    digest: bytes = b""  # what the second release kept instead
    earliest: float | None = None  # of their times
    latest: float | None = None
    torn: int = 0  # lines that were counted as lost
    last_time: float | None = None  # of the last row
    newest: float | None = None  # what `latest` was after the last pass
    restarted: bool = False  # its ids have been seen to start over
    original: bytes | None = None  # the path of the file that this one seems to be a copy of

    def is_start_of(self, rows: Rows) -> bool:
        """Whether `rows` begin with those that were captured, which are then skipped."""
        return rows.skip(self.rows, self.checksum, self.digest)


class Bookmarks:
    """For the file at one path. `given` is the name in its settings, if it has one."""

    def __init__(self, path: Path, given: str | None, sink: Sink, stop: Event) -> None:
        self._path, self._given, self._sink, self._stop = bytes(path.resolve()), given, sink, stop
        digest = _digest(self._path + b"\0" + (given or "").encode())
        self._key, self._series_key = f"bookmark-{digest}", f"described-{digest}"

    def load(self) -> Bookmark | None:
        return self._load(self._key)

    def save(self, mark: Bookmark, captured_any: bool) -> None:
        self._set(self._key, msgpack.encode(mark))
        self._set(_slot(mark.first_row), self._key.encode())
        if captured_any or not self._last_writer(mark.name):
            self._set(_writer_key(mark.name), self._key.encode())

    def described(self) -> Described:
        """What the file has said of its series, which a later line may only add to."""
        return msgpack.decode(self._sink.cursor(self._series_key) or b"\x80", type=Described)

    def save_described(self, described: Described) -> None:
        self._set(self._series_key, msgpack.encode(described))

    def is_last_writer(self, mark: Bookmark) -> bool:
        """If not, another file has replaced some of this one's readings."""
        return self._sink.cursor(_writer_key(mark.name)) == self._key.encode()

    def is_another_log(self, mark: Bookmark) -> bool:
        """For a file that has grown: whether it only began as its supposed original does."""
        return bool(mark.original and mark.rows < CHUNK_READINGS and _exists(mark.original))

    def begin(self, first: list[Item], name: str | None = None) -> Bookmark:
        """Under a name of its own, unless one is given."""
        row = _digest(first[0].record.body)
        return Bookmark(name or f"{PREFIX}{row}-{_digest(self._path)[:8]}", self._path, row)

    def identify(self, saved: SavedFile, first: list[Item]) -> Bookmark:
        """The bookmark to go on from, for a file that is new or was not merely appended to."""
        mark, name = self.load(), self._given or _service_of(first[0])
        if name:
            return mark if mark and mark.name == name else self.begin(first, name)
        content = PREFIX + _digest(b"".join(item.record.body for item in first))
        name = self._alias(content)
        if mark and mark.name.startswith(PREFIX) and name in (None, mark.name):
            return mark
        if name := name or self._alias("path-" + _digest(self._path)):
            writer = self._last_writer(name)
            return self._copy_of(writer) if writer else self.begin(first, name)
        mark = self._moved_or_copied(saved, first) or self.begin(first, self._delivered(first))
        self._set(content, mark.name.encode())
        return mark

    def _moved_or_copied(self, saved: SavedFile, first: list[Item]) -> Bookmark | None:
        own = self.begin(first)
        other = self._load(self._alias(_slot(own.first_row)))
        if not other or not other.name.startswith(PREFIX) or own.name in self._sink.delivered():
            return None
        with saved.rows() as rows:
            mark = self._copy_of(other)
            if mark.is_start_of(rows) and not (any(rows) and self.is_another_log(mark)):
                return mark
        return None

    def _copy_of(self, other: Bookmark) -> Bookmark:
        original = other.original if other.path == self._path else other.path
        return structs.replace(other, path=self._path, original=original)

    def _delivered(self, first: list[Item]) -> str | None:
        """The name that an earlier card gave this file, unless another file here has taken it."""
        for name in _candidates(self.begin(first).name, first, dict(self._sink.delivered())):
            writer = self._last_writer(name)
            if not writer or not _exists(writer.path):
                return name
        return None

    def _last_writer(self, name: str) -> Bookmark | None:
        mark = self._load(self._alias(_writer_key(name)))
        return mark if mark and mark.name == name else None

    def _load(self, key: str | None) -> Bookmark | None:
        saved = key and self._sink.cursor(key)
        return msgpack.decode(saved, type=Bookmark) if saved else None

    def _alias(self, key: str) -> str | None:
        return (self._sink.cursor(key) or b"").decode() or None

    def _set(self, key: str, value: bytes) -> None:
        hand_over(self._sink, self._stop, key, [], value)


def _candidates(own: str, first: list[Item], delivered: dict[str, float]) -> Iterator[str]:
    """The delivered names that may be this file's, the surest first."""
    running, beginnings = hashlib.sha256(), []
    for item in first:
        running.update(item.record.body)
        beginnings.append(PREFIX + running.hexdigest()[:16])
    yield from (name for name in (own, *reversed(beginnings)) if name in delivered)
    row, _, path = own.rpartition("-")
    latest_first = sorted(delivered, key=delivered.__getitem__, reverse=True)
    # Edited or rotated at this path. If all its rows are later, its ids may have started again.
    earliest = min((item.time for item in first if item.time is not None), default=0)
    at_path = (n for n in latest_first if n.startswith(PREFIX) and n.endswith(f"-{path}"))
    yield from (name for name in at_path if earliest <= delivered[name])
    yield from (name for name in latest_first if name.startswith(f"{row}-"))  # moved


def _service_of(item: Item) -> str | None:
    """The name of the service that the observation links to, unless that is on loopback."""
    with suppress(Malformed, ValueError):
        link = text_of(members(Raw(item.record.body)).get("@iot.selfLink"))
        if "://" in link and not (address := Address(link)).loopback:
            return address.service
    return None


def _exists(path: bytes) -> bool:
    return os.access(path, os.F_OK)


def _slot(first_row: str) -> str:
    """Where the last file with this first row is noted. There are only 4,096 slots, so that a
    file that is rewritten every minute cannot fill the outbox with them."""
    return "first-" + first_row[:3]


def _writer_key(name: str) -> str:
    return "writer-" + _digest(name.encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
