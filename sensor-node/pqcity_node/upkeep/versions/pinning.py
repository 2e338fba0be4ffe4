"""What `install` and the package's upgrade do to a role's versions, as root."""

import os
import re

from msgspec import structs

from pqcity_core import machine
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.release import Build

from .assembly import remove_unused
from .layout import Layout


def read_fingerprint(typed: str) -> str:
    if not machine.build():
        raise PqcityError("Only the Debian package takes updates, so this takes no --release-key.")
    if not re.fullmatch(r"[0-9a-f]{64}", fingerprint := typed.strip().lower()):
        raise PqcityError(
            "--release-key takes the 64 hexadecimal digits that `pqcity release keygen` printed."
        )
    return fingerprint


def prepare(layout: Layout, group: int, fingerprint: str | None) -> None:
    """Pins the key that is given or, unless one ever was, the package's. A package that is no
    older than the kept release takes its place. `group` is the service's."""
    package, trust = files.load(layout.package / machine.BUILD, Build), layout.trust()
    layout.folder.mkdir(parents=True, exist_ok=True)
    for folder in (layout.folder.parent, layout.folder):
        folder.chmod(0o755)
    os.chown(layout.folder, 0, group)  # which each file that root writes there takes
    if fingerprint:
        trust = structs.replace(trust, pinned=fingerprint, from_package=False)
    elif trust.from_package and package.release_key:
        trust = structs.replace(trust, pinned=package.release_key)
    layout.save_trust(trust)
    if layout.current.is_symlink() and package.serial >= layout.kept_build().serial:
        layout.current.unlink()
        files.sync(layout.folder)
        remove_unused(layout)
