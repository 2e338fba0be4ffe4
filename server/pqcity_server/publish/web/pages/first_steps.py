"""What a new server's operator has yet to do, in commands that fit this machine."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from pqcity_core import machine
from pqcity_core.systemd.install import installed_folder

from ....query.overview import Overview
from .site import Server

FIRST_NAME = "pi-01"
PACKAGED_NODE = Path("/var/lib/pqcity-node")
SYSTEM_PATH = Path("/usr/bin"), Path("/usr/local/bin")
INVITE, ENROL, START, ADD_SOURCE = range(4)


class FirstSteps(NamedTuple):
    next: int  # those before it are done
    node: str
    is_local: bool  # the server listens on loopback, so its nodes run on this machine
    invite: str
    enrol: str
    start: str
    sensors: str
    status: str
    settings: str  # the node's file


def remaining(city: Overview, server: Server) -> FirstSteps:
    """For the node that has got furthest."""
    nodes = [each for each in city.nodes.items if each.state not in ("retired", "revoked")]
    if running := [each for each in nodes if each.state == "active"]:
        step, name = ADD_SOURCE, running[0].node
    elif nodes:
        step, name = START, nodes[0].node
    else:
        name = min(server.invited(), default="")
        step, name = ENROL if name else INVITE, name or FIRST_NAME
    is_local = machine.is_loopback(server.settings().host)
    node_folder = installed_folder("node") if is_local else PACKAGED_NODE
    is_service = bool(node_folder)
    node = _program(as_service=is_service) if is_local else "sudo pqcity"
    return FirstSteps(
        next=step,
        node=name,
        is_local=is_local,
        invite=_server_command(server.folder.resolve(), f"invite {name}"),
        enrol=f"{node} node enroll TOKEN",
        start="sudo systemctl restart pqcity-node" if is_service else f"{node} node run",
        sensors=f"{node} node sensors",
        status=f"{node} node status",
        settings=f"{node_folder or '~/.pqcity/node'}/node.toml",
    )


def _server_command(folder: Path, arguments: str) -> str:
    installed = installed_folder("server")
    is_usual = folder == (installed or Path.home() / ".pqcity" / "server").resolve()
    where = "" if is_usual else f" --dir {shlex.quote(str(folder))}"
    return f"{_program(as_service=bool(installed) and is_usual)} server {arguments}{where}"


def _program(*, as_service: bool) -> str:
    """In a virtual environment it needs its path, which no new terminal and no sudo searches."""
    script = Path(sys.executable).with_name("pqcity")
    needs_path = script.exists() and script.parent not in SYSTEM_PATH
    return "sudo " * as_service + (shlex.quote(str(script)) if needs_path else "pqcity")
