"""The text of the systemd units. A `role` is "node" or "gateway"."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from pqcity_core.errors import PqcityError

from .sources.access import Needs

TOKEN_FILES = "pqcity-token*"  # whatever extensions an editor adds
# The sandbox puts empty folders over these, so what the service needs there is bound back in.
HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
WATCHDOG_SECONDS = 600  # a full window of the slowest signatures must fit
USB_SERIAL_MAJORS = {"ttyUSB": 188, "ttyACM": 166}

_SERVICE = """\
[Unit]
Description=pqcity {role}
Requires={name}-enroll.service
# After the target that wants it, so that a wait for the network holds up no boot.
After=multi-user.target {name}-enroll.service
ConditionPathExists={folder}/keys/membership.json
StartLimitIntervalSec=0
{drivers}
[Service]
Type=notify
{own_folder}
ExecStart={pqcity} {role} run --dir "{folder}"
Restart=always
RestartSec=15
TimeoutStartSec={watchdog}
WatchdogSec={watchdog}
{sandbox}{for_sources}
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
{sandbox}PrivateDevices=yes
"""

# systemd can allow a class of devices only once its driver is loaded.
_USB_SERIAL_DRIVERS = """\
Wants=modprobe@usbserial.service modprobe@cdc_acm.service
After=modprobe@usbserial.service modprobe@cdc_acm.service
"""

_SANDBOX = """\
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
SystemCallFilter=~@privileged @resources
{access}="{folder}"
"""


def name_of(role: str) -> str:
    """Of both the unit and its user."""
    return f"pqcity-{role}"


def units(
    role: str,
    folder: Path,
    boot: Path,
    python: Path,
    code: Iterable[Path],
    needs: Needs | None = None,
) -> dict[str, str]:
    """By file name. `code` is where Python finds itself and what it imports."""
    name, shown = name_of(role), _outermost(path for path in code if _hidden(path))
    needs = needs or Needs()
    outside = (path for path in needs.folders if not path.is_relative_to(folder))
    data = _outermost(filter(_hidden, outside))
    for path in (folder, boot, python, *shown, *data, *needs.devices):
        special = "\"'\\%$*?[" + (" " if path in needs.devices else ":")
        if not str(path).isprintable() or set(str(path)) & set(special):
            raise PqcityError(f"A unit cannot hold the path {str(path)!r}. Use a plainer one.")
    access = "BindPaths" if _hidden(folder) else "ReadWritePaths"
    sandbox = _SANDBOX.format(name=name, folder=folder, access=access)
    values = {
        "role": role, "name": name, "folder": folder, "boot": boot, "tokens": TOKEN_FILES,
        "watchdog": WATCHDOG_SECONDS, "pqcity": f'"{python}" -P -m pqcity',
        # For what `sudo cp` or an editor leaves behind.
        "own_folder": f'ExecStartPre=+chown -hR --from=root {name}: "{folder}"',
        "sandbox": sandbox + "".join(f'BindReadOnlyPaths="{path}"\n' for path in shown),
        "for_sources": _device_lines(needs) + "".join(f'BindReadOnlyPaths="-{p}"\n' for p in data),
        "drivers": _USB_SERIAL_DRIVERS * any(map(_has_no_fixed_number, needs.devices)),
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


def _device_lines(needs: Needs) -> str:
    """systemd looks a path up as the service starts, so a USB port that may be plugged in later is
    also allowed by its number or, where that can change, by its class."""
    if not needs.devices:
        return "PrivateDevices=yes\n"
    allowed = list(map(str, needs.devices))
    for device in needs.devices:
        if usb := re.fullmatch(r"/dev/(ttyUSB|ttyACM)(\d+)", str(device)):
            allowed.append(f"/dev/char/{USB_SERIAL_MAJORS[usb[1]]}:{usb[2]}")
    if any(map(_has_no_fixed_number, needs.devices)):
        allowed += (f"char-{driver}" for driver in USB_SERIAL_MAJORS)
    lines = ["DevicePolicy=closed", *(f"DeviceAllow={device} rw" for device in allowed)]
    return "".join(
        f"{line}\n" for line in lines + [f"SupplementaryGroups={g}" for g in needs.groups]
    )


def _has_no_fixed_number(device: Path) -> bool:
    return device.is_relative_to("/dev/serial")


def _hidden(path: Path) -> bool:
    return any(map(path.is_relative_to, HIDDEN))


def _outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if not found & set(path.parents))
