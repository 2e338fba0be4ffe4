"""Where the next root waits until the operator takes it off the machine.

Whoever has it decides which key the fleet follows next, so it is in no backup, and it lies beside
the server's folder, not in it. It is the only copy. So it goes only to a place that is known to
last, which a sandbox's or a container's own files do not. Failing that it stays in `keys/`.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import field

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.keys import SecretKey, Signer
from pqcity_core.protocol.roots import Root, follow
from pqcity_crypto import CryptoError

log = logging.getLogger(__name__)
REMINDER = "keys/next-root-path"  # for a container that cannot see the place, or a moved folder
NOTE = "README"  # marks a place that lasts
_NOTE_TEXT = b"""\
A root-*.key here is the next root of a pqcity server. With it you can take the fleet back from a
thief, and a thief can take it for good. No backup holds it, and it cannot be made again.

Keep it off this machine: `pqcity server next-root FILE` moves it, such as to a USB stick.
"""


class NextRoot(SecretKey, frozen=True):
    """The file also holds the successor of each old root that still serves some nodes."""

    branch_keys: list[SecretKey] = field(default_factory=list)

    @classmethod
    def of(cls, key: SecretKey, branch_keys: list[SecretKey]) -> "NextRoot":
        return cls(key.public, key.format, key.secret, branch_keys)

    def alone(self) -> SecretKey:
        return SecretKey(self.public, self.format, self.secret)


def file_name(fingerprint: bytes) -> str:
    return f"root-{fingerprint[:8].hex()}.key"


def within(path: Path, fingerprint: bytes) -> Path:
    """The key's file, where the operator has named either that or its folder."""
    return path / file_name(fingerprint) if path.is_dir() else path


def place(folder: Path) -> Path:
    return Path(f"{folder.resolve()}-next-root")


def make_place(folder: Path) -> None:
    """For a caller that knows that what is written beside `folder` lasts."""
    if not (place(folder) / NOTE).exists():
        files.write(place(folder) / NOTE, _NOTE_TEXT)


def keep(folder: Path, key: SecretKey) -> Path:
    """Saves a next root, and returns its path."""
    name = file_name(key.public.fingerprint)
    path = (place(folder) if _has_place(folder) else folder / "keys") / name
    files.save(path, key)
    if path.parent == place(folder):
        files.sync(path.parent.parent)
        files.write(folder / REMINDER, os.fsencode(path))
    return path


def move_out(folder: Path, fingerprint: bytes) -> None:
    """From `keys/`, which it leaves only once it has been read back from its new place."""
    inside = folder / "keys" / file_name(fingerprint)
    if inside.exists() and not inside.is_symlink() and _has_place(folder):
        path = keep(folder, read(inside, fingerprint))
        if not path.samefile(inside) and read(path, fingerprint):
            files.erase(inside)
            log.info("moved the next root out of the server's folder, to %s", path)


def copies(folder: Path, fingerprint: bytes) -> list[Path]:
    """Those on this machine that this process can see."""
    paths = (parent / file_name(fingerprint) for parent in (folder / "keys", place(folder)))
    return list(filter(_is_visible, paths))


def waiting(folder: Path, fingerprint: bytes) -> Path | None:
    """Where it is on this machine, or None if it has been taken away."""
    if found := copies(folder, fingerprint):
        return found[0]
    with suppress(FileNotFoundError):
        path = Path(os.fsdecode((folder / REMINDER).read_bytes()))
        is_hidden = _is_visible(path.parent) and not _is_visible(path.with_name(NOTE))
        if path.name == file_name(fingerprint) and (is_hidden or _is_visible(path)):
            return path
    return None


def find(folder: Path, fingerprint: bytes) -> NextRoot:
    if found := copies(folder, fingerprint):
        return read(found[0], fingerprint)
    if hidden := waiting(folder, fingerprint):
        raise PqcityError(
            f"The next root is at {hidden}, out of this command's reach. Use sudo, or with Compose "
            "the `setup` service, or give it as `rotate --next-root FILE`."
        )
    raise PqcityError(
        f"The next root, {file_name(fingerprint)}, is not on this machine. To move to it, give it "
        "as `rotate --next-root FILE`."
    )


def read(path: Path, fingerprint: bytes) -> NextRoot:
    """Raises unless the file holds that key, whole. No node would follow another."""
    with suppress(PqcityError, Refused, CryptoError, ValueError):
        key = files.load(path, NextRoot)
        follow(fingerprint, [Root.announce(Signer(key), key.public)])
        for each in key.branch_keys:
            follow(each.public.fingerprint, [Root.announce(Signer(each), each.public)])
        return key
    raise PqcityError(
        f"{path} is not this server's next root, or is damaged. That was written as "
        f"{file_name(fingerprint)}."
    )


def hand_over(folder: Path, fingerprint: bytes, file: Path) -> Path:
    """Writes it to `file`, or checks the one that is there, and then erases this machine's."""
    file = within(file, fingerprint)
    own = copies(folder, fingerprint)
    is_own = file.exists() and any(map(file.samefile, own))
    if is_own or any(map(file.resolve().is_relative_to, (folder.resolve(), place(folder)))):
        raise PqcityError(f"{file} is among the server's files. Choose a place off this machine.")
    if not file.exists():
        files.check_replaceable(file)
        files.save(file, find(folder, fingerprint))
    read(file, fingerprint)
    for path in own:
        erase(path)
    left = waiting(folder, fingerprint)
    if os.access(place(folder), os.W_OK) and not (left and _is_visible(left)):
        (folder / REMINDER).unlink(missing_ok=True)
    return file


def erase(path: Path) -> None:
    """A link may lead to the operator's own copy, which stays."""
    if path.is_symlink():
        path.unlink()
    else:
        files.erase(path)


def _is_visible(path: Path) -> bool:
    return os.access(path, os.F_OK)


def _has_place(folder: Path) -> bool:
    """Makes it by a rename, which fails unless it is on the same mount as the server's folder."""
    with suppress(OSError):
        if not (place(folder).is_dir() and any(place(folder).iterdir())):
            with TemporaryDirectory(dir=folder, prefix=".draft-") as drafts:
                (draft := Path(drafts, "place")).mkdir(0o700)
                files.write(draft / NOTE, _NOTE_TEXT)
                draft.rename(place(folder))
        return os.access(place(folder), os.W_OK)
    return False
