"""Works out what has become of each file that was being read, and which files are new.

A file is known by the bytes that were read from it, so any name and any compression will do.
"""

import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import structs

from ....readings.unusable import Unusable
from .names import Listing, Names, numbered_alike
from .snapshot import BLOCK_BYTES, Changed, Damaged, Snapshot, open_snapshot
from .trail import MAX_PLACES, SKIPPED_BYTES, Place, Trail, Version, Waiting

SLACK_NS = 2 * 10**9  # a compressed copy may keep its time only to the second
Recognise = Callable[[Snapshot], Place | None]


class Matching:
    """Brings `trail.places` in line with the folder, and notes the `losses` that show."""

    def __init__(self, names: Names, trail: Trail) -> None:
        self.losses: list[Unusable] = []
        self._names, self._trail = names, trail
        self._before = dict(trail.places)
        self._found: set[bytes] = set()  # the former names of places that a file goes on from

    def begin(
        self,
        live: Snapshot | None,
        listed: Listing,
        recognise: Recognise | None,
        delivered: float | None,
    ) -> None:
        """Skips what was rotated before the source first ran: before the file that an earlier
        release was in, which `recognise` finds, or before what an earlier card `delivered`."""
        places, older = self._trail.places, list(listed)
        if recognise and live and (place := recognise(live)):
            places[self._names.live] = place
        elif recognise:
            for name in reversed(listed):
                with suppress(OSError), open_snapshot(self._names.path_of(name)) as file:
                    if place := recognise(file):
                        places[name], older = place, older[: older.index(name)]
                        places |= {later: Place() for later in self._alike_after(name, listed)}
                        break
        older = list(filter(self._names.is_rotation, older))
        if delivered is not None and not recognise:
            older = [name for name in older if listed[name].st_mtime < delivered]
        for name in older[:-MAX_PLACES]:
            self._trail.horizon.cover(name, listed[name])
        places |= {name: self._skipped(name) for name in older[-MAX_PLACES:]}

    def rotations(self, live: Snapshot | None, listed: Listing) -> list[bytes]:
        """For a log that does not go on from its place. Gives the files to read before it."""
        names, places = self._names, {}
        former = self._before.get(names.live, Place())
        for name, status in listed.items():
            recent = status.st_mtime_ns >= former.version.modified - SLACK_NS
            if names.is_rotation(name) or name in self._before or (recent and former.offset):
                new = names.is_rotation(name) and status.st_mtime_ns > self._trail.horizon.newest[0]
                with suppress(Damaged):  # whoever reads it will say so
                    if place := self._renamed(listed, name) or (
                        (new or recent) and self._continued(name, self._before)
                    ):
                        places[name] = place
                if new or self._before.get(name) == Place():
                    places.setdefault(name, Place())
        heirs = [n for n, p in places.items() if p.offset and p.checksum == former.checksum]
        for name in heirs:
            for later in self._alike_after(name, listed):
                places.setdefault(later, Place())
            for earlier in list(listed)[: list(listed).index(name)]:
                # Its time and its name both put it before what was read: it has been put back.
                if places.get(earlier) == Place() and names.rank(earlier) < names.rank(name):
                    places[earlier] = self._skipped(earlier)
        unseen = [name for name, place in places.items() if place == Place()]
        if former.waiting and any(self._has_line(name, former.waiting.last) for name in unseen):
            self._found.add(names.live)  # it was stopped at its top, so it has no place to match
        if unseen and former.offset and not heirs and not former.waiting:
            self.losses.append(Unusable(f"{names.path} was rotated away before its end was read"))
        rotated = unseen or any(map(names.is_rotation, heirs)) or (heirs and not live)
        own = {names.live: Place() if rotated else self._rewritten(names.live, live)}
        self._settle(places | own)
        return sorted((name for name in listed if name in places), key=lambda n: n not in heirs)

    def pattern(self, listed: Listing, holds: Callable[[bytes], bool]) -> list[bytes]:
        """Gives the files that are followed or new. `holds` says whether one kept its place."""
        places = {name: old for name, old in self._before.items() if name in listed and holds(name)}
        self._found |= places.keys()
        moved = {name: old for name, old in self._before.items() if name not in places}
        names = [*self._uncovered(listed), *(name for name in moved if name in listed)]
        for name in names if moved else ():
            with suppress(Damaged):
                if place := self._renamed(listed, name) or self._continued(name, moved):
                    places[name] = place
        for name in moved.keys() & listed.keys() - places.keys() - self._found:
            with suppress(Damaged), open_snapshot(self._names.path_of(name)) as file:
                places[name] = self._rewritten(name, file)
        self._settle(places)
        wanted = {*names, *places}
        return [name for name in listed if name in wanted]

    def _uncovered(self, listed: Listing) -> list[bytes]:
        """The files with no place that the horizon does not stand for."""
        horizon, new, old = self._trail.horizon, list[bytes](), list[bytes]()
        for name, status in listed.items():
            if name not in self._before:
                is_new = (status.st_mtime_ns, name) > horizon.newest or name > horizon.last_name
                (new if is_new else old).append(name)
        late = [name for name in old if listed[name].st_ctime_ns > horizon.changed]
        if len(late) == len(old) > MAX_PLACES:  # the folder was restored, or given a new owner
            for name in late:
                horizon.cover(name, listed[name])
            return new
        return late + new

    def _alike_after(self, name: bytes, listed: Listing) -> Iterable[bytes]:
        later = list(listed)[list(listed).index(name) + 1 :]
        return (n for n in later if self._names.is_rotation(n) or numbered_alike(n, name))

    def _renamed(self, listed: Listing, name: bytes) -> Place | None:
        version = Version.of(listed[name])
        for former, place in self._before.items():
            if place.version == version:
                self._found.add(former)
                return structs.replace(place)
        return None

    def _continued(self, name: bytes, places: dict[bytes, Place]) -> Place | None:
        """The furthest of the places that the file goes on from."""
        try:
            with open_snapshot(self._names.path_of(name)) as file:
                for former in sorted(places, key=lambda former: -places[former].offset):
                    if (place := places[former]).is_in(file):
                        self._found.add(former)
                        version = Version.of(file.status)
                        return structs.replace(place, version=version, done=place.skipped)
        except FileNotFoundError:
            raise Changed from None
        except PermissionError:
            if self._names.is_pattern or self._names.is_rotation(name):
                raise
        return None

    def _has_line(self, name: bytes, checksum: int) -> bool:
        with suppress(OSError), open_snapshot(self._names.path_of(name)) as file:
            return checksum in _line_checksums(file, 0)
        return False

    def _skipped(self, name: bytes) -> Place:
        place = Place(done=True, skipped=True)
        with suppress(OSError), open_snapshot(self._names.path_of(name), SKIPPED_BYTES) as file:
            place.version = Version.of(file.status)
            place.move(file, min(file.size, SKIPPED_BYTES))
        return place

    def _rewritten(self, name: bytes, file: Snapshot | None) -> Place:
        former = self._before.get(name, Place())
        place = Place(state=former.state)
        if former.waiting and file and former.waiting.last in _line_checksums(file, 0):
            self._found.add(name)
            place.waiting = former.waiting
        return place

    def _settle(self, places: dict[bytes, Place]) -> None:
        for name, place in self._before.items():
            if place.waiting and name not in self._found:
                reason = f"{self._names.path_of(name)} was replaced while the source was stopped"
                self.losses.append(Unusable(reason, count=place.waiting.lines))
        self._trail.places = places


def waiting_in(file: Snapshot, offset: int) -> Waiting | None:
    """From the start of a file, the first line is taken for a header."""
    count = last = 0
    for checksum in _line_checksums(file, offset):
        count, last = count + 1, checksum
    return Waiting(max(1, count - (not offset)), last) if count else None


def _line_checksums(file: Snapshot, offset: int) -> Iterable[int]:
    stream = file.stream(offset)
    lines = iter(lambda: stream.readline(BLOCK_BYTES), b"")
    return (zlib.crc32(line.strip()) for line in lines if line.strip() and line.endswith(b"\n"))
