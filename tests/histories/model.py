"""What a deployment owes, kept apart from the product's code.

Each version of each reading has a result that no other has, and a later one has a higher result.
So a set of results says which versions are where.
"""

from dataclasses import dataclass, field
from itertools import count

HOUR, DAY = 3600, 86400
# The first id of each kind of reading. Live ones are the sensor's too, and are dated at capture.
LOGGER, LIVE, SENSOR, LOG, SERVICE = 100, 500, 1000, 2000, 3000
START = 1_700_002_800


def time_of(id):
    """Of a reading from the sensor or the log. A correction keeps it."""
    return START + id % 1000 * 900


@dataclass
class Card:
    """What is on the node's card. An image of the card has a copy."""

    name: int
    handed_over: set = field(default_factory=set)
    follows: dict = field(default_factory=dict)  # from when each Datastream's rows are due
    log: int | None = None  # how often the log had been rotated when it was last read
    keeps_all: bool = True  # its outbox has never been short of room


@dataclass
class Keys:
    """What the server's keys/ and settings decide. A snapshot has a copy."""

    active: int | None = None  # the card that may speak
    erased_until: float = 0  # the sensor's readings before this time
    erased_ids: set = field(default_factory=set)  # of live readings and loggers'
    kem: str | None = None


class Results:
    def __init__(self):
        self.id_of, self._next = {}, count(1)
        self.came = {}  # the true time at which each was first seen in the store
        self.expired = set()

    def new(self, id):
        self.id_of[result := next(self._next)] = id
        return result

    def is_erased(self, result, keys):
        id = self.id_of[result]
        return id in keys.erased_ids or (SENSOR <= id < LOG and time_of(id) < keys.erased_until)

    def latest(self, results):
        """By the id of each reading."""
        return {self.id_of[result]: result for result in sorted(results)}
