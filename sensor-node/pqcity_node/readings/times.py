"""Times as devices write them: epochs of any precision, and local times."""

import re
from datetime import datetime, tzinfo

UNSET_BEFORE = 1e9  # 2001. Unset clocks start in 1970, 1980 or 2000
UNSET_AHEAD = 366 * 86_400  # a failed RTC reads as 2036, 2106 or 2165
_EPOCH = re.compile(r"[0-9]+(\.[0-9]+)?([eE]\+?[0-9]{1,2})?")


def epoch_seconds(text: str) -> float | None:
    """From seconds, milli-, micro- or nanoseconds. A small number is a time since boot."""
    if _EPOCH.fullmatch(text):
        for per_second in (1, 1e3, 1e6, 1e9):
            if UNSET_BEFORE < (seconds := float(text) / per_second) < 1e10:
                return seconds
    return None


def instants(local: datetime, zone: tzinfo) -> tuple[float, float]:
    """The earlier and the later. They differ only in the hour when summer time ends."""
    first, second = (local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return first, max(first, second)
