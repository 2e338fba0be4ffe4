"""Answers a fetch with a piece of a release.

A node gets only the release that it is offered, each fetch is answered once, and the rates keep
the writer free for readings.
"""

from collections import defaultdict

from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.opening import VerifiedFetch
from pqcity_core.protocol.pieces import Fetch, Piece, seal_piece
from pqcity_core.rate import Bucket

from ...store import Database, updates
from ..authority import Authority
from .shelf import Shelved, read_shelf

NODE_BYTES_A_SECOND, WORKER_BYTES_A_SECOND = 2_000_000, 8_000_000
BURST_SECONDS = 2
FETCH_BYTES = 4000  # what a fetch is charged beside its piece
WAIT_SECONDS = 1
MAX_CHANNELS = 10_000


class Pieces:
    def __init__(self, authority: Authority, db: Database) -> None:
        self._authority, self._db = authority, db
        self._rates = defaultdict[str, Bucket](lambda: _bucket(NODE_BYTES_A_SECOND))
        self._shared_rate = _bucket(WORKER_BYTES_A_SECOND)
        self._counters: dict[bytes, int] = {}  # of each channel's last fetch, the oldest first
        self._releases: dict[bytes, Shelved] = {}  # by id

    def answer(self, verified: VerifiedFetch) -> bytes:
        origin, fetch, channel, counter = verified
        if counter <= self._counters.get(channel.id, -1):
            raise Refused(Reason.DUPLICATE)
        self._counters.pop(channel.id, None)
        self._counters[channel.id] = counter
        if len(self._counters) > MAX_CHANNELS:
            del self._counters[next(iter(self._counters))]
        return seal_piece(self._piece(origin.node, fetch), channel.keys)

    def _piece(self, node: str, fetch: Fetch) -> Piece:
        now, cost = self._authority.clock.monotonic(), FETCH_BYTES + fetch.length
        asked = fetch.release, fetch.files[0], fetch.offset
        later = Piece(*asked, wait=WAIT_SECONDS)
        if not self._rates[node].take(now, cost):
            return later
        place = updates.place_of(self._db, node)
        if not place.version or place.offered != fetch.release:
            return Piece(*asked, withdrawn=True)
        if not self._shared_rate.take(now, cost):
            return later
        try:
            if fetch.release not in self._releases:
                shelved = read_shelf(self._authority.folder).get(place.version, {})
                self._releases |= {each.id: each for each in shelved.values()}
            parts = self._releases[fetch.release].read(fetch.files, fetch.offset, fetch.length)
        except (KeyError, FileNotFoundError):  # the plan will soon find it gone too
            self._releases.pop(fetch.release, None)
            return later
        return Piece(*asked, parts)


def _bucket(bytes_a_second: int) -> Bucket:
    return Bucket(BURST_SECONDS * bytes_a_second, bytes_a_second)
