"""The systemd units of a node or a gateway."""

from pathlib import Path

from pqcity_core import machine
from pqcity_core.systemd.units import Program, checked, hidden, name_of, shared_parts

from . import homes
from .grants import Grants
from .versions.layout import HELPER, PACKAGE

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
{drivers}{for_updates}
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

# It carries no message: the helper asks the service what it wants.
_SOCKET = """\
{head}
Description=pqcity {role}, requests for an update

[Socket]
ListenDatagram=/run/{name}-update.socket
SocketGroup={name}
SocketMode=0620
FlushPending=yes
RemoveOnStop=yes
"""

# No ProtectSystem: a hard link cannot cross the mounts that it makes. systemd removes the runtime
# folder, and so ends a probation, however the helper ends.
_HELPER = """\
{head}
Description=pqcity {role}, switch to a signed release
StartLimitIntervalSec=0

[Service]
ExecStart="{python}" -P -B -m {helper} {role} "{folder}"
RuntimeDirectory={name}-update
RuntimeMaxSec=26h
Nice=5
LimitCORE=0
CapabilityBoundingSet=CAP_CHOWN CAP_DAC_OVERRIDE
NoNewPrivileges=yes
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
"""

_UNLESS_GATEWAY = """\
# A token works once. On a machine with a gateway, it is the gateway's.
ConditionPathExists=!/etc/systemd/system/multi-user.target.wants/pqcity-gateway.service
"""


def units(
    role: str, folder: Path, boot: Path, program: Program, grants: Grants, root: Path | None = None
) -> dict[str, str]:
    """By file name. The package's go through its launcher, which chooses the version."""
    if is_packaged := bool(machine.build()):
        program = Program(PACKAGE / f"bin/python-{role}", [])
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
        "for_updates": f"Wants={name_of(role)}-update.socket\n" if is_packaged else "",
        "python": checked(program.python),
        "helper": HELPER,
        "unless_gateway": _UNLESS_GATEWAY if role == "node" else "",
    }
    templates = {".service": _SERVICE, "-enroll.service": _ENROLMENT}
    templates |= {"-update.socket": _SOCKET, "-update.service": _HELPER} if is_packaged else {}
    return {name_of(role) + end: text.format(**parts) for end, text in templates.items()}
