"""A temporary server, in a process of its own, and a node enrolled with it, all on loopback."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from time import monotonic, sleep

import requests

from pqcity_core.errors import PqcityError
from pqcity_core.transport.http import HttpClient
from pqcity_crypto import ALGORITHMS
from pqcity_node.enrol import enrol
from pqcity_server import config, registry
from pqcity_server.run import run

_START_SECONDS = 60


@contextmanager
def testbed() -> Iterator[Path]:
    """Gives the node's folder. The server allows every algorithm."""
    with TemporaryDirectory(prefix="pqcity-bench-") as temporary, ExitStack() as stack:
        server, node, log = (Path(temporary, name) for name in ("server", "node", "log"))
        http, mqtt, web = _free_ports(3)
        settings = config.ServerConfig(http_port=http, mqtt_port=mqtt, web_port=web)
        registry.init(server, settings)
        allow = f"allow = {json.dumps([row.name for row in ALGORITHMS])}\n"
        (server / config.FILE).write_text(allow + config.text(settings))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, server],
            stdin=subprocess.PIPE,
            stderr=stack.enter_context(log.open("wb")),
            start_new_session=True,
        )
        stack.enter_context(process)  # on leaving, closes its input and waits for it
        deadline = monotonic() + _START_SECONDS
        while not _healthy(settings.url):
            if process.poll() is not None or monotonic() > deadline:
                process.kill()
                last = log.read_text().strip().rpartition("\n")[2]
                raise PqcityError(f"the temporary server did not start ({last}): try --dir")
            sleep(0.05)
        with closing(HttpClient(settings.url)) as client:
            enrol(node, registry.invite(server, ["bench"])[0], client.exchange)
        yield node


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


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
