"""Asks for one piece of a release at a time, on the channel. It takes frames and the time.

Receipts share the link with the pieces, so a piece is only as large as arrives in about a second.
"""

from collections.abc import Iterable
from contextlib import suppress

from pqcity_core.protocol.compact import CompactChannel, Form
from pqcity_core.protocol.frames import Refused, Type, encode
from pqcity_core.protocol.pieces import (
    MAX_FILES,
    MAX_PIECE_BYTES,
    PIECE_OVERHEAD,
    Fetch,
    Piece,
    open_piece,
)
from pqcity_core.rate import Bucket
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from .pace import MAX_WAIT, Pace
from .session import Session

SMALLEST_BYTES, FIRST_BYTES = 1024, 8192
SLACK_SECONDS = 1.0  # by which a piece may take longer than the quickest has
FAILURES_BEFORE_SYNC = 3  # since the server may have lost the channel
# A fetch costs a token, and this many bytes of a release earn one. So a server that gives nothing,
# or a byte at a time, draws only one fetch a minute.
FETCHES, EARNING_BYTES = 100, 200


class Download:
    def __init__(self, session: Session, release: bytes) -> None:
        self._session, self._release, self._pace = session, release, Pace()
        self._size, self._quickest = FIRST_BYTES, MAX_WAIT
        self._open: Fetch | None = None
        self._channel: CompactChannel | None = None  # on which it was last asked
        self._sent = self._due = 0.0
        self._fetches = Bucket(FETCHES, per_second=1 / 60)

    def ask(
        self, files: Iterable[tuple[bytes, int]], offset: int, largest_frame: int, now: float
    ) -> list[bytes]:
        """A fetch, if one is due. `files` are the hash and the size of each that is still wanted,
        and `offset` is in the first."""
        channel = self._session.channels.for_batches(now)
        if not (channel and self._session.suite) or (now < self._due and channel is self._channel):
            return []
        if not self._fetches.take(now):
            return []
        if self._open:
            self._pace.unanswered()
            self._size = max(SMALLEST_BYTES, self._size // 4)
            if self._pace.failures % FAILURES_BEFORE_SYNC == 0:
                self._session.prompt()
        length = max(1, min(self._size, largest_frame - PIECE_OVERHEAD))
        self._open = Fetch(self._release, _filling(files, offset + length), offset, length)
        self._channel, self._sent = channel, now
        self._due = now + self._pace.wait() + length / SLOW_BYTES_A_SECOND
        return [channel.seal(bytes((Form.FETCH,)) + encode(self._open))[0]]

    def receive(self, frame: bytes, now: float) -> list[bytes]:
        """If it answers the open fetch, a part of each of the first few files."""
        if not (piece := self._answer_in(frame)):
            return []
        self._open, self._due, took = None, now, now - self._sent
        self._pace.answered(took)
        if piece.withdrawn:
            self._session.prompt()
            self._due += FAILURES_BEFORE_SYNC * self._pace.wait()
        elif not piece.parts:
            self._due += min(max(piece.wait, 1), MAX_WAIT)
        else:
            received = sum(map(len, piece.parts))
            self._fetches.give(received / EARNING_BYTES)
            self._resize(received, took)
        return piece.parts

    def _resize(self, received: int, took: float) -> None:
        self._quickest = min(self._quickest, took)
        if took > self._quickest + SLACK_SECONDS:
            self._size = max(SMALLEST_BYTES, self._size // 2)
        elif took < self._quickest + SLACK_SECONDS / 4 and received >= self._size:
            self._size = min(MAX_PIECE_BYTES, self._size * 2)

    def _answer_in(self, frame: bytes) -> Piece | None:
        """The answer to an earlier try at the same place will do."""
        if (asked := self._open) and self._channel and frame.startswith(Type.PIECE.prefix):
            with suppress(Refused):
                piece, place = open_piece(frame, self._channel.keys), (asked.files[0], asked.offset)
                if piece.release == asked.release and (piece.file, piece.offset) == place:
                    return piece
        return None


def _filling(files: Iterable[tuple[bytes, int]], length: int) -> list[bytes]:
    """The hashes of as many as it takes to fill `length`."""
    chosen = list[bytes]()
    for digest, size in files:
        chosen.append(digest)
        if (length := length - size) <= 0 or len(chosen) == MAX_FILES:
            break
    return chosen
