"""Puts a node's or a gateway's service on this machine, or on an image at some other `root`."""

from contextlib import suppress
from pathlib import Path

from pqcity_core.systemd import install as systemd
from pqcity_core.systemd.units import name_of, this_program

from ..inputs.base.needs import Needs
from ..settings import config
from . import units

BOOT = "/boot/firmware"


def usual_boot(role: str, root: Path | None) -> Path:
    pattern = r"ConditionPathExistsGlob=(.+)/"
    return Path(systemd.installed_value(f"{name_of(role)}-enroll.service", pattern, root) or BOOT)


def needs(folder: Path, root: Path | None) -> Needs:
    """Of the sources in `node.toml`. With --print, the user may be unable to read it."""
    with suppress(PermissionError):
        return Needs.of(config.load(systemd.from_here(folder, root)).source)
    return Needs()


def devices_not_granted(role: str, folder: Path, wanted: Needs) -> list[Path]:
    """By the installed service, if it is this folder's."""
    if systemd.installed_folder(role) != folder.absolute():
        return []
    unit = systemd.installed_unit(f"{name_of(role)}.service")
    return [device for device in wanted.devices if f"DeviceAllow={device} rw" not in unit]


def texts(role: str, folder: Path, boot: Path, root: Path | None) -> dict[str, str]:
    return units.units(role, folder, boot, this_program(root), needs(folder, root))


def prepare(role: str, folder: Path, root: Path | None) -> None:
    """Makes the user, the folder and `node.toml`, but no keys. Safe to repeat."""
    systemd.check(role, folder, root)
    state = systemd.from_here(folder, root)
    systemd.make_folder(state, 0o700, systemd.add_user(role, root))
    config.write_template(state)
