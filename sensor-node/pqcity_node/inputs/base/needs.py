"""What sources need beyond the node's folder, for the service's sandbox to grant."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

# The service's user can edit node.toml, so it must not win a group such as `disk` that way.
DEVICE_GROUPS = ("dialout", "uucp", "i2c", "spi", "gpio", "plugdev")


class DeviceFamily(NamedTuple):
    """Devices that work only together, so that naming one grants all."""

    name: str
    paths: tuple[str, ...]  # how theirs start
    group: str
    classes: tuple[str, ...]  # as systemd names them, after /proc/devices
    drivers: tuple[str, ...]  # systemd can allow a class only once its driver is loaded


FAMILIES = (
    DeviceFamily("sound cards", ("/dev/snd",), "audio", ("char-alsa",), ("snd",)),
    DeviceFamily(
        "cameras",
        ("/dev/video", "/dev/v4l", "/dev/media", "/dev/dma_heap"),
        "video",
        ("char-video4linux", "char-media", "char-dma_heap"),
        ("videodev",),
    ),
)


class Needs(NamedTuple):
    devices: Sequence[Path] = ()
    files: Sequence[Path] = ()  # to read or run; each may be a pattern, or relative to the folder

    @classmethod
    def to_open(cls, devices: Iterable[str] = (), files: Iterable[str] = ()) -> "Needs":
        paths = {Path(os.path.normpath(name)) for name in devices}
        under_dev = sorted(path for path in paths if Path("/dev") in path.parents)
        return cls(under_dev, sorted(map(Path, files)))

    @classmethod
    def of(cls, inputs: Iterable["HasNeeds"]) -> "Needs":
        each = [one.needs() for one in inputs]
        return cls(
            sorted({device for needs in each for device in needs.devices}),
            sorted({file for needs in each for file in needs.files}),
        )

    def groups(self) -> list[str]:
        """Those that own the devices. A serial port that is unplugged will belong to dialout."""
        found = set()
        for device in self.devices:
            if family := family_of(device):
                found.add(family.group)
            elif (group := group_of(device)) in DEVICE_GROUPS:
                found.add(group)
            elif not device.exists() and str(device).startswith(("/dev/tty", "/dev/serial")):
                found.add("dialout")
        return sorted(found)


class HasNeeds(Protocol):
    def needs(self) -> Needs: ...


def family_of(device: Path) -> DeviceFamily | None:
    return next((family for family in FAMILIES if str(device).startswith(family.paths)), None)


def group_of(device: Path) -> str:
    """Empty if it is absent."""
    with suppress(KeyError, OSError):
        return device.group()
    return ""
