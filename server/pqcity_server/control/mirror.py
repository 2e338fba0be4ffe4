"""Copies what the ledger says into the tables that the panels read. Nothing is read back."""

from collections.abc import Iterable

from ..store import Database
from .ledger import Enrolled, Event, KemKeyErased, KemKeyMade, KemKeyRetired, Ledger, Revoked
from .roots import Roots

_NODE = """ON CONFLICT (name) DO UPDATE SET identity = excluded.identity,
    enrolled = excluded.enrolled, revoked = excluded.revoked,
    epoch = CASE WHEN excluded.epoch > node.epoch THEN excluded.epoch ELSE node.epoch END"""


def events(db: Database, ledger: Ledger, new: Iterable[Event]) -> None:
    """Inside a transaction. An event that is mirrored twice changes nothing."""
    names = set()
    for event in new:
        match event:
            case Enrolled() | Revoked() if event.node in ledger.cards:
                names.add(event.node)
            case KemKeyMade():
                row = event.key, "kem", event.algorithm, event.time, None, None
                db.insert("server_key", [row], "ON CONFLICT DO NOTHING")
            case KemKeyRetired() | KemKeyErased():
                column = "retired" if isinstance(event, KemKeyRetired) else "erased"
                update = f"UPDATE server_key SET {column} = ? WHERE id = ? AND {column} IS NULL"
                db.change(update, event.time, event.key)
    nodes(db, ledger, names)


def nodes(db: Database, ledger: Ledger, names: Iterable[str]) -> None:
    cards = [ledger.cards[name][-1] for name in sorted(names)]
    rows = [(c.enrolled.node, c.id, c.enrolled.time, c.revoked, c.enrolled.epoch) for c in cards]
    db.insert("node (name, identity, enrolled, revoked, epoch)", rows, _NODE)


def root(db: Database, roots: Roots, now: float) -> None:
    key = roots.current.key
    retire = "UPDATE server_key SET retired = ?, erased = ? WHERE kind = 'root' AND id != ?"
    db.change(f"{retire} AND retired IS NULL", now, now, key.id)
    row = key.id, "root", key.algorithm, now, None, None
    db.insert("server_key", [row], "ON CONFLICT DO NOTHING")
