"""The public side of keys: the server's own, for the panels, and those that nodes have declared."""

from typing import Literal, NamedTuple

from pqcity_core.protocol.keys import PublicKey
from pqcity_core.protocol.sync import SignedSync

from .database import Database


class Declaration(NamedTuple):
    """Of a signing key. It is only a claim until the endorsement is checked."""

    identity: bytes
    sync: bytes
    endorsement: bytes


def add(db: Database, id: bytes, kind: Literal["root", "kem"], algorithm: str, time: float) -> None:
    into = "server_key (id, kind, algorithm, created)"
    db.insert(into, [(id, kind, algorithm, time)], "ON CONFLICT DO NOTHING")


def note_algorithms(db: Database, output_bytes: dict[str, int]) -> None:
    db.insert("algorithm", sorted(output_bytes.items()), "ON CONFLICT DO NOTHING")


def note(db: Database, id: bytes, fate: Literal["retired", "erased"], time: float) -> None:
    db.change(f"UPDATE server_key SET {fate} = ? WHERE id = ? AND {fate} IS NULL", time, id)


def set_roots(db: Database, current: PublicKey, old: list[PublicKey], now: float) -> None:
    """`old` still serve the nodes that have yet to follow a move. All others are erased."""
    serving = {key.id: key.algorithm for key in (current, *old)}
    for id, algorithm in serving.items():
        add(db, id, "root", algorithm, now)
    for (id,) in db.rows("SELECT id FROM server_key WHERE kind = 'root' AND erased IS NULL"):
        if id != current.id:
            note(db, id, "retired", now)
        if id not in serving:
            note(db, id, "erased", now)


def note_policy(db: Database, node: int, root: str, lags: str | None) -> None:
    db.change("UPDATE node SET root = ?, lags = ? WHERE id = ?", root, lags, node)


def declare(db: Database, node: int, identity: bytes, signed: SignedSync, now: float) -> int:
    """If the key is new, returns how many the identity has. Earlier keys stay: they prove what they
    signed, and their frames may be on the way."""
    key = signed.claim.signing_key
    row = node, key.id, identity, key.algorithm, now, signed.body, signed.endorsement
    if not db.insert("signing_key", [row], "ON CONFLICT DO NOTHING"):
        return 0
    query = "SELECT count(*) FROM signing_key WHERE node = ? AND identity = ?"
    return int(db.value(query, node, identity))


def declaration(db: Database, node: str, id: bytes) -> Declaration | None:
    row = db.row(
        "SELECT k.identity, k.sync, k.endorsement FROM signing_key k"
        " JOIN node n ON n.id = k.node WHERE n.name = ? AND k.id = ?",
        node,
        id,
    )
    return Declaration(*row) if row else None
