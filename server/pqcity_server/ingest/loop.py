"""The ingest thread: groups of frames, and between them the server's upkeep."""

import time
from collections.abc import Callable, Mapping
from threading import Event

from pqcity_core.protocol.frames import Reason

from ..listen.inbox import Inbox
from ..store import retention
from .handler import Handler
from .state import State

TICK_SECONDS = 0.25
STALLED_SECONDS = 30


class Ingest:
    def __init__(self, state: State) -> None:
        self.inbox, self.handler, self._state = Inbox(), Handler(state), state
        # If set, it is told each standing node's broker password whenever the fleet changes.
        self.on_fleet: Callable[[Mapping[str, str]], None] | None = None
        self._fleet: str | None = ""
        self._healthy_until = 0.0

    @property
    def healthy(self) -> bool:
        """A failed commit is a refusal, so upkeep too fails until the database takes writes."""
        return time.monotonic() < self._healthy_until

    def run(self, stop: Event) -> None:
        due = 0.0
        while not stop.is_set():
            if time.monotonic() >= due:
                self.upkeep()
                due = time.monotonic() + TICK_SECONDS
            self.handler.handle(self.inbox.take(due))
        self.upkeep()

    def upkeep(self) -> None:
        """Each chore runs whether or not the others can."""
        failed = False
        for chore in (self._refresh, self._tell_fleet, self._write_refusals, self._tidy):
            try:
                chore()
            except Exception as error:
                self.handler.complain(error)
                failed = True
        self._healthy_until = 0 if failed else time.monotonic() + STALLED_SECONDS

    def _refresh(self) -> None:
        state = self._state
        state.refresh()
        if state.kem_keys.age(time.time()):
            self.handler.opener.forget()
        self.handler.store.names.label(state.config.series)

    def _tell_fleet(self) -> None:
        db, roots = self._state.db, self._state.roots
        if self.on_fleet and self._fleet != (fleet := db.setting("fleet")):
            nodes = db.rows("SELECT name, identity FROM node WHERE revoked IS NULL")
            self.on_fleet({name: roots.password(name, identity) for name, identity in nodes})
            self._fleet = fleet

    def _write_refusals(self) -> None:
        for node, count in self.inbox.dropped().items():
            self._state.refusals.count(node, Reason.BUSY, count)
        self._state.refusals.write()

    def _tidy(self) -> None:
        retention.prune(self._state.db, time.time(), self._state.config.retention_days)
        self._state.db.tidy()
