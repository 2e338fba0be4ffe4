"""Joins the stages: inbox, open on several threads, write on one, reply."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, Full, Queue
from threading import Event, Thread

from pqcity_core.protocol.enrolment import Account
from pqcity_crypto import ALGORITHMS

from ..control.authority import Authority
from ..control.known_keys import KnownKeys
from ..listen.inbox import Arrival, Inbox
from ..store import Database, keys, nodes
from .opener import Opened, OpenedRun, open_arrival
from .runs import Taken, open_runs
from .upkeep import Upkeep
from .writer import Writer

OPENERS = 2
TICK_SECONDS = 0.25
GROUP_BYTES = 1_000_000  # an opener hands on this much at a time
WAITING_GROUPS = 4  # the most that wait for the writer, which commits them together
Group = list[Opened | OpenedRun]


class Ingest:
    def __init__(
        self, authority: Authority, db: Database, reader: Database, broker: Account | None = None
    ) -> None:
        """`reader` is a second connection, for the threads that open frames."""
        self._authority, self._db = authority, db
        self.inbox, self.known = Inbox(), KnownKeys(authority, reader)
        self.writer = Writer(authority, db, broker)
        self.upkeep = Upkeep(authority, db, self.known, self.inbox, self.writer)
        self._opened: Queue[Group] = Queue(WAITING_GROUPS)

    def start(self) -> None:
        """Once for each start of the server. It may have gone back to a snapshot meanwhile."""
        self.upkeep.run()
        nodes.ask_all_to_sync(self._db)
        keys.note_algorithms(self._db, {row.name: row.output_bytes for row in ALGORITHMS})

    def open(self, arrivals: Iterable[Arrival]) -> Group:
        """All at once, for a caller that brings few."""
        return [each for group in self.open_groups(list(arrivals)) for each in group]

    def open_groups(self, arrivals: Sequence[Arrival]) -> Iterator[Group]:
        """A few bytes can unpack to a megabyte, so each group is opened when it is asked for."""
        left = Taken([], (), arrivals)
        while left.others or left.later:
            try:
                group, left = self._open_group(left)
            except Exception as error:
                group = [Opened(each, error) for each in (*left.others, *left.later)]
                left = Taken([], (), ())
            yield group

    def _open_group(self, left: Taken) -> tuple[Group, Taken]:
        """Also returns the arrivals for which it had no room. The core sees each only once."""
        keys = self.known, self._authority.policy(), self._authority.ledger.erased
        runs, others, later = left if left.others else open_runs(left.later, *keys, GROUP_BYTES)
        group, size = Group(), sum(run.size for run in runs)
        for arrival in others:
            group.append(opened := open_arrival(arrival, *keys))
            if (size := size + opened.size) > GROUP_BYTES:
                break
        return [*group, *runs], Taken([], others[len(group) :], later)

    def run(self, stop: Event) -> None:
        """The calling thread is the writer."""
        openers = [Thread(target=self._open_all, args=(stop,), name="open") for _ in range(OPENERS)]
        try:
            for thread in openers:
                thread.start()
            due = 0.0
            while not stop.is_set():
                if time.monotonic() >= due:
                    self.upkeep.run()
                    due = time.monotonic() + TICK_SECONDS
                self.writer.write(self._waiting(due))
        finally:
            stop.set()
            for thread in openers:
                thread.join()
        self.upkeep.run()
        with suppress(OSError):
            self._authority.clock.save()

    def _open_all(self, stop: Event) -> None:
        while not stop.is_set():
            for group in self.open_groups(self.inbox.take(TICK_SECONDS)):
                while not stop.is_set():
                    with suppress(Full):
                        self._opened.put(group, timeout=TICK_SECONDS)
                        break

    def _waiting(self, until: float) -> Group:
        """While frames queue in the inbox, it waits for further groups, to make fewer commits."""
        opened: Group = []
        with suppress(Empty):
            for _ in range(1 + WAITING_GROUPS):
                wait = not (opened and self.inbox.is_empty())
                opened += self._opened.get(wait, max(0, until - time.monotonic()))
        return opened
