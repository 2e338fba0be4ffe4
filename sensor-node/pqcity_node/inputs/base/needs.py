"""What sources need beyond the node's folder, for the service's sandbox to grant."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

# The service's user can edit node.toml, so it must not win a group such as `disk` that way.
DEVICE_GROUPS = ("dialout", "uucp", "i2c", "spi", "gpio", "plugdev")


class Needs(NamedTuple):
    devices: Sequence[Path] = ()
    groups: Sequence[str] = ()
    folders: Sequence[Path] = ()  # to read

    @classmethod
    def to_open(cls, devices: Iterable[str] = (), files: Iterable[str] = ()) -> "Needs":
        """A file needs its folder, since a logger replaces it as it rotates."""
        paths = {Path(os.path.normpath(name)) for name in devices}
        under_dev = sorted(path for path in paths if Path("/dev") in path.parents)
        folders = {Path(os.path.normpath(name)).parent for name in files if name.startswith("/")}
        return cls(under_dev, _groups(under_dev), sorted(folders))

    @classmethod
    def of(cls, inputs: Iterable["HasNeeds"]) -> "Needs":
        each = [one.needs() for one in inputs]
        return cls(
            sorted({device for needs in each for device in needs.devices}),
            sorted({group for needs in each for group in needs.groups}),
            sorted({folder for needs in each for folder in needs.folders}),
        )

    def describe(self) -> str:
        return ", ".join([*map(str, self.devices), *(f"the group {name}" for name in self.groups)])


class HasNeeds(Protocol):
    def needs(self) -> Needs: ...


def _groups(devices: Iterable[Path]) -> list[str]:
    """Those that own the devices. A serial port that is unplugged will belong to dialout."""
    found = set()
    for device in devices:
        with suppress(KeyError):
            if device.exists():
                found.add(device.group())
            elif str(device).startswith(("/dev/tty", "/dev/serial")):
                found.add("dialout")
    return sorted(found.intersection(DEVICE_GROUPS))
