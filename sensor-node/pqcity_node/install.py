"""Puts the service on this machine, or on an image that is mounted at some other root."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from . import config, units
from .credentials import membership_path
from .sources.access import Needs

ROOT = Path("/")
UNITS = "etc/systemd/system"


def installed_folder(role: str, root: Path | None = None) -> Path | None:
    """The service's folder, if there is a service."""
    with suppress(OSError):
        unit = ((root or ROOT) / UNITS / f"{units.name_of(role)}.service").read_text()
        if found := re.search("^WorkingDirectory=(.+)", unit, re.MULTILINE):
            return Path(found[1])
    return None


def usual_folder(role: str, root: Path | None) -> Path:
    """A node that was enrolled before the install keeps its folder, and so its identity."""
    home = Path(f"~{os.environ.get('SUDO_USER', '')}").expanduser() / ".pqcity" / role
    enrolled = not root and membership_path(home).exists()
    return installed_folder(role, root) or (
        home if enrolled else Path("/var/lib", units.name_of(role))
    )


def python(root: Path | None) -> Path:
    return _path_in_image(root, Path(sys.executable))


def needs(folder: Path, root: Path | None) -> Needs:
    """Of the sources in `node.toml`. With --print, the user may be unable to read it."""
    with suppress(PermissionError):
        return Needs.of(config.load(root / folder.relative_to("/") if root else folder).source)
    return Needs()


def devices_not_granted(role: str, folder: Path, wanted: Needs) -> list[Path]:
    """By the installed service, if it is this folder's."""
    if installed_folder(role) != folder.absolute():
        return []
    unit = (ROOT / UNITS / f"{units.name_of(role)}.service").read_text()
    return [device for device in wanted.devices if f"DeviceAllow={device} rw" not in unit]


def texts(role: str, folder: Path, boot: Path, root: Path | None) -> dict[str, str]:
    code = [_path_in_image(root, path) for path in units.code_folders()]
    return units.units(role, folder, boot, python(root), code, needs(folder, root))


def install(role: str, folder: Path, boot: Path, root: Path | None) -> Path:
    """Safe to repeat. Makes no keys and starts nothing. Returns the folder as seen from here."""
    name, top = units.name_of(role), root or ROOT
    state, written = top / folder.relative_to("/"), texts(role, folder, boot, root)
    _check(role, state, root)
    account = f'u {name} - "pqcity {role}"\n'
    files.write(top / "etc/sysusers.d" / f"{name}.conf", account.encode(), 0o644)
    _run("systemd-sysusers", f"--root={top}", f"{name}.conf")
    state.mkdir(parents=True, exist_ok=True)
    state.chmod(0o700)
    config.write_template(state)
    set_owner(state, *_ids(top, name))
    for file, text in written.items():
        files.write(top / UNITS / file, text.encode(), 0o644)
    _run("systemctl", f"--root={top}", "enable", f"{name}.service")
    return state


def start(role: str) -> None:
    _run("systemctl", "daemon-reload")
    _run("systemctl", "restart", "--no-block", f"{units.name_of(role)}.service")


def set_owner(folder: Path, user: int, group: int) -> None:
    """Follows no link, since the folder's owner is trusted less than root."""
    for _, folders, names, descriptor in os.fwalk(folder.resolve()):
        for name in (".", *folders, *names):
            with suppress(FileNotFoundError):
                held = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if held.st_uid != user:
                    os.chown(name, user, group, dir_fd=descriptor, follow_symlinks=False)


def restore_owner(folder: Path) -> None:
    """After a command that ran as root, so that the service can use the files that it made."""
    if os.geteuid() == 0 and _is_node_folder(folder) and (owner := folder.stat()).st_uid != 0:
        set_owner(folder, owner.st_uid, owner.st_gid)


def _path_in_image(root: Path | None, path: Path) -> Path:
    return "/" / path.relative_to(root) if root and path.is_relative_to(root) else path


def _is_node_folder(folder: Path) -> bool:
    """A home folder may hold a node too, but much else."""
    home = folder.resolve().parent in (Path("/home"), Path("/"))
    return (folder / config.FILE).exists() and not home


def _check(role: str, state: Path, root: Path | None) -> None:
    if os.geteuid() != 0:
        raise PqcityError("Installing needs root. Use sudo, or --print to see the units.")
    if not shutil.which("systemctl") or not (root or (ROOT / "run/systemd/system").is_dir()):
        raise PqcityError(
            "systemd does not run here. For an image or a chroot, give --root; with another "
            f"init system, have it start `pqcity {role} run`."
        )
    if state.is_dir() and any(state.iterdir()) and not _is_node_folder(state):
        raise PqcityError(f"{state} holds other files. Give the service a --dir of its own.")
    if root and any((state / "keys").glob("*")):
        raise PqcityError(
            f"{state} holds an identity, which every copy of the image would share. Delete all "
            "in it but the .toml files."
        )


def _ids(root: Path, name: str) -> tuple[int, int]:
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    return next((int(fields[2]), int(fields[3])) for fields in accounts if fields[0] == name)


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise PqcityError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
