"""Puts a service on this machine, or on an image that is mounted at some other `root`."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..disk import files
from ..errors import PqcityError
from .units import name_of

ROOT = Path("/")
UNITS = "etc/systemd/system"


def installed_unit(file: str, root: Path | None = None) -> str:
    """Its text, which is empty if there is no such unit."""
    with suppress(OSError):
        return ((root or ROOT) / UNITS / file).read_text()
    return ""


def installed_value(file: str, pattern: str, root: Path | None = None) -> str | None:
    """What an earlier install chose: the group of `pattern`, which starts a line of the unit."""
    found = re.search(f"^{pattern}", installed_unit(file, root), re.MULTILINE)
    return found[1] if found else None


def installed_folder(role: str, root: Path | None = None) -> Path | None:
    """The service's folder, if there is a service. A unit that somebody wrote is not one."""
    pattern = f'ExecStart=".+" -P -m pqcity {role} run --dir "([^"]+)"'
    folder = installed_value(f"{name_of(role)}.service", pattern, root)
    return Path(folder) if folder else None


def usual_folder(role: str, root: Path | None) -> Path:
    """A role that was set up before the install, with sudo or without, keeps its folder."""
    users = () if root else (os.environ.get("SUDO_USER", ""), "")
    homes = (Path(f"~{user}").expanduser() / ".pqcity" / role for user in users)
    identity = "server.toml" if role == "server" else "keys/membership.json"
    in_use = (home for home in homes if os.access(home / identity, os.F_OK))
    return installed_folder(role, root) or next(in_use, Path("/var/lib", name_of(role)))


def from_here(path: Path, root: Path | None) -> Path:
    """Where this machine sees a path of the image."""
    return root / path.relative_to("/") if root else path


def check(role: str, folder: Path, root: Path | None) -> None:
    """Raises if an install cannot work, or would do harm."""
    state = from_here(folder, root)
    if os.geteuid() != 0:
        raise PqcityError("Installing needs root. Use sudo, or --print to see the units.")
    if not shutil.which("systemctl") or not (root or systemd_runs()):
        raise PqcityError(
            "systemd does not run here. For an image or a chroot, give --root; with another "
            f"init system, have it start `pqcity {role} run`."
        )
    ours = folder == installed_folder(role, root) or _holds_only(role, state)
    if state.is_dir() and any(state.iterdir()) and not ours:
        raise PqcityError(f"{state} holds other files. Give the service a --dir of its own.")
    if root and any((state / "keys").glob("*")):
        raise PqcityError(
            f"{state} holds an identity, which every copy of the image would share. Delete all "
            "in it but the .toml files."
        )


def add_user(role: str, root: Path | None) -> tuple[int, int]:
    """Unless it exists. Returns its user id and its group id."""
    name, top = name_of(role), root or ROOT
    line = f'u {name} - "pqcity {role}"\n'
    files.write(top / "etc/sysusers.d" / f"{name}.conf", line.encode(), 0o644)
    _run("systemd-sysusers", f"--root={top}", f"{name}.conf")
    accounts = (line.split(":") for line in (top / "etc/passwd").read_text().splitlines())
    return next((int(fields[2]), int(fields[3])) for fields in accounts if fields[0] == name)


def make_folder(folder: Path, mode: int, owner: tuple[int, int]) -> None:
    """Whatever the umask, the service can pass through the parents that this makes."""
    for parent in reversed(folder.parents):
        if not parent.exists():
            parent.mkdir()
            parent.chmod(0o755)
    folder.mkdir(exist_ok=True)
    folder.chmod(mode)
    set_owner(folder, *owner)


def write_units(texts: Mapping[str, str], root: Path | None) -> None:
    for file, text in texts.items():
        files.write((root or ROOT) / UNITS / file, text.encode(), 0o644)


def enable(root: Path | None, *units: str) -> None:
    """On this machine it also restarts them, without waiting: a start can take minutes."""
    _run("systemctl", f"--root={root or ROOT}", "enable", *units)
    if not root:
        _run("systemctl", "daemon-reload")
        _run("systemctl", "restart", "--no-block", *units)


def start(role: str) -> None:
    _run("systemctl", "start", "--no-block", f"{name_of(role)}.service")


def systemd_runs() -> bool:
    return (ROOT / "run/systemd/system").is_dir()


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
    ours = os.geteuid() == 0 and (_holds_only("node", folder) or _holds_only("server", folder))
    if ours and (owner := folder.stat()).st_uid != 0:
        set_owner(folder, owner.st_uid, owner.st_gid)


def _holds_only(role: str, folder: Path) -> bool:
    """Whether the folder is the role's own. A home folder may hold a role too, but much else."""
    home = folder.resolve().parent in (Path("/home"), Path("/"))
    return (folder / ("server.toml" if role == "server" else "node.toml")).exists() and not home


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise PqcityError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
