"""The text of the systemd units. A `role` is "node" or "gateway"."""

import sys
from collections.abc import Iterable
from pathlib import Path

from pqcity_core.errors import PqcityError

TOKEN_FILES = "pqcity-token*"  # whatever extensions an editor adds
# The sandbox puts empty folders over these, so what the service needs there is bound back in.
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
WATCHDOG_SECONDS = 600  # a full window of the slowest signatures must fit

_SERVICE = """\
[Unit]
Description=pqcity {role}
Requires={name}-enroll.service
# After the target that wants it, so that a wait for the network holds up no boot.
After=multi-user.target {name}-enroll.service
ConditionPathExists={folder}/keys/membership.json
StartLimitIntervalSec=0

[Service]
Type=notify
{own_folder}
ExecStart={pqcity} {role} run --dir "{folder}"
Restart=always
RestartSec=15
TimeoutStartSec={watchdog}
WatchdogSec={watchdog}
{sandbox}
[Install]
WantedBy=multi-user.target
"""

_ENROLMENT = """\
[Unit]
Description=pqcity {role}, enrolment from a token on the boot partition
RequiresMountsFor={boot}
ConditionPathExistsGlob={boot}/{tokens}
After=network.target

[Service]
Type=oneshot
{own_folder}
ExecStart={pqcity} {role} first-boot --dir "{folder}" "{boot}"
ExecStartPost=-+find "{boot}" -maxdepth 1 -name "{tokens}" -delete
{sandbox}"""

_SANDBOX = """\
User={name}
WorkingDirectory={folder}
UMask=0077
LimitCORE=0
CapabilityBoundingSet=
NoNewPrivileges=yes
LockPersonality=yes
PrivateDevices=yes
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
SystemCallFilter=~@privileged @resources
{access}="{folder}"
"""


def name_of(role: str) -> str:
    """Of both the unit and its user."""
    return f"pqcity-{role}"


def units(
    role: str, folder: Path, boot: Path, python: Path, code: Iterable[Path]
) -> dict[str, str]:
    """By file name. `code` is where Python finds itself and what it imports."""
    name, shown = name_of(role), _outermost(path for path in code if _hidden(path))
    for path in (folder, boot, python, *shown):
        if not str(path).isprintable() or set(str(path)) & set("\"'\\%$:*?["):
            raise PqcityError(f"A unit cannot hold the path {str(path)!r}. Use a plainer one.")
    access = "BindPaths" if _hidden(folder) else "ReadWritePaths"
    sandbox = _SANDBOX.format(name=name, folder=folder, access=access)
    values = {
        "role": role, "name": name, "folder": folder, "boot": boot, "tokens": TOKEN_FILES,
        "watchdog": WATCHDOG_SECONDS, "pqcity": f'"{python}" -P -m pqcity',
        # For what `sudo cp` or an editor leaves behind.
        "own_folder": f'ExecStartPre=+chown -hR --from=root {name}: "{folder}"',
        "sandbox": sandbox + "".join(f'BindReadOnlyPaths="{path}"\n' for path in shown),
    }  # fmt: skip
    return {
        f"{name}.service": _SERVICE.format(**values),
        f"{name}-enroll.service": _ENROLMENT.format(**values),
    }


def code_folders() -> list[Path]:
    """With the checkout, if the install is an editable one."""
    python = Path(sys.executable)
    packages = [Path(entry) for entry in sys.path[not sys.flags.safe_path :] if entry]
    folders = [Path(sys.prefix), Path(sys.base_prefix), python.resolve().parent, *packages]
    return [form for path in folders if path.is_dir() for form in (path, path.resolve())]


def _hidden(path: Path) -> bool:
    return any(map(path.is_relative_to, HIDDEN))


def _outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if not found & set(path.parents))
