"""What passes between the follower and a format."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Protocol, runtime_checkable

from pqcity_core.errors import PqcityError

from ....outbox.sink import Sink
from ....readings.items import Item
from .matching import Recognise
from .snapshot import Snapshot

SETTLE_SECONDS = 60  # a file that is unchanged for this long is not being written
CANNOT_READ = "Cannot read"  # starts the message about a file that is out of reach


class RowsWait(PqcityError):
    """A stop that a key will mend. If the rows behind it go meanwhile, they count as lost."""


@dataclass
class Visit:
    """One file, for a format to read from `offset` on."""

    sink: Sink
    stop: Event
    once: bool
    file: Snapshot
    offset: int
    state: bytes  # as saved at `offset`; at 0, that of the file or content before. May be empty
    rewritten: bool  # at 0, `state` is this very file's, and no rotated copy of that exists
    final: bool  # nothing more will be written to it
    in_pattern: bool
    others: list[bytes]  # the states of the pattern's other files
    save: Callable[[list[Item], int, bytes], object]  # items, offset and state, in one transaction

    @property
    def is_still(self) -> bool:
        return is_still(self.file.status)


@runtime_checkable
class Format(Protocol):
    settings: str  # once this changes, each file that has a place is visited again

    def read(self, visit: Visit) -> bool:
        """Whether it is done with this version of the file. `PqcityError` stops the source."""

    def released(self, sink: Sink, stop: Event) -> tuple[bytes, Recognise] | None:
        """If an earlier release was reading: a state, and a test for the file that it was in."""

    def unreadable(self, error: OSError) -> PqcityError:
        """Its message starts with `CANNOT_READ`."""


def is_still(status: os.stat_result) -> bool:
    return abs(time.time() - status.st_mtime) > SETTLE_SECONDS
