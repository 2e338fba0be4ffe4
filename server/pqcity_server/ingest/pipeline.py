"""Joins the stages: inbox, open on several threads, write on one, reply."""

import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Full, Queue
from threading import Event, Thread

from pqcity_core.protocol.enrolment import Account

from ..control.authority import Authority
from ..control.known_keys import KnownKeys
from ..listen.inbox import Arrival, Inbox
from ..store import Database, nodes
from .opener import Opened, open_arrival
from .upkeep import Upkeep
from .writer import Writer

OPENERS = 2
TICK_SECONDS = 0.25
GROUP_BYTES = 1_000_000  # an opener hands on this much at a time
WAITING_GROUPS = 4  # the most that wait for the writer, which commits them together


class Ingest:
    def __init__(
        self, authority: Authority, db: Database, reader: Database, broker: Account | None = None
    ) -> None:
        """`reader` is a second connection, for the threads that open frames."""
        self._authority, self._db = authority, db
        self.inbox, self.known = Inbox(), KnownKeys(authority, reader)
        self.writer = Writer(authority, db, broker)
        self.upkeep = Upkeep(authority, db, self.known, self.inbox, self.writer)
        self._opened: Queue[list[Opened]] = Queue(WAITING_GROUPS)

    def start(self) -> None:
        """Once for each start of the server. It may have gone back to a snapshot meanwhile."""
        self.upkeep.run()
        nodes.ask_all_to_sync(self._db)

    def open(self, arrivals: Iterator[Arrival]) -> list[Opened]:
        """Takes no more of `arrivals` than one group holds."""
        group, size, policy = [], 0, None
        for arrival in arrivals:
            try:
                policy = policy or self._authority.policy()
            except Exception as error:
                group.append(Opened(arrival, error))
                continue
            group.append(opened := open_arrival(arrival, self.known, policy))
            if (size := size + opened.size) > GROUP_BYTES:
                break
        return group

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
            arrivals = iter(self.inbox.take(TICK_SECONDS))
            while not stop.is_set() and (group := self.open(arrivals)):
                while not stop.is_set():
                    with suppress(Full):
                        self._opened.put(group, timeout=TICK_SECONDS)
                        break

    def _waiting(self, until: float) -> list[Opened]:
        """While frames queue in the inbox, it waits for further groups, to make fewer commits."""
        opened: list[Opened] = []
        with suppress(Empty):
            for _ in range(1 + WAITING_GROUPS):
                wait = not (opened and self.inbox.is_empty())
                opened += self._opened.get(wait, max(0, until - time.monotonic()))
        return opened
