"""Which keys a restored server has. Nodes never go back to an earlier root, so nor does it."""

from contextlib import suppress
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Refused
from pqcity_core.protocol.keys import SecretKey
from pqcity_core.protocol.roots import follow

from .. import config
from ..control import next_root, roots
from ..control.root_tree import Lineage
from ..control.roots import Roots, lineage_path, secret_path
from . import archive
from .backup import KEY_FILES


def stage(folder: Path, scratch: Path, manifest: archive.Manifest, path: Path) -> Roots:
    """Writes under `scratch` the longer of the two chains, and the roots that serve."""
    lineage, own = manifest.lineage, _own(folder)
    if not _sound(lineage):
        raise archive.damaged(path)
    if own:
        if any(a != b for a, b in zip(own.chain, lineage.chain, strict=False)):
            raise PqcityError(
                f"{path} is from a server with other root keys than {folder}. Restore it into an "
                "empty folder, with no `server init` first."
            )
        lineage = max(own, lineage, key=lambda lineage: len(lineage.chain))
    current = lineage.chain[-1].key.fingerprint
    found = [key for key in manifest.secrets if key.public.fingerprint == current]
    with suppress(FileNotFoundError, PqcityError):
        found.append(files.load(secret_path(folder, current), SecretKey))
    if not found:
        raise PqcityError(
            f"{secret_path(folder, current)} is missing or damaged, and the backup is from before "
            "that root. Put the file back, or use a later backup."
        )
    files.save(secret_path(scratch, current), found[0])
    held = {key.public.fingerprint: key for key in manifest.secrets}
    held |= roots.open_branch_keys(folder, lineage)
    for head in held.keys() & {branch.head for branch in lineage.branches}:
        files.save(secret_path(scratch, head), held[head])
    files.save(lineage_path(scratch), lineage)
    return Roots(scratch)


def install(folder: Path, scratch: Path, manifest: archive.Manifest) -> None:
    """Secrets go before the chain that needs them. Other files only fill gaps. No KEM key stays."""
    staged = Roots(scratch)
    (folder / "keys").mkdir(0o700, exist_ok=True)
    with roots.lock(folder):
        for key in (staged.key, *staged.branch_keys.values()):
            files.save(secret_path(folder, key.public.fingerprint), key)
            files.erase(secret_path(scratch, key.public.fingerprint))
        for key in manifest.secrets:  # an old backup may have the only copy of the next root
            if key.public.fingerprint == staged.current.successor:
                next_root.keep(folder, key)
        files.write(lineage_path(folder), lineage_path(scratch).read_bytes())
        roots.erase_retired(folder, staged)
    roots.move_next_out(folder)
    for name in reversed(KEY_FILES):
        files.write(folder / name, (scratch / name).read_bytes())
    for secret in (folder / "keys" / "kem").glob("*"):
        files.erase(secret)
    for name, content in manifest.files.items():
        if name != config.FILE and not (folder / name).exists():
            files.write(folder / name, content)


def _own(folder: Path) -> Lineage | None:
    path = lineage_path(folder)
    if not path.exists():
        return None
    with suppress(PqcityError):
        if _sound(own := files.load(path, Lineage)):
            return own
    raise PqcityError(
        f"{path} is damaged, so it is unknown whether the backup is this server's. If it is, move "
        "that file away and restore again."
    )


def _sound(lineage: Lineage) -> bool:
    with suppress(Refused, IndexError):
        routes = (lineage.route(branch.chain[0].key.fingerprint) for branch in lineage.branches)
        return all(follow(chain[0].key.fingerprint, chain) for chain in (lineage.chain, *routes))
    return False
