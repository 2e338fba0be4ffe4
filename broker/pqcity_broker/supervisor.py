"""A child process that is restarted when it ends, and that dies with us even on `kill -9`."""

import logging
import subprocess
from collections.abc import Callable, Sequence
from threading import Event, Lock, Thread

log = logging.getLogger(__name__)
RESTART_SECONDS = 0.5


def tied(command: Sequence[object]) -> list[str]:
    """The kernel kills this command when the thread that started it ends."""
    return ["setpriv", "--pdeathsig", "KILL", *map(str, command)]


class Supervised:
    def __init__(
        self, name: str, command: Sequence[object], prepare: Callable[[], None] = lambda: None
    ) -> None:
        """`prepare` runs before each start."""
        self._name, self._command, self._prepare = name, tied(command), prepare
        self._stopping, self._lock = Event(), Lock()
        self._child: subprocess.Popen[bytes] | None = None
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
        while True:
            try:
                with self._lock:
                    if self._stopping.is_set():
                        return
                    self._prepare()
                    self._child = subprocess.Popen(
                        self._command, stdin=subprocess.DEVNULL, umask=0o077, process_group=0
                    )
                why = f"status {self._child.wait()}"
            except OSError as error:
                why = str(error)
            if self._stopping.wait(RESTART_SECONDS):
                return
            log.warning("%s ended (%s); starting it again", self._name, why)
