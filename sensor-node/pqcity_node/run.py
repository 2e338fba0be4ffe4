"""The process of a node or a gateway: its service, the watchdog, and commands from outside."""

import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from pqcity_core.systemd.watchdog import Watchdog

from .inputs.base.source import Source
from .service import Service
from .settings.config import NodeConfig
from .settings.reloading import ChooseSources
from .upkeep import control, status
from .upkeep.examiner import Examiner, RecentLog
from .upkeep.redacted_logs import redact_logs
from .upkeep.versions import health_answer
from .uplink.credentials import Credentials

log = logging.getLogger(__name__)


class Process:
    def __init__(
        self,
        folder: Path,
        load: Callable[[], NodeConfig],
        listeners: Sequence[Source],
        once: bool,
        choose: ChooseSources,
        doctor: Sequence[str],
    ) -> None:
        """`doctor` is the command for the server's examinations. See `Service` for the others."""
        redact_logs()
        logging.getLogger().addHandler(recent := RecentLog())
        self._folder, self._once, self._making_way = folder, once, False
        self._service = Service(folder, load, listeners, choose)
        credentials, service = Credentials(folder), self._service
        if self._service.updates.on_probation:  # a version that cannot fetch must not be kept
            from .upkeep import fetcher  # noqa: F401
        self._invite = credentials.membership.invite
        self._examiner = Examiner(
            credentials,
            service.sender.session.examination,
            lambda: service.settings.in_force,
            recent,
            doctor,
        )
        self._watchdog, self._commands = Watchdog(), control.Control(folder, self._answer)
        self._service.on_tick = self._tick

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._making_way = False
        self._service.stop()

    def run(self) -> None:
        """Until stopped. After a new enrolment the process starts afresh under the same id."""
        with closing(self._examiner):
            self._service.run(once=self._once)
        if self._making_way:
            from .upkeep.enrol import await_enrolment

            await_enrolment(self._folder, self._invite)
        if self._making_way:
            log.info("Starting again, under the new enrolment.")
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    def _tick(self) -> None:
        self._watchdog.feed()
        self._commands.answer_one()
        if not self._service.updates.tick(time.monotonic()):
            log.info("This version's probation is over. Stopping, for systemd to start afresh.")
            self.stop()
        self._examiner.tick(time.monotonic())

    def _answer(self, request: bytes) -> bytes:
        if request == control.HEALTH:
            return health_answer.answer(self._service)
        if request != control.MAKE_WAY:
            return status.answer(self._folder, self._service, request)
        self._making_way = not self._once
        self._service.stop()
        return b"stopping"
