"""Puts the server's service and its timer for backups on this machine, or on an image."""

from pathlib import Path
from typing import NamedTuple

from pqcity_broker import apparmor, mosquitto
from pqcity_core.disk.config import convert
from pqcity_core.errors import PqcityError
from pqcity_core.systemd import install as systemd
from pqcity_core.systemd.units import checked, shared_parts, this_program, writable

from . import config
from .config.policies import POLICIES
from .control import next_root, registry, roots
from .publish.grafana.provision import obstacles
from .recovery import daily_backups

ROLE = "server"
SERVICE, BACKUP = "pqcity-server.service", "pqcity-server-backup.service"
TIMER = "pqcity-server-backup.timer"

_SERVICE = """\
{head}
Description=pqcity server
Wants=network-online.target
After=network-online.target postgresql.service
ConditionPathExists=|{folder}/server.toml
ConditionPathExists=|{folder}/last-good.toml
StartLimitIntervalSec=0

[Service]
ExecStart={command} run --dir "{folder}"
# The first start after an upgrade converts the store, however long that takes.
TimeoutStartSec=infinity
{supervision}
{sandbox}
PrivateDevices=yes
# Others may pass through the folder, and an editor may have left the passwords readable.
ExecStartPre=-chmod go= "{folder}/server.toml"
# setpriv, which ties the children to the server, calls capset. The audit lowers its own priority.
SystemCallFilter=capset setpriority

[Install]
WantedBy=multi-user.target
"""

_BACKUP = """\
{head}
Description=pqcity server, backup
After={name}.service
RequiresMountsFor="{backups}"
ConditionPathExists=|{folder}/server.toml
ConditionPathExists=|{folder}/last-good.toml

[Service]
Type=oneshot
ExecStart={command} daily-backup --dir "{folder}" --keep {keep} "{backups}"
Nice=10
{sandbox}
{backups_writable}
PrivateDevices=yes
"""

_TIMER = """\
{head}
Description=pqcity server, daily backup

[Timer]
OnCalendar=*-*-* 03:00
RandomizedDelaySec=30min
Persistent=yes

[Install]
WantedBy=timers.target
"""


class Backups(NamedTuple):
    folder: Path
    keep: int


def usual_backups(root: Path | None) -> Backups:
    """Those of an earlier install, if there was one."""
    folder = systemd.installed_value(BACKUP, 'RequiresMountsFor="(.+)"', root)
    keep = systemd.installed_value(BACKUP, r'ExecStart=.*" --keep (\d+) "', root)
    return Backups(Path(folder or "/var/backups/pqcity-server"), int(keep or 7))


def texts(folder: Path, backups: Backups, root: Path | None) -> dict[str, str]:
    """The units, by file name."""
    parts = shared_parts(ROLE, folder, this_program(root)) | {
        "backups": checked(backups.folder),
        "backups_writable": writable(backups.folder),
        "keep": str(backups.keep),
    }
    templates = {SERVICE: _SERVICE, BACKUP: _BACKUP, TIMER: _TIMER}
    return {file: template.format(**parts) for file, template in templates.items()}


def move_next_root(state: Path) -> None:
    """Into a folder of root's, which the service can neither make nor read."""
    next_root.make_place(state)
    roots.move_next_out(state)


def prepare(folder: Path, backups: Backups, root: Path | None) -> None:
    """Makes the user and the folders, but no keys. Safe to repeat."""
    systemd.check(ROLE, folder, root)
    state, copies = systemd.from_here(folder, root), systemd.from_here(backups.folder, root)
    is_service = folder == systemd.installed_folder(ROLE, root)
    if not is_service and config.holds_server(state) and registry.is_running(state):
        raise PqcityError(f"A server is running in {state}. Stop it, and the service takes over.")
    in_use = systemd.installed_unit(BACKUP, root) and backups.folder == usual_backups(root).folder
    if folder.is_relative_to(backups.folder) or not (in_use or daily_backups.is_own_folder(copies)):
        raise PqcityError(f"{copies} holds other files. Give --backups a folder of its own.")
    owner = systemd.add_user(ROLE, root)
    # Grafana passes through to data/. The settings and keys/ are closed by their own modes.
    systemd.make_folder(state, 0o711, owner)
    systemd.make_folder(copies, 0o700, owner)
    move_next_root(state)
    if not root:
        apparmor.allow(folder / "broker", [folder / "keys/broker.crt", folder / "keys/broker.key"])


def init(folder: Path, host: str, policy: str | None = None) -> bytes | None:
    """Returns the new root's fingerprint, or None if the folder holds the server of that host."""
    algorithms = POLICIES[policy] if policy else {}
    settings = convert({"host": host} | algorithms, config.ServerConfig)
    if config.holds_server(folder) and (held := config.load(folder)).host == host:
        if any(getattr(held, key) != getattr(settings, key) for key in algorithms):
            raise PqcityError(
                f"{folder} holds a server with other algorithms. Move it with `pqcity server "
                f"rotate --policy {policy}`."
            )
        return None
    registry.init(folder, settings)
    systemd.restore_owner(folder)
    return roots.load_chain(folder)[-1].key.fingerprint


def warnings(folder: Path) -> list[str]:
    """Raises if `server.toml` has a mistake that would stop the server."""
    found = obstacles(folder)
    try:
        broker = config.read(folder).settings.broker
    except config.RefusedSource as error:
        broker, found = error.as_it_is.settings.broker, [*found, str(error)]
    if broker.enabled and not broker.host and not mosquitto.find():
        found.append(
            f"Without Mosquitto, nodes use HTTP. {mosquitto.HOW_TO_INSTALL} Then run this again."
        )
    return [*found, *filter(None, [roots.next_root_request(folder)])]
