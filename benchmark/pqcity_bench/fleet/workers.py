"""`pqcity server run` as an operator starts it."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pqcity_broker.supervisor import tied
from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_core.protocol.enrolment import Account
from pqcity_server import config
from pqcity_server.control import registry
from pqcity_server.store import open_store
from pqcity_server.store.progress import Progress, Reached

from .. import machine

START_SECONDS = 120
_REGISTRY = ("setting", "node", "signing_key", "server_key", "source", "series_info")


def init(folder: Path, database: str | None, broker: Account) -> None:
    http, mqtt, web = free_ports(3)
    settings = config.ServerConfig(http_port=http, mqtt_port=mqtt, web_port=web, database=database)
    registry.init(folder, settings)
    with (folder / config.FILE).open("a") as file:
        file.write(
            f'[broker]\nhost = "{broker.host}"\nport = {broker.port}\naccounts = false\n'
            f'username = "{broker.username}"\npassword = "{broker.password}"\n'
        )


def copy_fleet(source: Path, target: Path) -> None:
    """The target then takes the source's frames as new, since it has none of them."""
    shutil.rmtree(target / "keys")
    shutil.copytree(source / "keys", target / "keys")
    Progress(target).replace(Reached())
    with (
        open_store(source, read_only=True) as old,
        open_store(target) as new,
        new.transaction(),
    ):
        for table in _REGISTRY:
            new.change(f"DELETE FROM {table}")
            new.insert(table, old.rows(f"SELECT * FROM {table}"))
        for table in ("node", "source", "series_info"):
            new.skip_ids(table, 0)
        new.change("ANALYZE")


@contextmanager
def running(folder: Path, count: int, broker: Account) -> Iterator[list[int]]:
    """Gives the workers' process ids, once all are at the broker. Nobody else may be there."""
    command = [sys.executable, "-P", "-m", "pqcity", "server", "run", "--dir", folder]
    log = folder / "log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            tied([*command, "--workers", count]), stderr=file, process_group=0
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while _connections(broker.port) < count:
            if process.poll() is not None or time.monotonic() > deadline:
                raise PqcityError(f"The temporary server did not start: {log.read_text()[-300:]}")
            time.sleep(0.1)
        pids = _workers(process.pid)
        yield pids
        if _workers(process.pid) != pids or process.poll() is not None:
            raise PqcityError(f"A worker ended during the run: {log.read_text()[-300:]}")
    finally:
        process.kill()
        process.wait()


def _workers(server: int) -> list[int]:
    """The server's process and its further workers, without the watcher."""
    commands = {pid: machine.read(Path(f"/proc/{pid}/cmdline")) for pid in machine.children(server)}
    return [server, *(pid for pid, command in commands.items() if "pqcity_server.run" in command)]


def _connections(port: int) -> int:
    established = [f"0100007F:{port:04X}", "01"]
    lines = Path("/proc/net/tcp").read_text().splitlines()
    return sum(line.split()[2:4] == established for line in lines)
