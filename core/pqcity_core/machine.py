"""This machine: its name, its release of pqcity, and its loopback interface."""

import ipaddress
import platform
import re
import socket
import sys
from contextlib import ExitStack
from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

from .protocol.release import Build

BUILD = "build.json"  # in the folder of a package's or a release's version


def device() -> str:
    """The board's model where it has one, as on a Pi. Short and printable, as sync requires."""
    model = Path("/proc/device-tree/model")
    name = model.read_text() if model.exists() else f"{platform.system()} {platform.machine()}"
    return printable(name)


def printable(name: str) -> str:
    return re.sub(r"[^ -~]", "", name)[:100]


@cache
def build() -> Build | None:
    """None unless this program is the Debian package, or a release that was made of one."""
    path = Path(sys.prefix, BUILD)
    return msgspec.json.decode(path.read_bytes(), type=Build) if path.exists() else None


@cache
def version() -> str:
    return packaged.version if (packaged := build()) else metadata.version("pqcity")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def local_address(listen: str) -> str:
    """Where this machine reaches a program that listens on `listen`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen, listen)


def free_ports(count: int) -> list[int]:
    """Loopback ports that nothing used a moment ago."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]
