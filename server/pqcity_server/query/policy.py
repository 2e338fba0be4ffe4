"""How far each node has followed the algorithms of `server.toml`."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from ..store import Database

NOT_HEARD = "it has not synced since the change"


class Progress(NamedTuple):
    node: str
    root: str | None  # None until it syncs
    identity: str
    kem: str | None
    signature: str | None
    waiting: str | None  # why, or None if it has followed


def progress(
    db: Database, identities: Mapping[str, str], followed: Container[str], accepts: Container[str]
) -> list[Progress]:
    """Those that wait come first. `identities` has the algorithm of each node that may speak, and
    `followed` those whose root and identity are as the settings say."""
    found = []
    for name, root, kem, signature, lags, refusal in db.rows(
        "SELECT name, root, kem, signature, lags, refusal FROM node"
    ):
        if name in identities:
            pair_is_allowed = all(each in accepts for each in (kem, signature) if each)
            is_done = name in followed and pair_is_allowed
            waiting = None if is_done else refusal or lags or NOT_HEARD
            found.append(Progress(name, root, identities[name], kem, signature, waiting))
    return sorted(found, key=lambda each: (not each.waiting, each.node))
