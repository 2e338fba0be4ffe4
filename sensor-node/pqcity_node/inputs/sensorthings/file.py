"""A saved response or a log of JSON Lines as a source.

Of JSON Lines in UTF-8, only what is appended is parsed. An unfinished last line counts as lost
after six polls, or at once under `--once`.

A replacement card learns a file's name from the server. It recognises a name of the first release
only while the file still begins as it did.
"""

import logging
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from threading import Event

from msgspec import Struct, msgpack, structs

from pqcity_core.errors import PqcityError

from ...outbox.sink import Sink
from ...readings.items import Item, series_items
from ...readings.unusable import Unusable
from ..base.files.follower import Follower
from ..base.files.matching import Recognise
from ..base.files.names import Names
from ..base.files.snapshot import Snapshot
from ..base.files.trail import SKIPPED_BYTES, Place
from ..base.files.visit import CANNOT_READ, Visit
from ..base.handover import chunks, hand_over
from ..base.tally import count_unusable
from . import components, reused_ids
from .bookmark import PREFIX, Bookmark, Bookmarks
from .comparison import Comparison
from .saved import Rows, SavedFile, open_saved
from .series import Described
from .settings import SensorThingsSettings

log = logging.getLogger(__name__)

UNFINISHED_POLLS = 6  # with no change, before an unfinished last line counts as lost
READINGS_A_COMMIT = 2_500  # the disk's flush costs as much as reading some hundreds


class Progress(Struct, array_like=True):
    """The follower keeps this with each file's place."""

    mark: Bookmark
    datastreams: str  # that were wanted
    torn: int | None  # lines before the place. None if a pass cannot go on from there


class FileSource:
    """The source, and the follower's `Format` for it."""

    def __init__(self, config: SensorThingsSettings, folder: Path) -> None:
        self._config, self._names = config, Names(folder, config.url)
        self._path, self._wanted = self._names.path, set(map(str, config.datastreams))
        self.name = config.name or str(self._path)[-200:]  # for errors; readings use a bookmark's
        self.settings = _digest(*sorted(self._wanted))
        self._waits: dict[tuple[int, int], int] = {}  # polls, by the inode and size of a file

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        cursor = "files-" + _digest(str(self._path.absolute()), self._config.name or "")
        follower = Follower(self.name, cursor, self._names, self)
        follower.run(sink, stop, once, self._config.poll_seconds)

    def check(self) -> str:
        try:
            with (
                self._names.open_newest() as file,
                open_saved(file, self._wanted) as saved,
                saved.rows() as rows,
            ):
                count = sum(1 for _ in rows)
                found = f"{file.path} holds {count:,} observation{'s' * (count != 1)}"
                if tear := rows.lines.first_tear:
                    found += f"; unreadable lines: {rows.lines.torn:,}, as {saved.explain(tear)}"
        except OSError as error:
            raise self.unreadable(error) from None
        return found

    def read(self, visit: Visit) -> bool:
        bookmarks = Bookmarks(self._path, self._config.name, visit.sink, visit.stop)
        if not visit.file.size and (bookmarks.load() or self._names.is_pattern):
            return True  # a log is empty just after its rotation
        version = visit.file.status.st_ino, visit.file.size
        waits = self._waits.pop(version, 0)
        is_final = visit.once or visit.final or waits >= UNFINISHED_POLLS
        try:
            with open_saved(visit.file, self._wanted) as saved:
                reading = _Reading(visit, saved, bookmarks, self.settings, is_final)
                reading.run(is_named=bool(self._config.name))
        except sqlite3.Error as error:
            raise OSError(str(error)) from None
        except PqcityError as error:
            if _begins_a_line(visit):
                return False
            if not visit.final:
                raise
            count_unusable(visit.sink, self.name, [Unusable(str(error))])
            return True
        if reading.uncounted:
            self._waits = dict(list(self._waits.items())[-100:]) | {version: waits + 1}
        return not reading.uncounted

    def released(self, sink: Sink, stop: Event) -> tuple[bytes, Recognise] | None:
        mark = Bookmarks(self._path, self._config.name, sink, stop).load()
        return (b"", lambda file: _place_of(mark, file, self._wanted)) if mark else None

    def unreadable(self, error: OSError) -> PqcityError:
        return PqcityError(
            f"{CANNOT_READ} {error.filename or self._path}: {error.strerror or error}. "
            "Give a saved response, or a URL that starts with http:// or https://."
        )


def _begins_a_line(visit: Visit) -> bool:
    """Whether a log of lines has been rotated, and its writer is in the new one's first line."""
    was_lines = visit.state and msgpack.decode(visit.state, type=Progress).torn is not None
    is_open = not (visit.final or visit.is_still)
    return bool(was_lines) and is_open and b"\n" not in visit.file.read(0, SKIPPED_BYTES)


def _place_of(mark: Bookmark, file: Snapshot, wanted: Collection[str]) -> Place | None:
    """A bookmark counts rows and not bytes, so the place only says which file it is."""
    with suppress(PqcityError), open_saved(file, wanted) as saved, saved.rows() as rows:
        if mark.is_start_of(rows):
            place = Place(state=msgpack.encode(Progress(mark, "", None)))
            place.move(file, min(file.size, SKIPPED_BYTES))
            return place
    return None


class _Reading:
    """Brings the sink up to date with one file, once."""

    def __init__(
        self, visit: Visit, saved: SavedFile, bookmarks: Bookmarks, datastreams: str, is_final: bool
    ) -> None:
        self.uncounted = False  # an unfinished last line has yet to be counted as lost
        self._visit, self._sink, self._saved, self._bookmarks = visit, visit.sink, saved, bookmarks
        self._datastreams, self._is_final = datastreams, is_final

    def run(self, is_named: bool) -> None:
        visit, bookmarks = self._visit, self._bookmarks
        own = msgpack.decode(visit.state, type=Progress) if visit.offset else None
        mark = own.mark if own else bookmarks.load()
        as_new, sent = False, Described()
        with self._saved.rows() as rows:
            if own and own.torn is not None and own.datastreams == self._datastreams:
                goes_on, sent = True, bookmarks.described()
                rows.resume(visit.offset, own.mark.rows, own.mark.checksum, own.torn)
                rows.reader.described = dict(sent)
                rows.reader.earlier = lambda item: self._sink.earlier(own.mark.name, [item])[0]
            else:
                goes_on = bool(mark and mark.is_start_of(rows))
            if mark and goes_on:
                added = list(islice(rows, 1))
                as_new = bool(added) and bookmarks.is_another_log(mark)
                if not as_new and bookmarks.is_last_writer(mark):
                    return self._capture(rows, chain(added, rows), mark, sent=sent)
        return self._read_whole(as_new, is_named)

    def _read_whole(self, as_new: bool, is_named: bool) -> None:
        saved = self._saved
        with saved.rows() as rows:
            first = next(chunks(rows))
            items: Iterable[Item] = chain(first, rows)
            blank = self._bookmarks.begin(first)
            mark = blank if as_new else self._bookmarks.identify(saved, first)
            is_new = not mark.rows and mark.name not in self._sink.delivered()
            if is_new and not any(self._sink.earlier(mark.name, first)):
                return self._capture(rows, items, mark)
            with saved.rows() as again, closing(Comparison(self._sink, mark, again)) as past:
                if not is_named and _ids_began_again(mark, past):
                    log.warning("%s: its ids began again, so it is %s", saved.path, blank.name)
                    return self._capture(rows, items, blank)
                if mark.first_row != blank.first_row:  # the torn lines that were counted are gone
                    mark.torn = min(mark.torn, again.lines.torn) if past.same else 0
                mark = structs.replace(mark, first_row=blank.first_row, earliest=None, latest=None)
                return self._capture(rows, past.without_history(items), mark, past.is_edit)

    def _capture(
        self,
        rows: Rows,
        items: Iterable[Item],
        mark: Bookmark,
        is_edit: reused_ids.IsEdit | None = None,
        sent: Described | None = None,
    ) -> None:
        """`items` are what is wanted of the rest of `rows`. The sink has the `sent` series."""
        new, sent, stop = 0, sent or {}, self._visit.stop
        items = components.split(items, keep_whole=True)
        for chunk in chain(chunks(items, READINGS_A_COMMIT), [[]]):
            # Descriptions go first, since a series' no-data value applies to what follows.
            changed = {s: info for s, info in rows.reader.described.items() if sent.get(s) != info}
            if changed:
                hand_over(self._sink, stop, mark.name, series_items(changed))
                sent |= changed
            distinct = reused_ids.set_apart(self._sink, mark, chunk, is_edit)
            new += hand_over(self._sink, stop, mark.name, distinct)
            known = [mark.earliest, mark.latest, *[item.time for item in chunk]]
            if times := [time for time in known if time is not None]:
                mark.earliest, mark.latest = min(times), max(times)
        self._count_torn(rows, mark)
        log.info("%s: observations read: %d, new: %d", self._saved.path, rows.count, new)
        mark.rows, mark.checksum, mark.digest = rows.count, rows.checksum, b""
        mark.newest = mark.latest
        self._bookmarks.save_described(sent)
        self._bookmarks.save(mark, captured_any=new > 0)
        offset, torn = self._visit.file.size, None
        if rows.is_lines and self._saved.in_place:
            offset, torn = rows.lines.end, rows.lines.torn_before_end
        self._visit.save([], offset, msgpack.encode(Progress(mark, self._datastreams, torn)))

    def _count_torn(self, rows: Rows, mark: Bookmark) -> None:
        """A line that was counted and has since been completed is taken back."""
        lines, saved = rows.lines, self._saved
        self.uncounted = lines.unfinished and not self._is_final
        torn = lines.torn - self.uncounted
        if torn > mark.torn and lines.first_tear:
            cause = saved.explain(lines.first_tear)
            log.warning("%s: lines counted as lost: %d, as %s", saved.path, torn, cause)
        if torn != mark.torn:
            self._sink.count_lost(torn - mark.torn, f"{saved.path} has lines that are not JSON")
            mark.torn = torn


def _ids_began_again(mark: Bookmark, past: Comparison) -> bool:
    """Whether known ids stand on rows that are all later than what the file held."""
    if not mark.name.startswith(PREFIX) or not past.known or past.same or mark.restarted:
        return False
    if mark.earliest is None or mark.latest is None or past.earliest is None:
        return False
    return mark.earliest < mark.latest < past.earliest


def _digest(*words: str) -> str:
    return sha256("\0".join(words).encode(errors="surrogateescape")).hexdigest()[:16]
