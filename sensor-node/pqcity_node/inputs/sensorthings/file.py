"""A saved response or a log as a source. It is read again whenever it changes."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from threading import Event

from msgspec import structs

from pqcity_core.errors import PqcityError

from ...outbox.sink import Sink
from ...readings.items import Item, series_items
from ..base.handover import Stopped, chunks, hand_over
from . import components
from .bookmark import PREFIX, Bookmark, Bookmarks
from .comparison import Comparison
from .rotation import numbered_alike, rotated_files
from .saved import Rows, SavedFile, open_saved
from .series import Described
from .settings import SensorThingsSettings

log = logging.getLogger(__name__)

UNFINISHED_POLLS = 6  # with no change, before an unfinished last line counts as lost


class FileSource:
    def __init__(self, config: SensorThingsSettings, folder: Path) -> None:
        self._config = config
        self._path = folder / Path(config.url).expanduser()
        self.name = config.name or str(self._path)[-200:]  # for errors; readings use a bookmark's

    def run(self, sink: Sink, stop: Event, once: bool) -> None:
        captured, unchanged, unfinished = None, 0, False
        while not stop.is_set():
            try:
                version = self._version()
                unchanged = unchanged + 1 if version == captured else 0
                if not unchanged or (unfinished and unchanged >= UNFINISHED_POLLS):
                    unfinished = _Reading(self._config, self._path, sink, stop, once).run()
                    captured = version
                sink.report(self.name, None)
            except Stopped:
                return
            except PqcityError as error:
                sink.report(self.name, str(error))
                if once:
                    raise
            if once:
                return
            stop.wait(self._config.poll_seconds)

    def check(self) -> str:
        wanted = set(map(str, self._config.datastreams))
        with open_saved(self._path, wanted) as saved, saved.rows() as rows:
            count = sum(1 for _ in rows)
            found = f"{self._path} holds {count:,} observation{'s' * (count != 1)}"
            if tear := rows.lines.first_tear:
                found += f"; unreadable lines: {rows.lines.torn:,}, as {saved.explain(tear)}"
        return found

    def _version(self) -> tuple[int, ...]:
        with suppress(OSError):  # reading it will say what is wrong
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()


class _Reading:
    """Brings the sink up to date with the file, once."""

    def __init__(
        self, config: SensorThingsSettings, path: Path, sink: Sink, stop: Event, once: bool
    ):
        self._path, self._sink, self._stop, self._once = path, sink, stop, once
        self._wanted, self._is_named = set(map(str, config.datastreams)), bool(config.name)
        self._bookmarks = Bookmarks(path, config.name, sink, stop)
        self._uncounted = False

    def run(self) -> bool:
        """Whether an unfinished last line has yet to be counted."""
        mark = self._bookmarks.load()
        if not mark or not self._read_appended(self._path, mark):
            if mark:
                self._read_rotated(mark)
            with open_saved(self._path, self._wanted) as saved:
                if len(saved.text) or not mark:  # a log is empty just after its rotation
                    self._read_whole(saved)
        return self._uncounted

    def _read_rotated(self, mark: Bookmark) -> None:
        """Reads the old log's tail, and any logs that came and went after it."""
        files = iter(rotated_files(self._path, mark))
        for old in files:
            is_own_source = Bookmarks(old, None, self._sink, self._stop).load()
            if not is_own_source and self._read_appended(old, mark):
                for later in (file for file in files if numbered_alike(file, old)):
                    try:
                        with open_saved(later, self._wanted) as saved:
                            self._read_whole(saved)
                    except PqcityError as error:
                        log.warning("%s", error)

    def _read_appended(self, path: Path, mark: Bookmark) -> bool:
        """False if the file does not begin with the rows that were captured, or is unreadable."""
        if not path.is_file():  # a pipe can be read only once
            return False
        with suppress(PqcityError), open_saved(path, self._wanted) as saved, saved.rows() as rows:
            if not rows.skip(mark.rows, mark.digest):
                return False
            added = list(islice(rows, 1))
            if added and self._bookmarks.is_another_log(mark):
                self._read_whole(saved, as_new=True)
            elif not self._bookmarks.is_last_writer(mark):
                self._read_whole(saved)
            else:
                self._capture(saved, rows, chain(added, rows), mark)
            return True
        return False

    def _read_whole(self, saved: SavedFile, as_new: bool = False) -> None:
        with saved.rows() as rows:
            first = next(chunks(rows))
            items: Iterable[Item] = chain(first, rows)
            blank = self._bookmarks.begin(first)
            mark = blank if as_new else self._bookmarks.identify(saved, first)
            is_new = not mark.rows and mark.name not in self._sink.delivered()
            if is_new and not any(self._sink.earlier(mark.name, first)):
                return self._capture(saved, rows, items, mark)
            with saved.rows() as again, closing(Comparison(self._sink, mark.name, again)) as past:
                if self._ids_began_again(mark, past):
                    log.warning("%s: its ids began again, so it is %s", saved.path, blank.name)
                    return self._capture(saved, rows, items, blank)
                if mark.first_row != blank.first_row:  # the torn lines that were counted are gone
                    mark.torn = min(mark.torn, again.lines.torn) if past.same else 0
                mark = structs.replace(mark, first_row=blank.first_row, earliest=None, latest=None)
                return self._capture(saved, rows, past.without_history(items), mark)

    def _ids_began_again(self, mark: Bookmark, past: Comparison) -> bool:
        """Whether known ids stand on rows that are all later than what the file held."""
        if self._is_named or not mark.name.startswith(PREFIX) or not past.known or past.same:
            return False
        if mark.earliest is None or mark.latest is None or past.earliest is None:
            return False
        return mark.earliest < mark.latest < past.earliest

    def _capture(self, saved: SavedFile, rows: Rows, items: Iterable[Item], mark: Bookmark) -> None:
        """`items` are what is wanted of the rest of `rows`."""
        new, sent = 0, Described()
        for chunk in chain(chunks(components.split(items, keep_whole=True)), [[]]):
            # Descriptions go first, since a series' no-data value applies to what follows.
            changed = {s: info for s, info in rows.reader.described.items() if sent.get(s) != info}
            if changed:
                hand_over(self._sink, self._stop, mark.name, series_items(changed))
                sent |= changed
            new += hand_over(self._sink, self._stop, mark.name, chunk)
            known = (mark.earliest, mark.latest, *(item.time for item in chunk))
            if times := [time for time in known if time is not None]:
                mark.earliest, mark.latest = min(times), max(times)
        self._count_torn(saved, rows, mark)
        mark.rows, mark.digest = rows.count, rows.digest()
        mark.inode, mark.modified = saved.status.st_ino, saved.status.st_mtime_ns
        self._bookmarks.save(mark, captured_any=new > 0)
        log.info("%s: observations read: %d, new: %d", saved.path, rows.count, new)

    def _count_torn(self, saved: SavedFile, rows: Rows, mark: Bookmark) -> None:
        """A line that was counted and has since been completed is taken back."""
        lines, is_rotated = rows.lines, saved.path != self._path
        is_final = self._once or is_rotated or saved.status.st_mtime_ns == mark.modified
        self._uncounted = lines.unfinished and not is_final
        torn = lines.torn - self._uncounted
        if torn > mark.torn and lines.first_tear:
            cause = saved.explain(lines.first_tear)
            log.warning("%s: lines counted as lost: %d, as %s", saved.path, torn, cause)
        if torn != mark.torn:
            self._sink.count_lost(torn - mark.torn)
            mark.torn = torn
