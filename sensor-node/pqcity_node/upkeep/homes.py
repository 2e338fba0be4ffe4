"""Lets the service read a file that lies directly in a home folder.

A folder below a home is mounted into the sandbox, past the home's mode of 0700. A file in the home
itself cannot be, since a logger or an editor replaces it. So the home is mounted, an entry in its
access list lets the service's user in, and the sandbox hides all that starts with a dot, where keys
and passwords are kept. No file's own permissions change, so a private file stays private.
"""

import errno
import os
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pqcity_core.errors import PqcityError
from pqcity_core.systemd.install import from_here
from pqcity_core.systemd.units import checked

HOMES = Path("/home")
# The kernel's form of an access list, from linux/posix_acl_xattr.h and linux/posix_acl.h.
_ATTRIBUTE, _HEADER, _ENTRY = "system.posix_acl_access", struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
_NO_ID = 0xFFFFFFFF
_READ_AND_ENTER = stat.S_IROTH | stat.S_IXOTH


def is_home(path: Path) -> bool:
    return path.parent == HOMES


def covering_lines(home: Path, needed: Sequence[Path], root: Path | None) -> Iterator[str]:
    """For a unit that mounts `home`, and each of `needed` by itself."""
    with suppress(OSError):
        for found in sorted(from_here(home, root).iterdir()):
            entry, is_dotted = home / found.name, found.name.startswith(".")
            if entry in needed or found.is_symlink():  # systemd would hide the link's target
                continue
            if any(entry in path.parents for path in needed):
                if is_dotted or not found.stat().st_mode & stat.S_IXOTH:
                    yield f'TemporaryFileSystem="{checked(entry)}:ro"'
            elif is_dotted:
                with suppress(PqcityError):  # with a name that no unit can hold, its mode guards it
                    yield f'InaccessiblePaths="-{checked(entry)}"'


def let_in(home: Path, user: int) -> None:
    """Gives nobody else more than they had."""
    if not home.is_dir() or home.stat().st_mode & _READ_AND_ENTER == _READ_AND_ENTER:
        return
    try:
        _write(home, _read(home) | {(_USER, user): _READ_AND_ENTER})
    except OSError as error:
        raise PqcityError(
            f"The service cannot be let into {home} ({error.strerror}). Move the source's file "
            "into a folder below it."
        ) from None


def shut_out(home: Path, user: int) -> None:
    with suppress(OSError):
        if (entries := _read(home)).pop((_USER, user), None) is not None:
            _write(home, entries)


def _read(home: Path) -> dict[tuple[int, int], int]:
    """The permissions in force, by tag and id, without the mask."""
    try:
        data = os.getxattr(home, _ATTRIBUTE)
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        mode, shifts = home.stat().st_mode, {_OWNER: 6, _OWNING_GROUP: 3, _OTHERS: 0}
        return {(tag, _NO_ID): mode >> shift & 7 for tag, shift in shifts.items()}
    entries = {(tag, id): bits for tag, bits, id in _ENTRY.iter_unpack(data[len(_HEADER) :])}
    mask = entries.pop((_MASK, _NO_ID), 7)
    return {
        (tag, id): bits if tag in (_OWNER, _OTHERS) else bits & mask
        for (tag, id), bits in entries.items()
    }


def _write(home: Path, entries: dict[tuple[int, int], int]) -> None:
    """With no entry that names anyone, the kernel turns the list back into a plain mode."""
    mask = 0
    for (tag, _), bits in entries.items():
        mask |= 0 if tag in (_OWNER, _OTHERS) else bits
    if any(tag in (_USER, _GROUP) for tag, _ in entries):
        entries = entries | {(_MASK, _NO_ID): mask}
    packed = (_ENTRY.pack(tag, bits, id) for (tag, id), bits in sorted(entries.items()))
    os.setxattr(home, _ATTRIBUTE, _HEADER + b"".join(packed))
