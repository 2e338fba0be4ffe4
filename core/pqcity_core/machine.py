"""What this machine and this release are called, and what counts as staying on the machine."""

import ipaddress
import platform
import re
from importlib import metadata
from pathlib import Path


def device() -> str:
    """The board's model where it has one, as on a Pi. Short and printable, as sync requires."""
    model = Path("/proc/device-tree/model")
    name = model.read_text() if model.exists() else f"{platform.system()} {platform.machine()}"
    return printable(name)


def printable(name: str) -> str:
    return re.sub(r"[^ -~]", "", name)[:100]


def version() -> str:
    return metadata.version("pqcity")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
