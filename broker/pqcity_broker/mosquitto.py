"""Finds Mosquitto and writes the files that it runs from."""

import base64
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from pqcity_core.disk import files

ADMIN = "pqcity-admin"
CONTROL = "$CONTROL/dynamic-security/v1"
HOW_TO_INSTALL = "Install it with `sudo apt install mosquitto`."
_PLUGIN = "mosquitto_dynamic_security.so"
_ITERATIONS = 101  # Mosquitto's own default; the passwords are random, so there is nothing to guess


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
        "max_packet_size 2000000",
        "max_queued_messages 20000",
        "max_queued_bytes 128000000",
        "log_type error",
        "log_type warning",
        "log_timestamp false",
        *(("user root",) if os.geteuid() == 0 else ()),  # else it could not read its own files
    ]
    return "\n".join(lines) + "\n"


def write_admin(folder: Path, password: str) -> None:
    """Starts the accounts file with the administrator alone, unless it already has this one."""
    path, salt = folder / "accounts.json", hashlib.sha256(password.encode()).digest()[:12]
    hashed = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    admin = {
        "username": ADMIN,
        "password": base64.b64encode(hashed).decode(),
        "salt": base64.b64encode(salt).decode(),
        "iterations": _ITERATIONS,
        "roles": [{"rolename": ADMIN}],
    }
    try:
        if any(c.get("salt") == admin["salt"] for c in json.loads(path.read_bytes())["clients"]):
            return
    except (FileNotFoundError, ValueError, KeyError):
        pass  # the server makes every other account again when it connects
    kinds = ("publishClientSend", "publishClientReceive", "subscribePattern")
    acls = [{"acltype": kind, "topic": f"{CONTROL}/#", "allow": True} for kind in kinds]
    denied = dict.fromkeys(("publishClientSend", "publishClientReceive", "subscribe"), False)
    accounts = {
        "defaultACLAccess": denied | {"unsubscribe": True},
        "clients": [admin],
        "roles": [{"rolename": ADMIN, "acls": acls}],
    }
    files.write(path, json.dumps(accounts).encode())
