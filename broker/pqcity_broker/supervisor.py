"""A child process that is restarted when it ends, and that dies with us even on `kill -9`."""

import logging
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from threading import Event, Lock, Thread

from pqcity_core.transport import pauses

log = logging.getLogger(__name__)
RESTART_SECONDS = (0.05, 10)  # the first pause and the longest
STARTED_SECONDS = 0.5  # a child that ends sooner is taken to have failed to start


def tied(command: Sequence[object]) -> list[str]:
    """The kernel kills this command when the thread that started it ends.

    It does so only if we outlive the request, so the shell then checks that we are still there.
    """
    check = f'[ "$PPID" = {os.getpid()} ] && exec "$@"'
    return ["setpriv", "--pdeathsig", "KILL", "sh", "-c", check, "sh", *map(str, command)]


class Supervised:
    def __init__(
        self,
        name: str,
        command: Sequence[object],
        prepare: Callable[[], None] = lambda: None,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        """`prepare` runs before each start. `on_line`, if given, takes the child's stderr."""
        self._name, self._command = name, tied(command)
        self._prepare, self._on_line = prepare, on_line
        self._stopping, self._lock = Event(), Lock()
        self._child: subprocess.Popen[str] | None = None
        self._thread = Thread(target=self._watch, name=name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            self._stopping.set()
            if self._child:
                self._child.terminate()
        self._thread.join(5)
        if self._child:
            self._child.kill()
        self._thread.join()

    def _watch(self) -> None:
        waits = pauses(*RESTART_SECONDS)
        while True:
            began = time.monotonic()
            try:
                why = f"status {self._run()}"
            except OSError as error:
                why = str(error)
            if time.monotonic() - began > STARTED_SECONDS:
                waits = pauses(*RESTART_SECONDS)
            if self._stopping.wait(next(waits)):
                return
            log.warning("%s ended (%s); starting it again", self._name, why)

    def _run(self) -> int | None:
        with self._lock:
            if self._stopping.is_set():
                return None
            self._prepare()
            self._child = child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE if self._on_line else None,
                errors="replace",
                umask=0o077,
                process_group=0,
            )
        with child:
            if self._on_line and child.stderr:
                for line in child.stderr:
                    self._on_line(line.rstrip())
        return child.returncode
