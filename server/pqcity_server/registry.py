"""What an operator does to a server's folder and its fleet. A running server notices by itself."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import NODE_NAME
from pqcity_core.protocol.token import Token, invite_id

from . import config, db
from .config import ServerConfig
from .db import Database
from .keys import roots

INVITE_HOURS = 7 * 24
LOCK = "server.lock"  # held by a running server, and by whatever needs it stopped


def init(folder: Path, settings: ServerConfig) -> None:
    """`server.toml` is written last, so an init that fails can be run again."""
    if (folder / config.FILE).exists():
        raise PqcityError(f"{folder} already holds a server. Edit its {config.FILE} instead.")
    folder.mkdir(parents=True, exist_ok=True)
    with db.connect(folder, settings.database) as database:
        anothers = database.setting("store") and not roots.lineage_path(folder).exists()
        if database.value("SELECT count(*) FROM node") or (settings.database and anothers):
            raise PqcityError(
                "That database is a server's already. Bring back its server.toml and keys/ instead."
            )
        new_store(database)
        roots.create(folder, database)
    files.write(folder / config.FILE, config.text(settings).encode())


def open_database(folder: Path, *, read_only: bool = False) -> Database:
    url = config.load(folder).database
    if not url and not db.sqlite_path(folder).exists():
        raise PqcityError(f"{db.sqlite_path(folder)} is missing. Use `pqcity server restore`.")
    with ExitStack() as stack:
        database = stack.enter_context(db.connect(folder, url, read_only=read_only))
        if not database.setting("store"):
            raise PqcityError(
                "The database holds no store. Mend `database` in server.toml, or fill it with "
                "`pqcity server restore` or `migrate`."
            )
        stack.pop_all()
    return database


def new_store(database: Database) -> None:
    """Nodes that see a new store id send all that they kept again."""
    database.set("store", os.urandom(16).hex())


def touch(database: Database) -> None:
    """Tells running servers that the set of broker accounts has changed."""
    database.set("fleet", os.urandom(8).hex())


def invite(
    folder: Path,
    names: Sequence[str],
    *,
    hours: float = INVITE_HOURS,
    replace: bool = False,
    url: str | None = None,
) -> list[Token]:
    """A token for each name, or none at all. It voids any open invite for the same name."""
    for name in names:
        if not re.match(NODE_NAME, name):
            raise PqcityError(
                f"{name!r} cannot name a node. Use up to 63 letters, digits, dots, - and _."
            )
    if len(set(names)) < len(names):
        raise PqcityError("A name stands twice. Give each once.")
    url, root = url or config.load(folder).url, roots.Roots(folder).fingerprints[-1]
    tokens = [Token(url, root, os.urandom(32)) for _ in names]
    with open_database(folder) as database, database.transaction():
        taken = {name for (name,) in database.rows("SELECT name FROM node")}
        for name, token in zip(names, tokens, strict=True):
            if name in taken and not replace:
                raise PqcityError(
                    f"{name} is already enrolled. Add --replace to give the name to a new card."
                )
            _void_invites(database, name)
            row = (invite_id(token.secret), name, time.time() + hours * 3600, None)
            database.insert("invite", [row])
    return tokens


def revoke(database: Database, name: str) -> None:
    with database.transaction():
        voided = _void_invites(database, name)
        update = "UPDATE node SET revoked = coalesce(revoked, ?) WHERE name = ?"
        if not (database.change(update, time.time(), name) or voided):
            raise PqcityError(f"No node is called {name!r}. `pqcity server nodes` lists them.")
        touch(database)


def _void_invites(database: Database, name: str) -> int:
    return database.change("DELETE FROM invite WHERE name = ? AND used_by IS NULL", name)
