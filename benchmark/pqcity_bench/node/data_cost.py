"""What a node costs on a metered link in 30 days.

A real sender talks to a real server through TLS and Mosquitto, for two hours of a clock that is
moved by hand. The first hour holds the connection, the sync and any channel's opening, so a day is
that hour and 23 of the second.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from time import monotonic, sleep
from typing import Literal, NamedTuple

from msgspec import json

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.transport.mqtt import KEEPALIVE_SECONDS
from pqcity_node import health
from pqcity_node.capture import Item
from pqcity_node.config import NodeConfig
from pqcity_node.credentials import Credentials
from pqcity_node.link import open_link
from pqcity_node.outbox import Outbox
from pqcity_node.sender import Sender
from pqcity_node.session import Session
from pqcity_node.sources import SourceConfig, open_source

from .. import workload
from ..studies import field
from ..testbed import serving

DAYS, HOUR = 30, 3600
PATIENCE_SECONDS = 60
POLLS = 50
# Computed, as paho's clock is the real one: two bytes each way, each in a TLS 1.3 record.
PING_BYTES = 2 * (2 + 22 + 2 * field.HEADER_BYTES)


class Habit(NamedTuple):
    name: str
    seconds: int  # between batches; it divides the heartbeat's interval
    readings: int


HABITS = (
    Habit("heartbeats alone", 900, 0),
    Habit("1 reading a minute, sent every 15 minutes", 900, 15),
    Habit("1 reading a minute, sent at once", 60, 1),
    Habit("10 readings a minute, sent at once", 60, 10),
    Habit("100 readings a minute, sent at once", 60, 100),
    Habit("1 reading every 10 s, sent at once", 10, 1),
)


def table(habits: tuple[Habit, ...] = HABITS) -> Iterator[str]:
    yield '| To and from the server, in 30 days | `mode = "message"` | `mode = "channel"` |'
    yield "|---|--:|--:|"
    with serving() as bed:
        for number, habit in enumerate(habits):
            message = monthly(bed.enrol(f"message-{number}"), habit, "message")
            channel = monthly(bed.enrol(f"channel-{number}"), habit, "channel")
            yield f"| {habit.name} | {message / 1e6:,.0f} MB | {channel / 1e6:,.0f} MB |"
        poll = empty_poll(bed.enrol("poller"))
    yield ""
    yield f"| Polls that find nothing, {poll:,} bytes each | In 30 days |"
    yield "|---|--:|"
    for seconds in (10, 60, 900):
        yield f"| `interval = {seconds}` | {poll * DAYS * 24 * HOUR / seconds / 1e6:,.0f} MB |"


def monthly(node: Path, habit: Habit, mode: Literal["message", "channel"]) -> int:
    config, frames = NodeConfig(mode=mode, flush_interval=0), SimpleQueue[bytes]()
    with closing(field.meter_broker(node)) as meter, closing(Outbox(node, config)) as outbox:
        credentials, connected = Credentials(node), Event()
        sender = Sender(Session(credentials, config), outbox, config)
        with closing(open_link(credentials.membership, config, frames.put, connected.set)) as link:
            connected.wait(PATIENCE_SECONDS)
            hours = []
            for now in range(0, 2 * HOUR + 1, habit.seconds):
                start = now // habit.seconds * habit.readings
                bodies = workload.observations(habit.readings, start)
                outbox.capture("bench", [Item(Record(Kind.READING, "1", body)) for body in bodies])
                if now % health.HEARTBEAT_SECONDS == 0:
                    figures = health.status(node, outbox.summary(), None)
                    sender.beat(json.encode(figures))
                while sent := sender.poll(now):
                    for frame in sent:
                        link.send(frame)
                        sender.receive(_answer(frames), now)
                if now and now % HOUR == 0:
                    hours.append(meter.bytes())
    pings = (habit.seconds - 1) // KEEPALIVE_SECONDS * 24 * HOUR // habit.seconds
    return DAYS * (hours[0] + 23 * (hours[1] - hours[0]) + pings * PING_BYTES)


def empty_poll(node: Path) -> int:
    """Bytes, on a connection that stays open."""
    with (
        closing(field.Source(3, node)) as service,
        closing(Outbox(node, NodeConfig())) as outbox,
    ):
        settings = SourceConfig(
            url=service.url, since="all", interval=0.02, sweep="1d", ca_file=str(service.ca_file)
        )
        stop, marks, deadline = Event(), [], monotonic() + PATIENCE_SECONDS
        thread = Thread(target=open_source(settings, node).run, args=(outbox, stop, False))
        thread.start()
        try:
            for wanted in (POLLS, 3 * POLLS):
                while service.requests < wanted:
                    if monotonic() > deadline:
                        raise PqcityError(f"the source was not polled: {outbox.summary().errors}")
                    sleep(0.001)
                marks.append((service.requests, service.meter.bytes()))
        finally:
            stop.set()
            thread.join()
    return (marks[1][1] - marks[0][1]) // (marks[1][0] - marks[0][0])


def _answer(frames: SimpleQueue[bytes]) -> bytes:
    try:
        return frames.get(timeout=PATIENCE_SECONDS)
    except Empty:
        raise PqcityError("the temporary server did not answer") from None
