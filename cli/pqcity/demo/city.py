"""The demo's processes: the ordinary commands, each tied to the life of this one."""

import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import click
import requests

import pqcity_crypto as crypto
from pqcity_broker import apparmor, mosquitto
from pqcity_broker.supervisor import tied
from pqcity_core.disk import files
from pqcity_core.disk.config import quote
from pqcity_core.errors import PqcityError
from pqcity_core.machine import free_ports
from pqcity_core.protocol.allow import SOUND
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE, standard_name
from pqcity_core.transport.http import HttpClient
from pqcity_node.inputs.sensorthings import SensorThingsInput
from pqcity_node.settings import config as node_config
from pqcity_node.upkeep.enrol import enrol
from pqcity_server import config
from pqcity_server.control import registry

from . import replay, weather

START_SECONDS = 60
MARK = "This folder belongs to `pqcity demo`, which writes its settings anew each time."
# For each station: its node, and its pairs. It takes the first that is installed.
FLEET = {
    "ewr": [(DEFAULT_KEM, DEFAULT_SIGNATURE)],
    "lga": [("ML-KEM-768", "Falcon-512"), ("ML-KEM-768", "ML-DSA-44")],
    "jfk": [("ML-KEM-1024", "ML-DSA-87")],
}
ZONE = "America/New_York"
COMPARISON = "compare?measure=Air+temperature&last=7d"
RULES = """
[[series]]
series = "1"  # the air temperature
high = 95
public = true

[[limit]]
property = "Air temperature"
mean = "day"
high = 86
allowed = 10

[map]
file = "counties.geojson"
attribution = "Counties: US Census Bureau"
"""


class Node(NamedTuple):
    name: str
    kem: str
    signature: str
    source: str | None  # the replay if None
    since: str | None = None


def plan(
    source: str | None, since: str | None, kem: str | None, signature: str | None
) -> list[Node]:
    """Finds every mistake that it can before anything starts."""
    try:
        kem = kem and crypto.kem(standard_name(kem, "kem")).name
        signature = signature and crypto.signature(standard_name(signature, "signature")).name
        if source:
            source = source if "://" in source else str(Path(source).resolve())
            SensorThingsInput(url=source, since=since).open(Path.cwd()).check()
            return [Node("demo", kem or DEFAULT_KEM, signature or DEFAULT_SIGNATURE, source, since)]
    except ValueError as error:
        raise PqcityError(str(error)) from None
    nodes = []
    for name, pairs in FLEET.items():
        pair = next(p for p in pairs if all(crypto.algorithm(name).available for name in p))
        nodes.append(Node(name, kem or pair[0], signature or pair[1], None))
    return nodes


class City:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.server = folder, folder / "server"
        self._stack = stack
        self._password = secrets.token_hex(6)  # with public series, the operator has to log in
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, nodes: list[Node]) -> None:
        self.is_replay = not nodes[0].source
        http_port, mqtt_port, web_port, feed_port = free_ports(4)
        settings = config.ServerConfig(http_port=http_port, mqtt_port=mqtt_port, web_port=web_port)
        self._set_up_server(settings, nodes)
        self._spawn("server", "pqcity", "server", "run", "--dir", self.server)
        feed = f"http://127.0.0.1:{feed_port}"
        if self.is_replay:
            self._spawn("feed", replay.__name__, "--port", feed_port, "--start", self._start_time())
            click.echo(f"{weather.CREDIT}.")
            click.echo(f"After 62 days of history, an hour takes {weather.STEP_SECONDS} seconds.")
            self._await("feed", f"{feed}/{nodes[0].name.upper()}/v1.1")
        self._await("server", f"{settings.url}/healthz")
        for node in nodes:
            home = self.folder / node.name
            (token,) = registry.invite(self.server, [node.name], replace=True)
            enrol(home, token, HttpClient(settings.url).exchange, again=True)
            url = node.source or f"{feed}/{node.name.upper()}/v1.1"
            files.write(home / node_config.FILE, _node_toml(node, url).encode())
            self._spawn(node.name, "pqcity", "node", "run", "--dir", home)
        self.nodes = [node.name for node in nodes]
        self.pages = f"http://127.0.0.1:{web_port}/"
        if self.is_replay:
            click.echo(f"Status page: http://demo:{self._password}@127.0.0.1:{web_port}/login")
            click.echo(f"Three stations compared: {self.pages}{COMPARISON}")
            # To a browser this is another site, so it sends no password there.
            click.echo(f"What the public sees: http://localhost:{web_port}/")
        else:
            click.echo(f"Status page: {self.pages}")
        click.echo(f"Try editing the pair in {self.folder / nodes[0].name / node_config.FILE}")

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise PqcityError(f"The demo's {name} ended: {self._last_logged(name)}")

    def _last_logged(self, name: str) -> str:
        """For an error to quote, since a temporary folder is gone when the error is shown."""
        return (self.folder / f"{name}.log").read_text().strip().rpartition("\n")[2]

    def _start_time(self) -> str:
        """That of the folder's first run, so that a later run goes on with the same readings."""
        path = self.folder / "replay-start"
        if not path.exists():
            files.write(path, str(int(time.time())).encode())
        return path.read_text()

    def _set_up_server(self, settings: config.ServerConfig, nodes: list[Node]) -> None:
        path = self.server / config.FILE
        if not path.exists():
            registry.init(self.server, settings)
        elif MARK not in path.read_text():
            raise PqcityError(f"{self.server} holds a real server. Give the demo another --dir.")
        elif not files.lock(self.server / "server.lock"):
            raise PqcityError(f"A demo is already running in {self.folder}. Stop it first.")
        allowed = {*SOUND, *(name for node in nodes for name in (node.kem, node.signature))}
        lines = [f"# {MARK}", f"allow = [{', '.join(map(quote, sorted(allowed)))}]"]
        lines += [f"zone = {quote(ZONE)}"] * self.is_replay
        lines.append(config.text(settings))
        if reason := self._why_no_broker():
            click.echo(reason)
            lines.append("[broker]\nenabled = false")
        if self.is_replay:
            lines += [
                *map(_node_section, nodes),
                RULES,
                f"[web]\npassword = {quote(self._password)}",
            ]
            files.write(self.server / "counties.geojson", weather.counties())
        files.write(path, "\n".join(lines).encode() + b"\n")

    def _why_no_broker(self) -> str | None:
        if not (installed := mosquitto.find()):
            return f"With no Mosquitto, the demo runs over HTTP. {mosquitto.HOW_TO_INSTALL}"
        if obstacle := apparmor.obstacle(installed.program, self.server.resolve() / "broker"):
            return (
                "Mosquitto cannot start, so the demo runs over HTTP. A rule for it is for one "
                f"folder, so give the demo a --dir first. {obstacle}"
            )
        return None

    def _spawn(self, name: str, *module_and_arguments: object) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = process = subprocess.Popen(
                tied([sys.executable, "-P", "-m", *module_and_arguments]),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # Ctrl-C comes to us, and we stop them in order
            )
        self._stack.callback(_stop, process)

    def _await(self, name: str, url: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(requests.RequestException):
                if requests.get(url, timeout=5).ok:
                    return
            time.sleep(0.05)
        raise PqcityError(
            f"The demo's {name} did not answer at {url}. Give the demo a --dir to keep its logs. "
            f"The last line was: {self._last_logged(name)}"
        )


def _node_section(node: Node) -> str:
    station = weather.STATIONS[node.name.upper()]
    keys = {"match": node.name, "label": station.name, "district": station.district}
    return "\n[[node]]\n" + "\n".join(f"{key} = {quote(text)}" for key, text in keys.items())


def _node_toml(node: Node, url: str) -> str:
    lines = [f"kem = {quote(node.kem)}", f"signature = {quote(node.signature)}"]
    pair = node.kem, node.signature
    if unsound := [n for n in pair if crypto.algorithm(n).status not in SOUND]:
        lines.append(f"allow = [{', '.join(map(quote, [*SOUND, *unsound]))}]")
    lines += ["[[source]]", f"url = {quote(url)}"]
    if not node.source:
        lines += ['name = "replay"', 'since = "all"', "interval = 1"]
    if node.since:
        lines.append(f"since = {quote(node.since)}")
    return "\n".join(lines) + "\n"


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    process.kill()
    process.wait()
