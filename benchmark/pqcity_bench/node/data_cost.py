"""The tables of `pqcity bench data`: what a node costs on a metered link.

A steady figure is the mean of a fortnight, which holds two weekly rotations of the server's key. It
starts on the third day, after the signed sync and the first checkpoint.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.limits import DICTIONARY_BYTES
from pqcity_node.settings.config import NodeConfig

from . import links, polls, schedules
from .links import FRAMES_ALONE, Link
from .schedules import DAY, HOUR, Schedule
from .simulation import Exchange, captures, simulate

Mode = Literal["auto", "message", "channel"]
MONTH_DAYS = 30


class Days(NamedTuple):
    """Which days count, from 0."""

    first: float
    length: float

    @property
    def end(self) -> float:
        return (self.first + self.length) * DAY

    def of(self, exchanges: Sequence[Exchange]) -> list[Exchange]:
        return [each for each in exchanges if self.first * DAY <= each.time < self.end]


FORTNIGHT = Days(2, 14)


class Case(NamedTuple):
    name: str
    schedule: Schedule
    mode: Mode = "auto"


EACH_MINUTE = Case("one a minute", Schedule(60, 1))
EACH_QUARTER = Case("one in 15 minutes", Schedule(900, 1))
EACH_HOUR = Case("one an hour", Schedule(HOUR, 1))
PAGES = Case("100 each hour", Schedule(HOUR, 100))
CHANNEL_PAGES = Case('100 each hour, `mode = "channel"`', Schedule(HOUR, 100), "channel")
SIGNED_QUARTERS = Case('one in 15 minutes, `mode = "message"`', Schedule(900, 1), "message")


def in_the_clear(
    schedule: Schedule, days: Days = FORTNIGHT, compressed: bool = False
) -> list[Exchange]:
    """Each batch's JSON, with no answer and no heartbeat. zstd has the first as its dictionary."""
    texts = [(now, schedules.plaintext(batch)) for now, batch in captures(schedule, days.end)]
    codec = Codec(
        "zstd" if compressed else "none", texts[0][1][:DICTIONARY_BYTES] if texts else b""
    )
    return days.of([Exchange(now, codec.compress(text), b"") for now, text in texts])


def transports() -> Iterator[str]:
    yield "| MB in 30 days | Carried by | pqcity | Plaintext | Compressed plaintext |"
    yield "|---|---|--:|--:|--:|"
    with links.over_mqtt() as mqtt, links.over_coap() as coap:
        carriers = {"frames alone": FRAMES_ALONE, "MQTT, TLS and TCP": mqtt, "CoAP and UDP": coap}
        for name, schedule, mode in _MONTHLY:
            sent = FORTNIGHT.of(simulate(schedule, FORTNIGHT.end, NodeConfig(mode=mode)))
            columns = sent, in_the_clear(schedule), in_the_clear(schedule, compressed=True)
            for carrier, link in carriers.items():
                yield _row(name, carrier, *(_monthly(link, each) for each in columns))
        yield ""
        yield f"Each day's MQTT connection takes {mqtt.connection_bytes:,} bytes of that."


def polling() -> Iterator[str]:
    yield "| MB in 30 days, to poll a service with | Connection kept | Closed when idle |"
    yield "|---|--:|--:|"
    for name, period in (
        ("no new rows", None),
        ("a row an hour", HOUR),
        ("a row in 15 minutes", 900),
        ("a row a minute", 60),
    ):
        costs = (MONTH_DAYS * polls.daily_bytes(period, keeps) / 1e6 for keeps in (True, False))
        yield _row(name, *(f"{cost:.0f}" for cost in costs))


TABLES: dict[str, Callable[[], Iterator[str]]] = {
    "transports": transports,
    "polls": polling,
}
_MONTHLY = EACH_HOUR, EACH_QUARTER, SIGNED_QUARTERS, EACH_MINUTE, PAGES, CHANNEL_PAGES


def _monthly(link: Link, exchanges: Sequence[Exchange]) -> str:
    return f"{link.bytes(exchanges, FORTNIGHT.length) * MONTH_DAYS / FORTNIGHT.length / 1e6:.2f}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
