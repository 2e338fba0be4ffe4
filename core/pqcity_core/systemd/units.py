"""The lines that the units of every role share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import PqcityError

# The sandbox puts empty folders over these, so what the service needs there is bound back in.
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")

# The condition keeps the units quiet after the package is removed.
_HEAD = """\
# `pqcity {role} install` and package upgrades rewrite this file. Change it with `systemctl edit`.
[Unit]
ConditionFileIsExecutable={python}"""

# A stop signals only the main process, which has this long to finish and to stop its children.
# A node takes up to 20 s, for its last checkpoint.
_SUPERVISION = """\
Type=notify
Restart=always
RestartSec=15
WatchdogSec=600
KillMode=mixed
TimeoutStopSec=90"""

# The chown is for what `sudo cp` or an editor leaves behind.
_SANDBOX = """\
ExecStartPre=+chown -hR --from=root {name}: "{folder}"
User={name}
WorkingDirectory={folder}
UMask=0077
LimitCORE=0
CapabilityBoundingSet=
NoNewPrivileges=yes
LockPersonality=yes
PrivateTmp=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHome=tmpfs
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
ProtectSystem=strict
RemoveIPC=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
SystemCallFilter=~@privileged @resources"""


class Program(NamedTuple):
    python: Path
    folders: list[Path]  # where Python finds itself and what it imports


def this_program(root: Path | None = None) -> Program:
    """By its paths in the image at `root`. An editable install includes its checkout."""

    def in_image(path: Path) -> Path:
        return "/" / path.relative_to(root) if root and path.is_relative_to(root) else path

    python = Path(sys.executable)
    packages = [Path(entry) for entry in sys.path[not sys.flags.safe_path :] if entry]
    folders = [Path(sys.prefix), Path(sys.base_prefix), python.resolve().parent, *packages]
    forms = [form for path in folders if path.is_dir() for form in (path, path.resolve())]
    return Program(in_image(python), list(map(in_image, forms)))


def name_of(role: str) -> str:
    """Of both the service and its user."""
    return f"pqcity-{role}"


def shared_parts(role: str, folder: Path, program: Program) -> dict[str, str]:
    """The values with which each role fills in its templates."""
    python, name = checked(program.python), name_of(role)
    sandbox = [_SANDBOX.format(name=name, folder=checked(folder)), writable(folder)]
    sandbox += [f'BindReadOnlyPaths="{checked(path)}"' for path in hidden(program.folders)]
    return {
        "role": role,
        "name": name,
        "folder": str(folder),
        "command": f'"{python}" -P -m pqcity {role}',
        "head": _HEAD.format(role=role, python=python),
        "supervision": _SUPERVISION,
        "sandbox": "\n".join(sandbox),
    }


def writable(folder: Path) -> str:
    """The line that lets a service write in `folder`."""
    return f'{"BindPaths" if hidden([folder]) else "ReadWritePaths"}="{checked(folder)}"'


def hidden(paths: Iterable[Path]) -> list[Path]:
    """The outermost of those that the sandbox would hide."""
    found = {path for path in paths if any(map(path.is_relative_to, HIDDEN))}
    return sorted(path for path in found if not found & set(path.parents))


def checked(path: Path, separator: str = ":") -> str:
    """Raises if systemd would read `path` as anything but itself."""
    if not str(path).isprintable() or set(str(path)) & set("\"'\\%$*?[" + separator):
        raise PqcityError(f"A unit cannot hold the path {str(path)!r}. Use a plainer one.")
    return str(path)
