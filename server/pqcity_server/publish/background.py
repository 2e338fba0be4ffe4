"""The watcher, forwarding and notices each have a process, so that none can hold up ingest.

The last two run only while `server.toml` asks for them, and start again when their settings change.
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from threading import Event, Thread

from pqcity_broker.supervisor import Supervised
from pqcity_core import logs
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .. import config
from .deadline import limit_answers

log = logging.getLogger(__name__)
LOOK_SECONDS = 0.25
ERROR_SECONDS = 5  # before a chore that failed is tried again
GRACE_SECONDS = 2  # at a stop, for an answer that is on its way


class Background:
    def __init__(self, folder: Path, package: str, settings: Callable[[], object]) -> None:
        """Runs `package` of this one whenever `settings` returns something that is not empty."""
        self._closing = Event()
        self._thread = Thread(target=self._watch, args=(folder, package, settings), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _watch(self, folder: Path, package: str, settings: Callable[[], object]) -> None:
        command = [sys.executable, "-P", "-m", f"{__package__}.{package}", folder]
        while not self._closing.is_set():
            child = Supervised(package, command) if (in_force := settings()) else None
            while settings() == in_force and not self._closing.wait(LOOK_SECONDS):
                pass
            if child:
                child.close()


def main(name: str, run: Callable[[Path, config.ServerConfig, Event], None]) -> None:
    """The process's own side. All hosts share `keys/`, so its lock lets only one of them run."""
    hide_library_logs()
    limit_answers()
    os.nice(5)
    folder, stop = Path(sys.argv[1]), Event()
    try:
        settings = config.load(folder)
        with files.wait_for_lock(folder / "keys" / f"{name}.lock"):
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
            run(folder, settings, stop)
            os._exit(0)  # with the lock still held, in case a thread is waiting for an answer
    except (PqcityError, OSError) as error:
        sys.exit(f"{name}: {error}")


def hide_library_logs() -> None:
    """They may quote whole URLs."""
    logs.start()
    for handler in logging.root.handlers:
        handler.addFilter(logging.Filter("pqcity_server"))


def run_threads(jobs: Iterable[Callable[[], None]], stop: Event) -> None:
    """Returns once `stop` is set and the jobs have ended, or have had their grace."""
    threads = [Thread(target=job, daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    stop.wait()
    deadline = time.monotonic() + GRACE_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def run_chores(name: str, chores: Iterable[Callable[[], float]], stop: Event) -> None:
    """Repeats each on a thread of its own. A chore returns the seconds until it is due again."""

    def repeat(chore: Callable[[], float]) -> None:
        logged = ""
        while not stop.is_set():
            try:
                pause, logged = chore(), ""
            except Exception as error:
                if logged != (logged := describe(error)):
                    log.error("%s: %s", name, logged)
                pause = ERROR_SECONDS
            stop.wait(pause)

    run_threads([partial(repeat, chore) for chore in chores], stop)


def describe(error: BaseException) -> str:
    """For a log or the database. A library's own message may quote a URL, so it is not used."""
    if isinstance(error, PqcityError):
        return str(error)
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, TimeoutError):
            return "no answer in time"
        if isinstance(cause, OSError) and cause.strerror:
            return str(getattr(cause, "verify_message", cause.strerror))
        cause = cause.__cause__ or cause.__context__
    return f"the exchange failed ({type(error).__name__})"
