"""The process that notifies."""

from pathlib import Path
from threading import Event

from ...config import ServerConfig
from .. import background
from .notifier import Notifier


def run(folder: Path, settings: ServerConfig, stop: Event) -> None:
    notifier = Notifier(folder, settings)
    background.run_chores("notices", notifier.chores, stop)
    notifier.close()


if __name__ == "__main__":
    background.main("notices", run)
