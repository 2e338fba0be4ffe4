"""The benchmark's stages. After each, the store must hold every reading exactly once."""

import logging
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_server.store import open_store

from .. import machine
from ..postgres import Postgres
from . import broker, members, workers
from .links import Links
from .members import READINGS, Sealed
from .traffic import Traffic, drive

log = logging.getLogger(__name__)
WORKERS = 2
BACKLOG = 3  # messages that each node holds after the outage
IN_FLIGHT = 1000  # keeps two workers' groups full
WARM_UP, TIMED = 5, 10  # messages from each of the busy nodes, which are a tenth of the fleet
ACCOUNTS = 10_000  # that the broker holds when a new one is timed
Frames = Mapping[str, Sequence[Sealed]]


class Cpu(NamedTuple):
    """Seconds."""

    workers: float
    database: float
    broker: float


class Rate(NamedTuple):
    per_second: float
    cpu: Cpu  # for each message


class Rates(NamedTuple):
    database: str
    workers: int
    cached: Rate  # the workers have each node's key and series in memory
    fetched: Rate  # they look them up for every message
    stored_bytes: float  # for each message


class Figures(NamedTuple):
    shared: int
    own: int
    period: float
    latencies: dict[str, list[float]]  # on "shared" connections, and on "own"
    outage: Traffic
    megabytes: list[float]  # each worker's peak
    rates: list[Rates]
    account_seconds: float  # for a new one


def measure(shared: int, own: int, period: float) -> Figures:
    """Each node sends a message every `period` seconds, and that stage lasts one period."""
    with TemporaryDirectory(prefix="pqcity-bench-") as temporary:
        with ExitStack() as stack:
            city = _City(stack, Path(temporary), shared, own)
            with city.serving(city.folder, WORKERS) as links:
                sealed = city.join(links)
                latencies = city.steady(links, {n: f[:1] for n, f in sealed.items()}, period)
            with city.serving(city.folder, WORKERS) as links:
                log.info("all return at once, with %d messages each", BACKLOG)
                outage = drive(links, {n: f[1 : 1 + BACKLOG] for n, f in sealed.items()})
            _check(city.folder, len(sealed) * (1 + BACKLOG))
            rates = [
                city.rates(database, count, sealed)
                for database, count in (("SQLite", 1), ("PostgreSQL", 1), ("PostgreSQL", 2))
            ]
        log.info("timing new accounts")
        account = broker.account_seconds(Path(temporary, "full-broker"), ACCOUNTS)
    return Figures(shared, own, period, latencies, outage, city.megabytes, rates, account)


class _City:
    def __init__(self, stack: ExitStack, root: Path, shared: int, own: int) -> None:
        self._names = [f"node-{number}" for number in range(shared + own)]
        self._own = set(self._names[shared:])
        random.Random(0).shuffle(self._names)
        self._busy_nodes = set(self._names[: shared // 10])
        (port,), password = free_ports(1), os.urandom(16).hex()
        self._postgres = stack.enter_context(closing(Postgres(port, password)))
        self._account = stack.enter_context(broker.broker(root / "broker", self._names))
        self.folder, self.megabytes = root / "server", [0.0] * WORKERS
        workers.init(self.folder, self._postgres.url(), self._account)

    @contextmanager
    def serving(self, folder: Path, count: int, all_shared: bool = False) -> Iterator[Links]:
        own = set() if all_shared else self._own
        shared = [name for name in self._names if name not in own]
        with (
            workers.running(folder, count, self._account) as self._workers,
            closing(Links(self._account, shared, list(own))) as links,
        ):
            yield links
            for number, pid in enumerate(self._workers):
                peak = machine.peak_kb(pid) * 1024 / 1e6
                self.megabytes[number] = max(self.megabytes[number], peak)

    def join(self, links: Links) -> Frames:
        log.info("enrolling %d nodes", len(self._names))
        fleet = members.enrol_all(self.folder, self._names)
        log.info("syncing")
        members.sync_all(links, fleet)
        log.info("sealing")
        counts = [WARM_UP + TIMED if n in self._busy_nodes else 1 + BACKLOG for n in self._names]
        return members.seal_all(fleet, counts)

    def steady(self, links: Links, frames: Frames, period: float) -> dict[str, list[float]]:
        """Timed from when each message was due, so that a late generator hides nothing."""
        log.info("one message each, in %g s", period)
        chance = random.Random(0)
        starts = dict(zip(frames, sorted(chance.uniform(0, period) for _ in frames), strict=True))
        latencies: dict[str, list[float]] = {}
        for name, (at,) in drive(links, frames, starts).receipts.items():
            kind = "own" if name in self._own else "shared"
            latencies.setdefault(kind, []).append(at - starts[name])
        _check(self.folder, len(frames))
        return latencies

    def rates(self, database: str, count: int, sealed: Frames) -> Rates:
        """In a fresh store with the same fleet, so that the same frames are new again."""
        log.info("full speed on %s, workers: %d", database, count)
        folder = self.folder.with_name(f"{database}-{count}")
        url = self._postgres.url() if database == "PostgreSQL" else None
        workers.init(folder, url, self._account)
        workers.copy_fleet(self.folder, folder)
        empty, busy_nodes = _bytes(folder, url), len(self._busy_nodes)
        stages = (
            {name: sealed[name][:1] for name in self._names[busy_nodes : 5 * busy_nodes]},
            {name: sealed[name][:WARM_UP] for name in self._busy_nodes},
            {name: sealed[name][WARM_UP:] for name in self._busy_nodes},
        )
        with self.serving(folder, count, all_shared=True) as links:
            fetched, _, cached = (self._rate(links, frames) for frames in stages)
        messages = sum(len(each) for frames in stages for each in frames.values())
        _check(folder, messages)
        return Rates(database, count, cached, fetched, (_bytes(folder, url) - empty) / messages)

    def _rate(self, links: Links, frames: Frames) -> Rate:
        before = self._cpu()
        traffic = drive(links, frames, at_once=IN_FLIGHT, window=1)
        return Rate(traffic.frames / traffic.seconds, self._cpu_per_message(before, traffic.frames))

    def _cpu(self) -> Cpu:
        ours = machine.children(os.getpid())
        mosquitto = [pid for pid in ours if machine.read(Path(f"/proc/{pid}/comm")) == "mosquitto"]
        postgres = self._postgres.process.pid
        return Cpu(
            workers=machine.cpu_seconds(*self._workers),
            database=machine.cpu_seconds(postgres, *machine.children(postgres)),
            broker=machine.cpu_seconds(*mosquitto),
        )

    def _cpu_per_message(self, before: Cpu, count: int) -> Cpu:
        return Cpu(*((now - then) / count for now, then in zip(self._cpu(), before, strict=True)))


def _bytes(folder: Path, url: str | None) -> int:
    postgres = "SELECT pg_database_size(current_database())"
    sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with open_store(folder, read_only=True) as db:
        return int(db.value(postgres if url else sqlite))


def _check(folder: Path, messages: int) -> None:
    with open_store(folder, read_only=True) as db:
        found = db.row("SELECT count(*), count(*) FILTER (WHERE state = 1) FROM reading")
    if found != (messages * READINGS,) * 2:
        raise PqcityError(f"{messages * READINGS} readings were sent, but the store has {found}.")
