"""A real node and a real server, in one thread, for days of a clock that is moved by hand.

Both have their default settings, and the link between them loses nothing. The node's machine
reports as a Pi in the open does, with a temperature that follows the day.
"""

import math
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from heapq import merge
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.outbox import Outbox, timesync
from pqcity_node.readings.items import Item
from pqcity_node.settings.config import NodeConfig
from pqcity_node.upkeep import health
from pqcity_node.upkeep.enrol import enrol
from pqcity_node.upkeep.heartbeats import Heartbeats
from pqcity_node.uplink.credentials import Credentials
from pqcity_node.uplink.sender import Sender
from pqcity_node.uplink.session import Session
from pqcity_server.config import ServerConfig
from pqcity_server.control import registry
from pqcity_server.control.authority import Authority
from pqcity_server.control.clock import SystemClocks
from pqcity_server.ingest.pipeline import Ingest
from pqcity_server.listen.inbox import Arrival
from pqcity_server.store import open_store

from . import schedules
from .schedules import DAY, HOUR, START, Reading, Schedule

NODE = "bench"
TICK_SECONDS = 90  # it divides the intervals of heartbeats and of signs of life
MEAN_DEGREES, SWING_DEGREES = 50, 6  # the swing is to either side


class Exchange(NamedTuple):
    time: float  # seconds after the start
    up: bytes
    down: bytes  # empty if there was no answer


class Clock:
    """Stands in for both of the `time` module's clocks, in every thread."""

    def __init__(self) -> None:
        self.now = 0.0

    def date(self) -> float:
        return START + self.now

    def monotonic(self) -> float:
        return self.now

    @contextmanager
    def installed(self) -> Iterator[None]:
        with patch("time.time", self.date), patch("time.monotonic", self.monotonic):
            yield


def simulate(
    schedule: Schedule,
    seconds: float,
    config: NodeConfig | None = None,
    rotate_days: float | None = None,
) -> list[Exchange]:
    """Every frame from the node's first sync on. Raises unless all its readings were stored."""
    config, clock = config or NodeConfig(), Clock()
    with TemporaryDirectory(prefix="pqcity-bench-") as temporary, ExitStack() as stack:
        folder = Path(temporary)
        stack.enter_context(clock.installed())
        stack.enter_context(patch.object(health, "ROOT", folder))
        stack.enter_context(patch.object(timesync, "ROOT", folder))
        server = stack.enter_context(closing(_Server(folder / "server", clock, rotate_days)))
        (token,) = registry.invite(folder / "server", [NODE], system=server.clocks)
        enrol(folder / NODE, token, server.answer)
        node = stack.enter_context(closing(_Node(folder / NODE, config)))
        exchanges, captured, last_upkeep = [], 0, -math.inf
        for clock.now, readings in _events(schedule, seconds, config.flush_interval):
            if clock.now - last_upkeep >= HOUR / 4:
                last_upkeep = clock.now
                server.ingest.upkeep.run()
                _report_as_a_pi(folder, clock.now)
            captured += node.capture(readings)
            while frames := node.poll(clock.now):
                for frame in frames:
                    exchanges.append(Exchange(clock.now, frame, server.answer(frame)))
                    node.sender.receive(exchanges[-1].down, clock.now)
        if (stored := server.db.value("SELECT count(*) FROM readings")) != captured:
            raise PqcityError(f"the simulated server stored {stored} of {captured} readings")
        return exchanges


def captures(schedule: Schedule, seconds: float) -> Iterator[tuple[float, list[Reading]]]:
    return takewhile(lambda batch: batch[0] < seconds, schedules.batches(schedule))


def _events(
    schedule: Schedule, seconds: float, flush: float
) -> Iterator[tuple[float, list[Reading]]]:
    """When anything can happen: at a tick, at a capture, and when its batch has waited enough."""
    ticks = takewhile(lambda now: now < seconds, count(0, TICK_SECONDS))
    flushes = (now + flush + 0.001 for now, _ in captures(schedule, seconds))
    idle = ((now, list[Reading]()) for now in merge(ticks, flushes))
    return merge(idle, captures(schedule, seconds))


def _report_as_a_pi(root: Path, now: float) -> None:
    degrees = MEAN_DEGREES + SWING_DEGREES * math.sin(2 * math.pi * now / DAY)
    for name, text in (
        (health.TEMPERATURE, f"{1000 * degrees:.0f}"),
        (health.THROTTLED.replace("*", ""), "0"),
        (f"{timesync.TIMESYNC}/synchronized", ""),
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


class _Server:
    def __init__(self, folder: Path, clock: Clock, rotate_days: float | None) -> None:
        self.clocks = SystemClocks(clock.date, clock.monotonic)
        registry.init(folder, ServerConfig(), self.clocks)
        if rotate_days:
            toml = folder / "server.toml"
            toml.write_text(f"rotate_days = {rotate_days}\n{toml.read_text()}")
        self.db, self._reader = open_store(folder), open_store(folder, read_only=True)
        self._authority = Authority(folder, self.clocks)
        self.ingest = Ingest(self._authority, self.db, self._reader)
        self.ingest.start()

    def answer(self, frame: bytes) -> bytes:
        """Waits out the making of a key, which only a busy machine finds slow."""
        answers: list[bytes] = []
        arrival = Arrival(frame, "http", lambda answer, _: answers.append(answer))
        self.ingest.writer.write(self.ingest.open(iter([arrival])))
        making = self._authority.kem_keys.making.values()
        if hinted_reason(answers[0]) is Reason.BUSY and wait(making).done:
            return self.answer(frame)
        return answers[0]

    def close(self) -> None:
        self._reader.close()
        self.db.close()


class _Node:
    """What the node's service does, less its threads and its link."""

    def __init__(self, folder: Path, config: NodeConfig) -> None:
        credentials = Credentials(folder)
        self._outbox = Outbox(folder, config, epoch=credentials.membership.epoch)
        self.sender = Sender(Session(credentials, config), self._outbox, config)
        self._heartbeats = Heartbeats(folder, self._outbox, self.sender)
        self.close = self._outbox.close

    def capture(self, readings: list[Reading]) -> int:
        items = [Item(Record(Kind.READING, str(r.datastream), r.body)) for r in readings]
        return self._outbox.capture(schedules.SOURCE, items) if items else 0

    def poll(self, now: float) -> list[bytes]:
        if self.sender.session.suite:
            self._heartbeats.tick(now)
        return self.sender.poll(now)
