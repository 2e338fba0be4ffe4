"""Carriers of frames. They are trusted with nothing."""

import random
from collections.abc import Iterator

from ..errors import PqcityError

SLOW_BYTES_A_SECOND = 7000  # 64 kbit/s less headers; every timeout allows for a link this slow


class Unreachable(PqcityError):
    """The frame may or may not have arrived."""


def pauses(first: float = 0.25, longest: float = 20) -> Iterator[float]:
    """Seconds between tries to connect. With jitter, so that a fleet does not come back in step."""
    while True:
        yield first * random.uniform(0.5, 1.5)
        first = min(1.5 * first, longest)
