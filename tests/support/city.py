"""A deployment of real processes on loopback, driven through the `pqcity` command."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path

import pytest
import requests

from pqcity_bench import machine
from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied
from pqcity_core.protocol.token import Token
from pqcity_core.transport.http import HttpClient
from pqcity_node.upkeep.enrol import enrol
from pqcity_server.config import ServerConfig
from pqcity_server.control import registry
from pqcity_server.store import open_store

PQCITY = [sys.executable, "-m", "pqcity"]
SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples"


def sample(name):
    if not (SAMPLES / name).exists():
        pytest.skip("the public sample files are not beside this checkout")
    return SAMPLES / name


def need(present, what):
    """Skips for want of a program, except in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def _own_ports():
    """Each worker has its own, and takes them in turn, since a port may be bound long after it is
    chosen. All lie below those that the kernel hands to outgoing connections."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + worker, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return cycle(random.SystemRandom().sample(ports, len(ports)))


_PORTS = _own_ports()


def free_ports(count):
    ports = []
    while len(ports) < count:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            ports.append(port)
    return ports


def wait_for(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.02)
    return value


def pqcity(*arguments, check=True, program=PQCITY, **how):
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **how)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def observation(id, result=None, time=None):
    when = datetime.fromtimestamp(1_700_000_000 + id if time is None else time, UTC)
    result = id % 97 if result is None else result
    return {"@iot.id": id, "phenomenonTime": when.isoformat(), "result": result}


def write_page(path, ids):
    path.write_text(json.dumps({"value": [observation(id) for id in ids]}))
    return path


def prepend(path, text):
    """Top-level TOML keys must stand above every section."""
    draft = path.with_suffix(".new")
    draft.write_text(text + "\n" + path.read_text())
    draft.replace(path)


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in machine.read(task).split()]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class City:
    """The `city` fixture gives one whose server has not started. Logs are in `root`."""

    def __init__(self, root, program=PQCITY, **settings):
        """`program` runs the server, and may be an earlier release."""
        self.root, self.folder, self.processes, self.program = root, root / "server", [], program
        self.http_port, self.mqtt_port, self.web_port = free_ports(3)
        ports = {name: getattr(self, name) for name in ("http_port", "mqtt_port", "web_port")}
        if program is PQCITY:
            registry.init(self.folder, ServerConfig(**ports, **settings))
        else:
            self.command("init", *(f"--{key.replace('_', '-')}={n}" for key, n in ports.items()))
        self.toml = self.folder / "server.toml"
        self.url = f"http://127.0.0.1:{self.http_port}"

    def command(self, *arguments, **how):
        """Runs `pqcity server` with these arguments."""
        return pqcity("server", *arguments, "--dir", self.folder, program=self.program, **how)

    def spawn(self, *arguments, log, program=PQCITY):
        with (self.root / f"{log}.log").open("a") as file:
            process = subprocess.Popen(tied([*program, *arguments]), stdout=file, stderr=file)
        self.processes.append(process)
        return process

    def start(self, *flags):
        need(mosquitto.find(), "Mosquitto")
        arguments = "server", "run", "--dir", self.folder, *flags
        self.server = self.spawn(*arguments, log="server", program=self.program)
        wait_for(self.healthy)
        return self

    def healthy(self):
        assert self.server.poll() is None, self.log("server")
        try:
            return requests.get(f"{self.url}/healthz", timeout=5).ok
        except requests.ConnectionError:
            return False

    def stop(self):
        self.server.terminate()
        assert self.server.wait(30) == 0

    def broker_pid(self):
        def found():
            for pid in children(self.server.pid):
                if alive(pid) and Path(f"/proc/{pid}/comm").read_text() == "mosquitto\n":
                    return pid
            return None

        return wait_for(found)

    def invite(self, name, **how) -> Token:
        return registry.invite(self.folder, [name], **how)[0]

    def enrol(self, name, toml="", **how):
        """Returns the node's folder."""
        folder = self.root / name
        enrol(folder, self.invite(name, **how), HttpClient(self.url).exchange)
        prepend(folder / "node.toml", toml)
        return folder

    def start_node(self, folder, *flags):
        return self.spawn("node", "run", "--dir", folder, *flags, log=folder.name)

    def deliver(self, folder, source, *flags, **how):
        return pqcity("node", "run", "--dir", folder, "--once", "--source", source, *flags, **how)

    def rows(self, sql, *values):
        with open_store(self.folder, read_only=True) as db:
            return db.rows(sql, *values)

    def count(self, what="readings"):
        return self.rows(f"SELECT count(*) FROM {what}")[0][0]

    def refused(self, reason):
        query = "SELECT coalesce(sum(count), 0) FROM refusals WHERE reason = ?"
        return self.rows(query, reason)[0][0]

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


def peak_memory(pid):
    """The most that the process has had resident, in MB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 1_000_000


def start_mosquitto(folder, port, password, tls=None):
    """One with dynamic security and an administrator. Close it after use."""
    need(mosquitto.find(), "Mosquitto")
    return mosquitto.start(mosquitto.find(), folder, "127.0.0.1", port, password, tls)
