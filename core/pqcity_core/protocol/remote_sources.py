"""The sources that no node takes from a server, whatever its own settings allow.

A server must not make a node run a program, or open a file or device of its choosing. Each node
enforces this. The server checks `server.toml` by the same rule, so that a mistake shows at once.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from ..errors import PqcityError
from .settings import SourceTable

MAX_SOURCES = 100
KERNEL_PATHS = {
    "w1": "/sys/bus/w1/devices",
    "iio": "/sys/bus/iio/devices",
    "hwmon": "/sys/class/hwmon",
}
# URL parsers disagree on where an odd host leads, such as one with a backslash or a percent sign.
_PLAIN_AUTHORITY = re.compile(r"([^\\@\s]*@)?([\w.-]+|\[[0-9a-f:.]+\])(:\d*)?", re.ASCII | re.I)
_REASONS = {
    "command": "it runs a program",
    "serial": "it opens a serial port",
    "csv": "it reads a file",
}


def check_sources(tables: Sequence[SourceTable]) -> None:
    """Raises `PqcityError`, and quotes no value, since one may be a password."""
    if len(tables) > MAX_SOURCES:
        raise PqcityError(f"The server may set at most {MAX_SOURCES} sources.")
    for number, table in enumerate(tables, 1):
        kind = str(table.get("type", "sensorthings"))
        if kind not in ("sensorthings", "modbus", *KERNEL_PATHS, *_REASONS):
            types = ", ".join(["sensorthings", "modbus", *KERNEL_PATHS])
            raise PqcityError(f"Source {number}: a server can set only the types {types}.")
        if kind in ("sensorthings", "modbus") and "url" not in table:
            raise PqcityError(f"Source {number} needs a `url`, or another `type`.")
        if why := _REASONS.get(kind) or _local_only(kind, table):
            raise PqcityError(f"Source {number} can be set only in node.toml: {why}.")


def _local_only(kind: str, table: SourceTable) -> str | None:
    if kernel_path := KERNEL_PATHS.get(kind):
        is_kernels = table.get("path", kernel_path) == kernel_path
        return None if is_kernels else "its path is not the kernel's"
    if not re.search(r"://(?!/)", str(table["url"])):
        return "it opens a serial port" if kind == "modbus" else "it reads a file"
    if table.get("ca_file"):
        return "its ca_file is a file"
    if not all(_has_plain_host(str(table[key])) for key in ("url", "token_url") if table.get(key)):
        return "its host is not a plain ASCII name or address"
    return None


def _has_plain_host(url: str) -> bool:
    with suppress(ValueError):
        return bool(_PLAIN_AUTHORITY.fullmatch(urlsplit(url).netloc))
    return False
