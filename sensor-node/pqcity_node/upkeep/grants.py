"""What the service's sandbox opens to the sources.

The service's user can edit node.toml. So only `install`, which someone types and which prints what
it grants, reads the needs from there. A package upgrade keeps the grants of the installed unit.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from pqcity_core.systemd.install import from_here
from pqcity_core.systemd.units import checked, hidden

from ..inputs.base.needs import FAMILIES, Needs, family_of, group_of
from .homes import is_home

USB_SERIAL_MAJORS = {"ttyUSB": 188, "ttyACM": 166}
USB_SERIAL_CLASSES = tuple(f"char-{driver}" for driver in USB_SERIAL_MAJORS)
MAX_HOPS = 8  # from a link to its target, or from a script to its interpreter
NEVER_WHOLE = (Path("/home"), Path("/root"), Path("/run/user"))


class Grants(NamedTuple):
    devices: Sequence[str] = ()  # paths and classes, as `DeviceAllow=` takes them
    groups: Sequence[str] = ()
    folders: Sequence[Path] = ()  # to read, of those that the sandbox hides

    @classmethod
    def for_needs(cls, needs: Needs, folder: Path, root: Path | None = None) -> "Grants":
        """`folder` is the node's, and all paths are those of the image at `root`."""
        devices = dict.fromkeys(name for device in needs.devices for name in _allowed(device))
        found = {path for file in needs.files for path in _folders(folder / file, root, MAX_HOPS)}
        found = {path for path in found if path not in NEVER_WHOLE}
        homes = set(filter(is_home, found))
        outside = (path for path in found - homes if not path.is_relative_to(folder))
        return cls(list(devices), needs.groups(), sorted([*homes, *hidden(outside)]))

    @classmethod
    def in_unit(cls, unit: str) -> "Grants":
        return cls(
            re.findall(r"(?m)^DeviceAllow=(\S+) rw$", unit),
            re.findall(r"(?m)^SupplementaryGroups=(\S+)$", unit),
            list(map(Path, re.findall(r'(?m)^BindReadOnlyPaths="-(.+)"$', unit))),
        )

    def lines(self) -> list[str]:
        """For the unit's [Service] section."""
        return [
            "DevicePolicy=closed" if self.devices else "PrivateDevices=yes",
            *(f"DeviceAllow={device} rw" for device in self.devices),
            *(f"SupplementaryGroups={group}" for group in self.groups),
            *(f'BindReadOnlyPaths="-{checked(folder)}"' for folder in self.folders),
        ]

    def drivers(self) -> list[str]:
        """Those that must be loaded before systemd can allow their classes."""
        found = ["usbserial", "cdc_acm"] if USB_SERIAL_CLASSES[0] in self.devices else []
        families = (family for family in FAMILIES if family.classes[0] in self.devices)
        return found + [driver for family in families for driver in family.drivers]

    def without(self, other: "Grants") -> "Grants":
        return Grants(
            [device for device in self.devices if device not in other.devices],
            [group for group in self.groups if group not in other.groups],
            [path for path in self.folders if not any(map(path.is_relative_to, other.folders))],
        )

    def names(self) -> list[str]:
        """For people."""
        return [
            *(name for name in self.devices if re.match("/dev/(?!char/)", name)),
            *(family.name for family in FAMILIES if family.classes[0] in self.devices),
            *(f"the group {group}" for group in self.groups),
            *(f"the files in {folder}" for folder in self.folders),
        ]


def _allowed(device: Path) -> Sequence[str]:
    """systemd looks a path up as the service starts, so a USB port that may be plugged in later is
    also allowed by its number or, where that can change, by its class."""
    if family := family_of(device):
        return family.classes
    if group_of(device) in (family.group for family in FAMILIES):
        return []  # `video` also owns the screen, and the firmware's way into all memory
    path = checked(device, separator=" ")
    if usb := re.fullmatch(r"/dev/(ttyUSB|ttyACM)(\d+)", path):
        return [path, f"/dev/char/{USB_SERIAL_MAJORS[usb[1]]}:{usb[2]}"]
    return [path, *USB_SERIAL_CLASSES] if device.is_relative_to("/dev/serial") else [path]


def _folders(path: Path, root: Path | None, hops: int) -> Iterator[Path]:
    """What it takes to open or run `path`. A file needs its folder, as it may be replaced."""
    path = Path(os.path.normpath(path))
    plain = Path(*takewhile(lambda part: not re.search(r"[*?\[]", part), path.parts))
    is_folder = plain != path or os.access(f"{from_here(path, root)}/", os.F_OK)
    folder = plain if is_folder else path.parent
    if folder.name == "bin" and _is_python_prefix(from_here(folder.parent, root)):
        folder = folder.parent
    yield folder
    if not root:
        yield Path(os.path.realpath(folder))
    if hops and (target := _leads_to(from_here(path, root))):
        yield from _folders(path.parent / target, root, hops - 1)


def _is_python_prefix(folder: Path) -> bool:
    """A virtual environment, or the Python that one was made from."""
    with suppress(OSError):
        return (folder / "pyvenv.cfg").exists() or any(folder.glob("lib/python3*/os.py"))
    return False


def _leads_to(path: Path) -> str | None:
    """A link's target, or a script's interpreter."""
    with suppress(OSError):
        if path.is_symlink():
            return str(path.readlink())
        if path.is_file():
            with path.open("rb") as file:
                if found := re.match(rb"#! *(/[!-~]+)", file.read(256)):
                    return found[1].decode()
    return None
