"""A running node: its sources, and one loop between the sender and the link."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .inputs.base.source import Source
from .inputs.threads import SourceThreads
from .outbox import Outbox, check_writable
from .outbox.sink import OutboxFull
from .readings.role import command
from .settings.config import FILE, NodeConfig
from .settings.reloading import ChooseSources, Reloader
from .upkeep.account_watch import AccountWatch
from .upkeep.heartbeats import Heartbeats
from .upkeep.moving_link import MovingLink
from .upkeep.secrets import hide_secrets
from .upkeep.updater import Updater
from .upkeep.versions.updates import Updates, layout_of
from .uplink.credentials import LOCK, Credentials
from .uplink.sender import Sender
from .uplink.session import Session
from .uplink.trials import Trials

log = logging.getLogger(__name__)
TICK_SECONDS = 0.25
ONCE_SECONDS = 45  # `once` gives up after this long with no answer
SILENCE_SECONDS = 20  # then the connection may be dead; doubles while reconnecting does not help
FLUSH_SECONDS, STOP_SECONDS = 3, 20  # at a stop: for the backlog or an answer, and in all
BULK_RECORDS = 500
MAX_UNREAD = 256  # frames from the link; a hostile broker cannot fill the memory


class Service:
    def __init__(
        self,
        folder: Path,
        load: Callable[[], NodeConfig],
        sources: Sequence[Source] = (),
        choose: ChooseSources = list,
    ) -> None:
        """`load` reads the node's own settings, now and whenever `node.toml` changes. `choose`
        picks from the sources that they and the server list, and `sources` run beside those."""
        self._folder, self._credentials = folder, Credentials(folder)
        self._events: SimpleQueue[bytes | None] = SimpleQueue()
        if not (lock := files.lock(folder / LOCK)):
            raise PqcityError(f"A node is already running in {folder}. Stop it first.")
        with ExitStack() as opened:
            opened.enter_context(lock)
            config, enrolled = load(), self._credentials.membership
            self._sources = SourceThreads(folder, sources, [])
            self.updates = Updates(folder, layout_of(folder))
            self.outbox = Outbox(
                folder,
                config,
                self._captured,
                enrolled.epoch,
                enrolled.delivered,
                self.updates.on_probation,
            )
            opened.callback(self.outbox.close)
            session = Session(self._credentials, config)
            self.sender = Sender(session, self.outbox, config)
            self.settings = Reloader(
                self._credentials, load, choose, self._sources, self.sender, self.outbox
            )
            self._opened = opened.pop_all()
        self._account = AccountWatch(self._credentials, session, config.server)
        self.on_tick: Callable[[], None] = lambda: None
        self._stop, self._connected, self._caught_up = Event(), Event(), Event()
        self._silence, self._silent_since = float(SILENCE_SECONDS), time.monotonic()
        self._heartbeats = Heartbeats(folder, self.outbox, self.sender)
        self.updates.hide = lambda text: hide_secrets(
            text, folder, self.settings.in_force, self._credentials.membership
        )
        self._updater = Updater(
            folder, self.updates, session, self.outbox, self._wake, time.monotonic()
        )
        self._trials: Trials | None = None
        self._below_floor: str | None = None
        self._said_no_source = False

    @property
    def source_names(self) -> set[str]:
        return self._sources.names

    @property
    def changed_sources(self) -> set[str]:
        return self._sources.changed

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stop.set()
        self._wake()

    def run(self, *, once: bool = False) -> None:
        """Until stopped or, with `once`, until all that the sources hold is receipted."""
        before = self.outbox.summary()
        for gone in before.errors.keys() - self._sources.names:
            self.outbox.report(gone, None)
        self.link = MovingLink(self._credentials, self.sender, self._arrived, self._link_ready)
        try:
            if not once:
                is_pushed_to = self.link.is_pushed_to
                self._trials = Trials(self._credentials, self.sender, is_pushed_to=is_pushed_to)
            self._sources.start(self.outbox, once, self._wake, lambda: bool(self.sender.answered))
            self._loop(once)
            failures = self._sources.failures
            if once and (held := self.outbox.summary().quarantined - before.quarantined) > 0:
                failures.append(f"{held} readings were quarantined; the log says why.")
            if failures:
                raise PqcityError(" ".join(failures))
        finally:
            self._stop.set()
            self.link.close()
            self._account.close()
            self._updater.close()
            self._sources.close()
            self._opened.close()

    def _loop(self, once: bool) -> None:
        began, ticked, session = time.monotonic(), -math.inf, self.sender.session
        while not self._stop.is_set():
            self.settings.follow_server()
            finished = once and self._sources.finished and not session.unsettled
            now = time.monotonic()
            if now - ticked >= TICK_SECONDS:
                ticked = now
                self._tick(now, once)
            if self._connected.is_set():
                self._connected.clear()
                self.sender.reconnected()
            may_send = self.link.ready and not self.link.busy
            self._send(self._poll(now, finished, once) if may_send else [], now)
            with suppress(OutboxFull):
                if finished and (self._server_has_all(now) or self._gives_up(now - began)):
                    self._warn_of_no_source()
                    return
            self._receive()
        self._sources.close()
        with suppress(OutboxFull):
            self._prove_before_stopping()
        if once:
            raise PqcityError("Stopped before all was receipted. The rest waits in the outbox.")

    def _poll(self, now: float, flush: bool, once: bool) -> list[bytes]:
        """Telemetry goes first."""
        frames = self.sender.poll(now, flush=flush)
        if not once:
            frames += self._updater.poll(now, self.link.largest_frame)
        return frames or (self._trials.poll(now) if self._trials else [])

    def _prove_before_stopping(self) -> None:
        """Sends what it quickly can, and then a checkpoint of all that has been delivered."""
        began, sender = time.monotonic(), self.sender
        while self.link.ready and (sender.session.suite or sender.session.waiting):
            now = time.monotonic()
            if self.link.busy and now - began < STOP_SECONDS:
                self._receive()
                continue
            sender.stopping = now - began > FLUSH_SECONDS
            self._send(sender.poll(now, flush=True), now)
            silent = now - max(began, sender.answered or began) - sender.transit
            if sender.drained() or silent > FLUSH_SECONDS or now - began > STOP_SECONDS:
                return
            self._receive()

    def _send(self, frames: list[bytes], began: float) -> None:
        if frames:
            self.link.send(*frames)
            self._silent_since += time.monotonic() - began  # a slow signer is not a silent server
            self._wake()
        else:
            self._caught_up.set()

    def _server_has_all(self, now: float) -> bool:
        """Whether the server has the readings, and the count of those that this run lost."""
        if not self.sender.drained():
            return False
        self._heartbeats.report_losses(now)
        return not self.sender.heartbeat_waits

    def _gives_up(self, seconds: float) -> bool:
        """Whether `once` should end, since sources failed and there is nothing to send.

        If the server has set sources, it waits for the server's answer, which may mend them.
        """
        impatient = seconds > FLUSH_SECONDS and not self.settings.in_force.server_sources
        has_waited = self.sender.session.suite or (impatient and not self.sender.answered)
        return bool(has_waited and self._sources.failures) and not self.outbox.ready(1, flush=True)

    def _receive(self) -> None:
        with suppress(Empty):
            event = self._events.get(timeout=TICK_SECONDS)
            for _ in range(MAX_UNREAD):
                if event:
                    self.sender.receive(event, time.monotonic())
                    self._updater.receive(event, time.monotonic())
                    if self._trials:
                        self._trials.receive(event, time.monotonic())
                event = self._events.get_nowait()
            self._events.put(event)

    def _tick(self, now: float, once: bool) -> None:
        self.on_tick()
        self.settings.follow_file()
        self.link.tick(now)
        self._account.tick(now, self.link)
        answered = self.sender.answered or -math.inf
        no_answer_due = self.link.ready and (self.link.busy or not self.sender.waiting)
        if answered > self._silent_since or no_answer_due:
            self._silence, self._silent_since = SILENCE_SECONDS, now
        silent = now - self._silent_since - (self.sender.transit if self.link.ready else 0)
        if once:
            check_writable(self._folder)
        if once and (self.sender.session.refusal or silent > ONCE_SECONDS):
            raise PqcityError(self.sender.session.refusal or self._unanswered())
        if silent > self._silence:
            log.warning("%s", self.sender.session.refusal or self._unanswered())
            self._silence *= 2 if self._silence < 3600 else 1
            self._silent_since = self._silent_since if once else now
            self.link.reconnect()
        if self._below_floor != (below_floor := self.sender.session.below_floor):
            self._below_floor = below_floor
            self.outbox.report("allow", below_floor)
            if below_floor:
                log.warning("%s", below_floor)
        if self.sender.session.suite:
            self._warn_of_no_source()
            with suppress(OutboxFull):
                if not once:
                    self._heartbeats.tick(now)
                elif self.sender.session.unsettled:
                    self._heartbeats.open_channel(now)

    def _warn_of_no_source(self) -> None:
        waits = self._sources.names or self.sender.session.settings.unsettled
        if not (waits or self._said_no_source):
            self._said_no_source = True
            log.warning(
                "%s has no [[source]] and none from the server, so it has nothing to read.",
                self._folder / FILE,
            )

    def _unanswered(self) -> str:
        hinted = self.sender.hinted and f"it seems to refuse this node: {self.sender.hinted}"
        why = self.link.problem or hinted or "is it running?"
        return f"No answer from the server ({why}). Readings wait here; try `{command('doctor')}`."

    def _captured(self, records: int) -> None:
        """A source that reads in bulk gives way, or it would starve the sender of the GIL."""
        self._caught_up.clear()
        self._wake()
        if records >= BULK_RECORDS:
            self._caught_up.wait(TICK_SECONDS)

    def _arrived(self, frame: bytes) -> None:
        if self._events.qsize() < (MAX_UNREAD if len(frame) < 1024 else MAX_UNREAD // 32):
            self._events.put(frame)

    def _link_ready(self) -> None:
        self._connected.set()
        self._wake()

    def _wake(self) -> None:
        if self._events.empty():
            self._events.put(None)
