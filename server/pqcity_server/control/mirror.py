"""Copies what the ledger says into the tables that the panels read. Nothing is read back."""

from collections.abc import Iterable

from ..store import Database, keys
from ..store.nodes import set_cards
from .events import Enrolled, Event, KemKeyErased, KemKeyMade, KemKeyRetired, Revoked
from .ledger import Ledger
from .roots import Roots


def events(db: Database, ledger: Ledger, new: Iterable[Event]) -> None:
    """Inside a transaction. An event that is mirrored twice changes nothing."""
    names = set()
    for event in new:
        match event:
            case Enrolled() | Revoked() if event.node in ledger.cards:
                names.add(event.node)
            case KemKeyMade():
                keys.add(db, event.key, "kem", event.algorithm, event.time)
            case KemKeyRetired():
                keys.note(db, event.key, "retired", event.time)
            case KemKeyErased():
                keys.note(db, event.key, "erased", event.time)
    nodes(db, ledger, names)


def nodes(db: Database, ledger: Ledger, names: Iterable[str]) -> None:
    cards = [ledger.cards[name][-1] for name in sorted(names)]
    rows = [(c.enrolled.node, c.id, c.enrolled.time, c.revoked, c.enrolled.epoch) for c in cards]
    set_cards(db, rows)


def root(db: Database, roots: Roots, now: float) -> None:
    keys.set_roots(db, roots.current.key, [key.public for key in roots.branch_keys.values()], now)
