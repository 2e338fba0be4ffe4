"""The systemd units of a node or a gateway."""

from pathlib import Path

from pqcity_core.systemd.units import Program, checked, hidden, shared_parts

from . import homes
from .grants import Grants

TOKEN_FILES = "pqcity-token*"  # whatever extensions an editor adds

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


def units(
    role: str, folder: Path, boot: Path, program: Program, grants: Grants, root: Path | None = None
) -> dict[str, str]:
    """By file name."""
    for_sources = grants.lines()
    mounted = [folder, *hidden(program.folders), *grants.folders]
    for home in filter(homes.is_home, grants.folders):
        for_sources += homes.covering_lines(home, mounted, root)
    drivers = " ".join(f"modprobe@{driver}.service" for driver in grants.drivers())
    parts = shared_parts(role, folder, program) | {
        "boot": checked(boot),
        "tokens": TOKEN_FILES,
        "for_sources": "\n".join(for_sources),
        "drivers": f"Wants={drivers}\nAfter={drivers}\n" if drivers else "",
        "unless_gateway": _UNLESS_GATEWAY if role == "node" else "",
    }
    return {
        f"{parts['name']}.service": _SERVICE.format(**parts),
        f"{parts['name']}-enroll.service": _ENROLMENT.format(**parts),
    }
