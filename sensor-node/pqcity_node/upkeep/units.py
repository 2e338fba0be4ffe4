"""The systemd units of a node or a gateway."""

import re
from pathlib import Path

from pqcity_core.systemd.units import Program, checked, hidden, shared_parts

from ..inputs.base.needs import Needs

TOKEN_FILES = "pqcity-token*"  # whatever extensions an editor adds
USB_SERIAL_MAJORS = {"ttyUSB": 188, "ttyACM": 166}

_SERVICE = """\
{head}
Description=pqcity {role}
Requires={name}-enroll.service
# After the target that wants it, so that a wait for the network holds up no boot. After the
# network, so that at a shutdown the last checkpoint can still be sent.
After=multi-user.target network.target {name}-enroll.service
ConditionPathExists={folder}/keys/membership.json
StartLimitIntervalSec=0
{drivers}
[Service]
ExecStart={command} run --dir "{folder}"
TimeoutStartSec=600
{supervision}
{sandbox}
{for_sources}

[Install]
WantedBy=multi-user.target
"""

_ENROLMENT = """\
{head}
Description=pqcity {role}, enrolment from a token on the boot partition
RequiresMountsFor="{boot}"
ConditionPathExistsGlob={boot}/{tokens}
After=network.target
{unless_gateway}
[Service]
Type=oneshot
ExecStart={command} first-boot --dir "{folder}" "{boot}"
ExecStartPost=-+find "{boot}" -maxdepth 1 -name "{tokens}" -delete
{sandbox}
PrivateDevices=yes
"""

_UNLESS_GATEWAY = """\
# A token works once. On a machine with a gateway, it is the gateway's.
ConditionPathExists=!/etc/systemd/system/multi-user.target.wants/pqcity-gateway.service
"""

# systemd can allow a class of devices only once its driver is loaded.
_USB_SERIAL_DRIVERS = """\
Wants=modprobe@usbserial.service modprobe@cdc_acm.service
After=modprobe@usbserial.service modprobe@cdc_acm.service
"""


def units(role: str, folder: Path, boot: Path, program: Program, needs: Needs) -> dict[str, str]:
    """By file name."""
    data = hidden(path for path in needs.folders if not path.is_relative_to(folder))
    for_sources = _device_lines(needs) + [f'BindReadOnlyPaths="-{checked(path)}"' for path in data]
    parts = shared_parts(role, folder, program) | {
        "boot": checked(boot),
        "tokens": TOKEN_FILES,
        "for_sources": "\n".join(for_sources),
        "drivers": _USB_SERIAL_DRIVERS * any(map(_has_no_fixed_number, needs.devices)),
        "unless_gateway": _UNLESS_GATEWAY * (role == "node"),
    }
    return {
        f"{parts['name']}.service": _SERVICE.format(**parts),
        f"{parts['name']}-enroll.service": _ENROLMENT.format(**parts),
    }


def _device_lines(needs: Needs) -> list[str]:
    """systemd looks a path up as the service starts, so a USB port that may be plugged in later is
    also allowed by its number or, where that can change, by its class."""
    if not needs.devices:
        return ["PrivateDevices=yes"]
    allowed = [checked(device, separator=" ") for device in needs.devices]
    for device in needs.devices:
        if usb := re.fullmatch(r"/dev/(ttyUSB|ttyACM)(\d+)", str(device)):
            allowed.append(f"/dev/char/{USB_SERIAL_MAJORS[usb[1]]}:{usb[2]}")
    if any(map(_has_no_fixed_number, needs.devices)):
        allowed += (f"char-{driver}" for driver in USB_SERIAL_MAJORS)
    return [
        "DevicePolicy=closed",
        *(f"DeviceAllow={device} rw" for device in allowed),
        *(f"SupplementaryGroups={group}" for group in needs.groups),
    ]


def _has_no_fixed_number(device: Path) -> bool:
    return device.is_relative_to("/dev/serial")
