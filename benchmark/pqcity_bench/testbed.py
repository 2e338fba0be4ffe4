"""A temporary server, in a process of its own, and a node enrolled with it, all on loopback."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from time import monotonic, sleep
from typing import NamedTuple

import requests

from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_core.transport.http import HttpClient
from pqcity_crypto import ALGORITHMS
from pqcity_node.upkeep.enrol import enrol
from pqcity_server import config
from pqcity_server.control import registry
from pqcity_server.run import run

_START_SECONDS = 60


class TemporaryServer(NamedTuple):
    folder: Path
    url: str
    pid: int

    def enrol(self, name: str) -> Path:
        """Returns the node's folder."""
        node = self.folder.parent / name
        with closing(HttpClient(self.url)) as client:
            enrol(node, registry.invite(self.folder, [name])[0], client.exchange)
        return node


@contextmanager
def enrolled_node() -> Iterator[Path]:
    """Gives its folder. Its server runs until the block ends."""
    with serving() as server:
        yield server.enrol("bench")


@contextmanager
def serving(environment: Mapping[str, str] | None = None) -> Iterator[TemporaryServer]:
    """The server allows every algorithm."""
    with TemporaryDirectory(prefix="pqcity-bench-") as temporary, ExitStack() as stack:
        server, log = Path(temporary, "server"), Path(temporary, "log")
        http, mqtt, web = free_ports(3)
        settings = config.ServerConfig(http_port=http, mqtt_port=mqtt, web_port=web)
        registry.init(server, settings)
        allow = f"allow = {json.dumps([row.name for row in ALGORITHMS])}\n"
        (server / config.FILE).write_text(allow + config.text(settings))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, server],
            stdin=subprocess.PIPE,
            stderr=stack.enter_context(log.open("wb")),
            start_new_session=True,
            env=environment,
        )
        stack.enter_context(process)  # on leaving, closes its input and waits for it
        deadline = monotonic() + _START_SECONDS
        while not _healthy(settings.url):
            if process.poll() is not None or monotonic() > deadline:
                process.kill()
                last = log.read_text().strip().rpartition("\n")[2]
                raise PqcityError(f"the temporary server did not start ({last})")
            sleep(0.05)
        yield TemporaryServer(server, settings.url, process.pid)


def _healthy(url: str) -> bool:
    with suppress(requests.RequestException):
        return requests.get(f"{url}/healthz", timeout=5).ok
    return False


def _serve(folder: Path) -> None:
    """Until its input closes, which happens however the benchmark ends."""
    stop = Event()

    def watch() -> None:
        os.read(0, 1)
        stop.set()

    Thread(target=watch, daemon=True).start()
    run(folder, stop)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
