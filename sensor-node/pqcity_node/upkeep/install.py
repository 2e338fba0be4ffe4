"""Puts a node's or a gateway's service on this machine, or on an image at some other `root`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.systemd import install as systemd
from pqcity_core.systemd.units import name_of, this_program

from ..inputs.base.needs import Needs
from ..inputs.types import Input
from ..settings import config
from . import homes, units
from .grants import Grants
from .versions import pinning
from .versions.layout import Layout

BOOT = "/boot/firmware"


class Plan(NamedTuple):
    role: str
    folder: Path
    boot: Path
    root: Path | None
    grants: Grants

    @property
    def state(self) -> Path:
        """Where this machine sees the folder."""
        return systemd.from_here(self.folder, self.root)

    def texts(self) -> dict[str, str]:
        program = this_program(self.root)
        return units.units(self.role, self.folder, self.boot, program, self.grants, self.root)


def plan(
    role: str, folder: Path | None, boot: Path | None, root: Path | None, keep_grants: bool
) -> Plan:
    """Paths are absolute. What is left out stays as an earlier install chose it."""
    folder = folder or systemd.usual_folder(role, root)
    boot = boot or Path(_usual_boot(role, root))
    grants = _installed_grants(role, root) if keep_grants else _needed_grants(folder, root)
    return Plan(role, folder, boot, root, grants)


def install(plan: Plan, templates: Mapping[str, str], release_key: str | None = None) -> None:
    """Makes the user, the folder, the settings and the units, but no keys. Safe to repeat.

    `templates` are the role's files of settings beside `node.toml`, by name.
    """
    role, root = plan.role, plan.root
    plan.texts()  # which raises, before any change, for a path that a unit cannot hold
    systemd.check(role, plan.folder, root)
    user, group = systemd.add_user(role, root)
    systemd.make_folder(plan.state, 0o700, (user, group))
    config.write_template(plan.state)
    for name, text in templates.items():
        if not (plan.state / name).exists():
            files.write(plan.state / name, text.encode())
    for home in filter(homes.is_home, _installed_grants(role, root).folders):
        if home not in plan.grants.folders:
            homes.shut_out(systemd.from_here(home, root), user)
    for home in filter(homes.is_home, plan.grants.folders):
        homes.let_in(systemd.from_here(home, root), user)
    write_units(plan, release_key)
    systemd.enable(root, f"{name_of(role)}.service")


def write_units(plan: Plan, release_key: str | None = None) -> None:
    """With what they need for updates. It is all that an upgrade of the package does."""
    if machine.build():
        _, group = systemd.add_user(plan.role, plan.root)
        pinning.prepare(Layout(plan.role, plan.root or systemd.ROOT), group, release_key)
    systemd.write_units(plan.texts(), plan.root)


def start_if_installed(role: str, folder: Path) -> bool | None:
    """Whether the service was started. None if the folder is not the service's."""
    if folder != systemd.installed_folder(role):
        return None
    if may_start := os.geteuid() == 0 and systemd.systemd_runs():
        systemd.start(role)
    return may_start


def not_granted(role: str, folder: Path, sources: Sequence[Input]) -> str | None:
    """What the sources need and the installed service lacks, if it is this folder's."""
    if systemd.installed_folder(role) != folder.absolute():
        return None
    needed = Grants.for_needs(Needs.of(sources), folder.absolute())
    names = ", ".join(needed.without(_installed_grants(role, None)).names())
    mend = f"Run `sudo pqcity {role} install` again."
    return f"The service may not use {names}. {mend}" if names else None


def _usual_boot(role: str, root: Path | None) -> str:
    pattern = r"ConditionPathExistsGlob=(.+)/"
    return systemd.installed_value(f"{name_of(role)}-enroll.service", pattern, root) or BOOT


def _installed_grants(role: str, root: Path | None) -> Grants:
    return Grants.in_unit(systemd.installed_unit(f"{name_of(role)}.service", root))


def _needed_grants(folder: Path, root: Path | None) -> Grants:
    """With --print, the user may be unable to read `node.toml`."""
    with suppress(PermissionError):
        sources = config.load(systemd.from_here(folder, root)).source
        return Grants.for_needs(Needs.of(sources), folder, root)
    return Grants()
