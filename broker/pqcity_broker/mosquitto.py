"""Finds Mosquitto, writes the files that it runs from, and runs it."""

import base64
import hashlib
import json
import logging
import os
import resource
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.rate import Bucket
from pqcity_core.transport.packets import MAX_PACKET_BYTES

from . import apparmor
from .supervisor import Supervised

log = logging.getLogger(__name__)
ADMIN = "pqcity-admin"
CONTROL = "$CONTROL/dynamic-security/v1"
HOW_TO_INSTALL = "Install it with `sudo apt install mosquitto`."
# `max_queued_bytes` does not count QoS 0, and before 2.0.22 `memory_limit` miscounts at each change
# of an account until nobody can connect. So the kernel holds the limit.
MEMORY_BYTES = 1_000_000_000
MAX_CONNECTIONS = 65_536
_PLUGIN = "mosquitto_dynamic_security.so"
_ITERATIONS = 101  # Mosquitto's own default; the passwords are random, so there is nothing to guess

Command = dict[str, Any]
# Commands that create roles and clients. They go straight into a new accounts file, which for
# thousands of nodes takes seconds, where sending them takes many minutes.
MoreAccounts = Callable[[], list[Command]]


class Installation(NamedTuple):
    program: Path
    plugin: Path


def find() -> Installation | None:
    """Only one with the dynamic-security plugin will do. `PQCITY_MOSQUITTO` names another."""
    search = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    if program := shutil.which(os.environ.get("PQCITY_MOSQUITTO", "mosquitto"), path=search):
        prefix = Path(program).resolve().parent.parent
        for pattern in (f"lib*/{_PLUGIN}", f"lib/*/{_PLUGIN}"):
            for plugin in prefix.glob(pattern):
                return Installation(Path(program), plugin)
    return None


def start(
    installed: Installation,
    folder: Path,
    listen: str,
    port: int,
    password: str,
    tls: tuple[Path, Path] | None = None,
    others: MoreAccounts = list,
) -> Supervised:
    """`password` is the administrator's. Paths must be absolute."""
    if obstacle := apparmor.obstacle(installed.program, folder, tls or ()):
        raise PqcityError(obstacle)
    settings = folder / "mosquitto.conf"
    files.write(settings, configuration(folder, installed.plugin, listen, port, tls).encode())
    # The usual soft limit would turn away the 1,020th node.
    descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], MAX_CONNECTIONS)
    limits = f"--nofile={descriptors}", f"--data={MEMORY_BYTES}"
    wrapper = apparmor.STOP_WITH_PARENT if apparmor.has_profile() else ()
    command = [*wrapper, "prlimit", *limits, installed.program, "-c", settings]
    log_line = partial(_log_line, Bucket(burst=10, per_second=0.1))
    return Supervised(
        "Mosquitto", command, partial(write_admin, folder, password, others), log_line
    )


def _log_line(allowance: Bucket, line: str) -> None:
    """Strangers can make Mosquitto log at will. Whether to be root is the server's matter, and a
    node that hangs up without closing its TLS is no fault."""
    is_noise = "should not be run as root" in line or "unexpected eof while reading" in line
    if not is_noise and allowance.take(time.monotonic()):
        log.warning("Mosquitto: %s", line)


def configuration(
    folder: Path, plugin: Path, listen: str, port: int, tls: tuple[Path, Path] | None
) -> str:
    """`tls` is the certificate's file and the key's."""
    lines = [
        f"listener {port} {listen}",
        *((f"certfile {tls[0]}", f"keyfile {tls[1]}", "tls_version tlsv1.3") if tls else ()),
        "allow_anonymous false",
        f"plugin {plugin}",
        f"plugin_opt_config_file {folder / 'accounts.json'}",
        "persistence false",  # nodes resend until they have a receipt
        "retain_available false",
        "set_tcp_nodelay true",
        "max_qos 1",  # before 2.0.16, unreleased QoS 2 messages leak memory
        f"max_packet_size {MAX_PACKET_BYTES}",
        "max_queued_messages 20000",
        "log_type error",
        "log_type warning",
        "log_timestamp false",
        *(("user root",) if os.geteuid() == 0 else ()),  # else it could not read its own files
    ]
    return "\n".join(lines) + "\n"


def write_admin(folder: Path, password: str, others: MoreAccounts = list) -> None:
    """Starts the accounts file afresh, unless it is whole and has this administrator.

    2.0.11 writes the file in place, so a kill can leave it cut short. 2.1 writes passwords back in
    another form, so the administrator is known by its text name.
    """
    path, mark = folder / "accounts.json", hashlib.sha256(password.encode()).hexdigest()[:24]
    with suppress(FileNotFoundError, ValueError, KeyError):
        if any(c.get("textname") == mark for c in json.loads(path.read_bytes())["clients"]):
            return
    kinds = ("publishClientSend", "publishClientReceive", "subscribePattern")
    acls = [{"acltype": kind, "topic": f"{CONTROL}/#", "allow": True} for kind in kinds]
    admin: Command = {"username": ADMIN, "password": password, "textname": mark}
    entries: list[Command] = [
        {"rolename": ADMIN, "acls": acls},
        admin | {"roles": [{"rolename": ADMIN}]},
    ]
    entries += [{k: v for k, v in command.items() if k != "command"} for command in others()]
    denied = dict.fromkeys(("publishClientSend", "publishClientReceive", "subscribe"), False)
    accounts = {
        "defaultACLAccess": denied | {"unsubscribe": True},
        "clients": [_hashed(entry) for entry in entries if "username" in entry],
        "roles": [entry for entry in entries if "rolename" in entry],
    }
    files.write(path, json.dumps(accounts).encode())


def _hashed(client: Command) -> Command:
    salt = os.urandom(12)
    hashed = hashlib.pbkdf2_hmac("sha512", client["password"].encode(), salt, _ITERATIONS)
    return client | {
        "password": base64.b64encode(hashed).decode(),
        "salt": base64.b64encode(salt).decode(),
        "iterations": _ITERATIONS,
    }
