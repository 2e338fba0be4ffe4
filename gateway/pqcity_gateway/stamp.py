"""A time and an id for readings that come with neither."""

import secrets
import time
from datetime import UTC, datetime

from pqcity_node.capture import Sink
from pqcity_node.sources.sensorthings.config import CLOCK_IS_SET


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def now(sink: Sink) -> str:
    """An unset clock loses no reading, but the heartbeat tells of it."""
    seconds = time.time()
    unset = "The gateway's clock is not set, so it stamps wrong times. Give it NTP or an RTC."
    sink.report("clock", unset if seconds < CLOCK_IS_SET else None)
    return iso(seconds)


def new_id() -> str:
    """A stamped time cannot stand in for an id: the clock may repeat itself."""
    return secrets.token_hex(8)
