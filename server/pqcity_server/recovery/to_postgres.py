"""`server migrate`. The store keeps its id and keys, so nodes notice nothing."""

from pathlib import Path

from pqcity_core.errors import PqcityError

from .. import config, store
from ..config.edit import with_database
from ..control.roots import Roots
from ..store import tables
from .folder import roots_in, set_aside, stopped


def migrate(folder: Path, url: str) -> Path | None:
    """Returns where the SQLite file went. Until `server.toml` changes, it is still the store."""
    if config.load(folder).database:
        raise PqcityError(
            "This server is on PostgreSQL already. Use backup and restore to move it."
        )
    if not url:
        raise PqcityError("Give the database's URL, which starts with postgresql://.")
    settings = with_database(config.read(folder).data, url)
    with stopped(folder):
        with store.open_store(folder) as source, store.connect(folder, url) as target:
            with source.transaction():
                with target.transaction():
                    _require_empty(target, folder)
                    tables.replace(target, tables.read(source))
                    target.skip_ids("batch", source.reserve_ids("batch", 1)[0] - 1)
                config.save(folder, settings)
            target.analyze(tables.schema())
        return set_aside(folder)


def _require_empty(target: store.Database, folder: Path) -> None:
    roots = roots_in(target)
    if roots or target.row("SELECT 1 FROM node LIMIT 1"):
        whose = "an earlier copy of this" if roots & Roots(folder).ids else "another"
        raise PqcityError(f"That database holds {whose} server's store. Give an empty one.")
