"""What an operator does to a server's folder and its fleet. A running server notices by itself."""

import fcntl
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.limits import NODE_NAME
from pqcity_core.protocol.token import Token, invite_id

from .. import config, store
from ..config import ServerConfig
from ..config.edit import set_policy
from ..config.policies import POLICIES
from ..store import Database, nodes
from ..store.progress import Progress, Reached
from . import clock, copy_key, mirror, moves, roots
from .authority import SYSTEM_CLOCKS, Authority
from .clock import SystemClocks
from .events import Invited, InviteVoided, NewAcceptanceKey, NewStore, Revoked, encode_events
from .ledger import FILE as LEDGER_FILE
from .ledger import Ledger

INVITE_HOURS = 7 * 24
LOCK = "server.lock"  # held by a running server, and by whatever needs it stopped


def init(folder: Path, settings: ServerConfig, system: SystemClocks = SYSTEM_CLOCKS) -> None:
    """`server.toml` is written last, so an init that fails can be run again."""
    if config.holds_server(folder):
        raise PqcityError(f"{folder} already holds a server. Edit its {config.FILE} instead.")
    folder.mkdir(parents=True, exist_ok=True)
    with store.connect(folder, settings.database) as db:
        anothers = db.setting("store") and not roots.lineage_path(folder).exists()
        if nodes.exist(db) or (settings.database and anothers):
            raise PqcityError(
                "That database is a server's already. Bring back its server.toml and keys/ instead."
            )
        now = system.wall()
        first = NewStore(now, None, os.urandom(16), int(now * 1000))
        roots.create(folder, settings.root_signature)
        clock.create(folder, now)
        copy_key.create(folder)
        Progress(folder).replace(Reached())
        events = first, NewAcceptanceKey(now, os.urandom(32), 0)
        files.write(folder / LEDGER_FILE, encode_events(events))
        with db.transaction():
            db.set("store", first.store.hex())
            mirror.root(db, roots.Roots(folder), now)
    files.write(folder / config.FILE, config.text(settings).encode())


@contextmanager
def one_at_a_time(folder: Path) -> Iterator[None]:
    """For a moment's work on the folder, such as trying its lock or editing its settings."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def lock(folder: Path, *, shared: bool = False) -> IO[bytes] | None:
    """The server's lock, or None if another holds it. `is_running` never counts as another."""
    with one_at_a_time(folder):
        return files.lock(folder / LOCK, shared=shared)


def is_running(folder: Path) -> bool:
    """Whether a server runs on this host."""
    with one_at_a_time(folder):
        if free := files.lock(folder / LOCK):
            free.close()
    return not free


def unknown_node(name: str) -> PqcityError:
    return PqcityError(f"No node is called {name!r}. `pqcity server nodes` lists them.")


def invite(
    folder: Path,
    names: Sequence[str],
    *,
    hours: float = INVITE_HOURS,
    replace: bool = False,
    url: str | None = None,
    system: SystemClocks = SYSTEM_CLOCKS,
) -> list[Token]:
    """A token for each name, or none at all. It voids any open invite for the same name."""
    for name in names:
        if not re.match(NODE_NAME, name):
            raise PqcityError(
                f"{name!r} cannot name a node. Use up to 63 letters, digits, dots, - and _."
            )
    if len(set(names)) < len(names):
        raise PqcityError("A name stands twice. Give each once.")
    url = url or config.load(folder).url
    root = roots.load_chain(folder)[-1].key.fingerprint
    tokens = {name: Token(url, root, os.urandom(32)) for name in names}
    ledger, now = Ledger(folder), system.wall()
    with ledger.locked():
        if not replace and (taken := [name for name in names if name in ledger.cards]):
            raise PqcityError(
                f"{taken[0]} is already enrolled. Add --replace to give the name to a new card."
            )
        expires = now + hours * 3600
        ledger.add(*(Invited(now, n, invite_id(t.secret), expires) for n, t in tokens.items()))
    return list(tokens.values())


def revoke(folder: Path, name: str, system: SystemClocks = SYSTEM_CLOCKS) -> None:
    """It holds even if the database is out of reach."""
    ledger, now = Ledger(folder), system.wall()
    with ledger.locked():
        if name not in ledger.cards and name not in ledger.open_invites:
            raise unknown_node(name)
        cards = ledger.cards.get(name, [])[-1:]
        ledger.add(InviteVoided(now, name), *(Revoked(now, name, card.id) for card in cards))
    with suppress(PqcityError), store.open_store(folder) as db, db.transaction():
        mirror.nodes(db, ledger, [name] * len(cards))  # else the server does, once it can


def rotate(
    authority: Authority,
    db: Database,
    *,
    root: bool,
    erase_now: bool,
    next_root: Path | None = None,
    policy: str | None = None,
) -> int:
    """Returns how many KEM keys it retired. A `policy` is written only if the root can rotate."""
    if root:
        folder, algorithm = authority.folder, authority.config.root_signature
        if policy:
            algorithm, write = (
                str(POLICIES[policy]["root_signature"]),
                partial(set_policy, folder, policy),
            )
            roots.roll_over(folder, next_root, algorithm, before=write)
        else:
            roots.roll_over(folder, next_root, algorithm)
        authority.refresh()
        moves.close_branches(authority, db)  # a city with no nodes waits for none
        with db.transaction(alone=True):  # a thief of the old root has the acceptance key too
            authority.take_new_acceptance_key(db)
    retired = authority.kem_keys.retire()
    if erase_now:
        authority.kem_keys.erase()
    authority.mirror(db)
    return retired
