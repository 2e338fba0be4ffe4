"""Which settings a restored server has: those in force in its folder, or else the backup's."""

import logging
from contextlib import suppress
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

from .. import config
from ..config.edit import with_database
from .archive import Manifest

log = logging.getLogger(__name__)
SQLITE = "sqlite"  # in place of a URL


def stage(folder: Path, scratch: Path, manifest: Manifest, database: str | None) -> str | None:
    """Writes them under `scratch`. Returns the URL of the database to restore into."""
    if config.holds_server(folder):
        toml = config.in_force(folder).data
    else:
        toml, copy = manifest.files.get(config.FILE, b""), folder / f"{config.FILE}.from-backup"
        try:
            with suppress(config.RefusedSource):
                config.check(toml, copy)
        except PqcityError as mistake:
            files.write(copy, toml)
            raise PqcityError(
                f"{mistake} Mend that file, rename it to {config.FILE}, and restore again."
            ) from None
    if database:
        toml = with_database(toml, None if database == SQLITE else database)
    files.write(scratch / config.FILE, toml)
    return config.load(scratch).database


def install(folder: Path, scratch: Path) -> None:
    """A file with a mistake may hold somebody's edits, so it is kept under another name."""
    own, staged = folder / config.FILE, (scratch / config.FILE).read_bytes()
    if own.exists() and config.mistake(folder) and own.read_bytes() != staged:
        files.write(copy := folder / f"{config.FILE}.broken", own.read_bytes())
        log.warning("The last good settings replace %s, which is kept as %s.", config.FILE, copy)
    config.save(folder, staged)
