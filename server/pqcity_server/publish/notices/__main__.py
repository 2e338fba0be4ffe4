"""The process that notifies."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event

from ...config import ServerConfig
from .. import background
from .watch import Watch

log = logging.getLogger(__package__)
ERROR_SECONDS = 30


def run(folder: Path, settings: ServerConfig, stop: Event) -> None:
    watch = Watch(folder, settings)
    background.run_threads([partial(_repeat, chore, stop) for chore in watch.chores], stop)
    watch.close()


def _repeat(chore: Callable[[], float], stop: Event) -> None:
    while not stop.is_set():
        try:
            stop.wait(chore())
        except Exception as error:
            log.error("notices: %s", background.describe(error))
            stop.wait(ERROR_SECONDS)


if __name__ == "__main__":
    background.main("notices", run)
