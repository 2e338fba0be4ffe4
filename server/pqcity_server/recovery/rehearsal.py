"""`server restore --rehearse`: restores a backup into a folder that is then deleted, and audits it.

That folder never has the backup's `server.toml`, so nothing in it can reach a recipient of
notices, a forwarding target, a broker or PostgreSQL. Nor does it get the next root.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .. import config
from ..control.roots import load_chain
from . import archive
from .restore import Restored, restore_from

_LARGE_TEMPORARY = "/var/tmp"  # /tmp may be in memory


class Rehearsal(NamedTuple):
    folder: Path
    restored: Restored
    root: bytes  # its fingerprint
    mistake: str | None  # in the backup's `server.toml`
    holds_next_root: bool


@contextmanager
def rehearse(path: Path) -> Iterator[Rehearsal]:
    within = os.environ.get("TMPDIR") or _LARGE_TEMPORARY
    with path.open("rb") as file, TemporaryDirectory(prefix="pqcity-", dir=within) as scratch:
        manifest, content = archive.read(file)
        holds_next_root, folder = manifest.holds_next_root(), Path(scratch, "server")
        current = {root.key for root in manifest.lineage.chain[-1:]}
        manifest.secrets = [key for key in manifest.secrets if key.public in current]
        mistake = _mistake(manifest.files.get(config.FILE, b""))
        manifest.files[config.FILE] = config.text(config.ServerConfig()).encode()
        try:
            restored = restore_from(folder, path, manifest, content)
            root = load_chain(folder)[-1].key.fingerprint
            yield Rehearsal(folder, restored, root, mistake, holds_next_root)
        finally:
            for secret in folder.glob("keys/*.key"):
                files.erase(secret)


def _mistake(toml: bytes) -> str | None:
    try:
        config.check(toml, Path(config.FILE))
    except PqcityError as error:
        return str(error)
    return None
