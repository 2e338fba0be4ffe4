"""Carriers of frames. They are trusted with nothing."""

import random
from collections.abc import Iterator

SLOW_BYTES_A_SECOND = 7000  # 64 kbit/s less headers; every timeout allows for a link this slow


def pauses(first: float = 0.25, longest: float = 20) -> Iterator[float]:
    """Seconds between tries to connect. With jitter, so that a fleet does not come back in step."""
    while True:
        yield first * random.uniform(0.5, 1.5)
        first = min(1.5 * first, longest)
