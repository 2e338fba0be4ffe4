"""The process that forwards, with a thread for each target."""

from functools import partial
from pathlib import Path
from threading import Event

from ...config import ServerConfig
from .. import background
from .forwarder import Forwarder


def run(folder: Path, settings: ServerConfig, stop: Event) -> None:
    forwarders = [Forwarder(folder, target) for target in settings.forward]
    background.run_threads([partial(each.run, stop) for each in forwarders], stop)


if __name__ == "__main__":
    background.main("forward", run)
