"""Shows a format each stretch of a source's files once, oldest first.

A format may be shown rows again, after a crash or a rewrite. It gives its items keys, so that the
outbox takes none twice.
"""

import logging
import os
import time
from contextlib import ExitStack, suppress
from threading import Event

from pqcity_core.errors import PqcityError

from ....outbox.sink import Sink
from ....readings.items import Item
from ....readings.unusable import Unusable
from ..handover import Stopped, hand_over
from ..tally import count_unusable
from .matching import Matching, waiting_in
from .names import Names
from .snapshot import COMPRESSED, Changed, Damaged, Snapshot, open_snapshot
from .trail import Place, Trail, Version
from .visit import Format, RowsWait, Visit, is_still

log = logging.getLogger(__name__)
FINAL_NS = 86_400 * 10**9  # a pattern's file is closed once another is this much newer
ATTEMPTS = 5  # in one poll, at files that change while they are read
# A file that grows gets a look at its edges. All that was read is compared at this pace, which
# finds an edit further up.
COMPARED_AT_ONCE, COMPARED_PER_SECOND = 250_000, 100_000  # bytes


class Follower:
    def __init__(self, source: str, cursor: str, names: Names, format: Format) -> None:
        """`source` is the name for errors and losses, and `cursor` the one for places and items."""
        self._source, self._cursor, self._names, self._format = source, cursor, names, format

    def run(self, sink: Sink, stop: Event, once: bool, interval: float) -> None:
        self._sink, self._stop, self._once = sink, stop, once
        self._compared: dict[bytes, float] = {}  # when each file last was, in full
        self._glanced: set[bytes] = set()  # files that were read since
        self._stopped: tuple[Version, PqcityError] | None = None
        self._is_first_poll, reported = True, None
        with suppress(Stopped):
            while not stop.is_set():
                problem = self._attempt()
                sink.report(self._source, problem)
                if once and problem:
                    raise PqcityError(problem)
                if once:
                    return
                if problem and problem != reported:
                    log.warning("%s", problem)
                reported = problem
                stop.wait(interval)

    def _attempt(self) -> str | None:
        for _ in range(ATTEMPTS):
            try:
                self._poll()
            except Changed:
                self._compared.clear()
            except OSError as error:
                return str(self._format.unreadable(error))
            except PqcityError as error:
                return str(error)
            else:
                return None
        return f"{self._names.path} keeps being rewritten while it is read."

    def _poll(self) -> None:
        self._saved = self._sink.cursor(self._cursor)
        trail = Trail.decode(self._saved)
        path, is_new = os.fsdecode(self._names.live), trail is None
        self._trail = trail = trail or Trail(path)
        if is_moved := trail.path != path:
            former = trail.places.get(os.fsencode(trail.path))
            places = {self._names.live: former} if former else trail.places
            self._trail = trail = Trail(path, trail.settings, places, trail.latest)
        if trail.settings != self._format.settings:
            trail.settings = self._format.settings
            for place in trail.places.values():
                place.done = place.skipped
        if self._names.is_pattern:
            self._poll_pattern(is_new)
        else:
            self._poll_log(is_new, is_moved)
        self._is_first_poll = False

    def _poll_pattern(self, is_new: bool) -> None:
        self._listed = listed = self._names.matching()
        if is_new and (released := self._format.released(self._sink, self._stop)):
            for name in reversed(listed):
                with open_snapshot(self._names.path_of(name)) as file:
                    if place := released[1](file):
                        self._trail.places[name] = place
                        break
        matching = Matching(self._names, self._trail)
        names = matching.pattern(listed, self._keeps_place)
        self._commit(matching.losses)
        newest = max(status.st_mtime_ns for status in listed.values())
        for name in names:
            self._visit_listed(name, final=listed[name].st_mtime_ns < newest - FINAL_NS)

    def _poll_log(self, is_new: bool, is_moved: bool) -> None:
        names, trail = self._names, self._trail
        with ExitStack() as stack:
            live, missing = None, None
            try:
                if self._is_idle():
                    return
                live = stack.enter_context(open_snapshot(names.path))
            except FileNotFoundError as error:
                missing = error
            inodes = {place.version.inode for place in trail.places.values()}
            self._listed = listed = names.neighbours(inodes)
            if is_new or is_moved:
                released = self._format.released(self._sink, self._stop) if is_new else None
                delivered = self._sink.delivered().get(self._source)
                Matching(names, trail).begin(live, listed, released and released[1], delivered)
                if released and all(place.skipped for place in trail.places.values()):
                    trail.places[names.live] = Place(state=released[0])
            matching = Matching(names, trail)
            if live and self._holds(names.live, live):
                rotated = [n for n in listed if n in trail.places and self._keeps_place(n)]
            else:
                rotated = matching.rotations(live, listed)
            self._commit(matching.losses)
            for name in rotated:
                self._visit_listed(name, final=is_still(listed[name]) or bool(live and live.size))
            if live:
                self._visit(names.live, live, final=False)
            elif missing and all(trail.places[name].skipped for name in rotated):
                raise missing

    def _is_idle(self) -> bool:
        """Whether the log, and the rotated files that are not skipped, are as they were read."""
        with suppress(FileNotFoundError):
            return self._names.live in self._trail.places and not any(
                self._is_due(name, self._names.path_of(name).stat())
                for name, place in self._trail.places.items()
                if not place.skipped
            )
        return False

    def _is_due(self, name: bytes, status: os.stat_result) -> bool:
        place = self._trail.places.get(name)
        if not place or not place.done or place.version != Version.of(status):
            return not (place and place.skipped)
        if self._is_first_poll and name == self._names.live:
            return True
        return name in self._glanced and self._may_compare(name, place)

    def _may_compare(self, name: bytes, place: Place) -> bool:
        waited = time.monotonic() - self._compared.get(name, float("-inf"))
        return place.offset <= COMPARED_AT_ONCE + COMPARED_PER_SECOND * waited

    def _holds(self, name: bytes, file: Snapshot) -> bool:
        if not (place := self._trail.places.get(name)):
            return False
        grown = file.status.st_ino == place.version.inode and file.size > place.version.size
        same = place.version == Version.of(file.status)
        thorough = not (grown or same) or self._may_compare(name, place)
        if thorough:
            self._compared[name] = time.monotonic()
            self._glanced.discard(name)
        return place.is_in(file, thorough)

    def _keeps_place(self, name: bytes) -> bool:
        place, status = self._trail.places[name], self._listed[name]
        if not place.offset or not self._is_due(name, status):
            return True
        with suppress(OSError), open_snapshot(self._names.path_of(name)) as file:
            return self._holds(name, file)
        return False

    def _visit_listed(self, name: bytes, final: bool) -> None:
        status, path = self._listed[name], self._names.path_of(name)
        if not self._is_due(name, status):
            return
        try:
            with open_snapshot(path) as file:
                place = self._trail.places.get(name)
                if place and place.offset and not place.is_in(file, thorough=False):
                    raise Changed
                self._visit(name, file, final or path.suffix in COMPRESSED)
        except FileNotFoundError:
            raise Changed from None
        except Damaged as error:
            if is_still(status):  # or else it is still being compressed
                self._trail.places[name] = Place(version=Version.of(status), done=True)
                self._commit([Unusable(f"{path}: {error}")])

    def _visit(self, name: bytes, file: Snapshot, final: bool) -> None:
        trail, version = self._trail, Version.of(file.status)
        if self._stopped and self._stopped[0] == version:
            raise self._stopped[1].with_traceback(None)
        place = trail.places.setdefault(name, Place())
        if place.version != version:
            self._glanced.add(name)
        elif place.done and not self._is_first_poll:
            return
        place.version, place.done, place.waiting = version, False, None

        def save(items: list[Item], offset: int, state: bytes) -> None:
            place.move(file, offset)
            place.state = trail.latest = state
            place.done = offset == file.size  # which saves a second write, if it proves right
            self._save(items)

        others = [one.state for one in trail.places.values() if one.state and one is not place]
        visit = Visit(
            self._sink,
            self._stop,
            self._once,
            file,
            place.offset,
            state=place.state or trail.latest,
            rewritten=bool(place.state and not place.offset),
            final=final,
            in_pattern=self._names.is_pattern,
            others=others if self._names.is_pattern else [],
            save=save,
        )
        try:
            place.done = self._format.read(visit)
        except PqcityError as error:
            self._stopped, place.done = (version, error), False
            if isinstance(error, RowsWait) and trail.latest:
                place.waiting = waiting_in(file, place.offset)
            self._save([])
            raise
        trail.give_up_oldest(self._listed, keep=self._names.live)
        self._glanced &= trail.places.keys()
        self._compared = {n: at for n, at in self._compared.items() if n in trail.places}
        self._save([])

    def _commit(self, losses: list[Unusable]) -> None:
        count_unusable(self._sink, self._source, losses)
        self._save([])

    def _save(self, items: list[Item]) -> None:
        if (cursor := self._trail.encode()) != self._saved or items:
            hand_over(self._sink, self._stop, self._cursor, items, cursor)
            self._saved = cursor
