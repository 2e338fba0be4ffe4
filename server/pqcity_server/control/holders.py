"""Chooses the few nodes that hold the ledger copy, so that all the others spend nothing on it.

Holders come from the longer-enrolled half of the fleet, and another replaces one that is silent
for a day.
"""

import math

from ..store import Database, nodes
from ..store.nodes import NodeRow
from .authority import Authority
from .ledger_copy import LedgerCopy

HOLDERS = 3
REVIEW_SECONDS = 60
SILENT_SECONDS = 86_400  # after which another node takes a holder's place


class Holders:
    """After each change they are the first nodes to be heard. So they are nodes that speak often,
    and would soon hand the copy back, and the cost moves around the fleet. Earlier holders keep
    what they have. For one thread; each worker may choose its own."""

    def __init__(self, authority: Authority, db: Database) -> None:
        self._authority, self._db = authority, db
        self.copy, self._id, self._review_due = LedgerCopy(authority, db), b"", -math.inf
        self._chosen: set[str] = set()
        self._too_new: set[str] = set()

    def review(self) -> None:
        """Before `should_sync` and `give`. It is quick unless something has changed."""
        clock, id = self._authority.clock, self.copy.id()
        if id and (id != self._id or clock.monotonic() >= self._review_due):
            heard = nodes.ledger_copies(self._db, clock.now() - SILENT_SECONDS)
            names = [name for name in heard if name in self._authority.ledger.active]
            self._chosen = {name for name in names if heard[name] == id}
            # A server that has gone back does not hear a node that enrolled after the snapshot.
            self._too_new = set(names[max(2 * HOLDERS, len(names) // 2) :])
            self._id, self._review_due = id, clock.monotonic() + REVIEW_SECONDS

    def should_sync(self, node: NodeRow) -> bool:
        return self._is_due(node.name, node.ledger_copy)

    def give(self, node: str, held: bytes | None) -> bytes | None:
        """The sealed copy, if the node is to hold it in place of the one with the id `held`."""
        return self.copy.sealed() if self._is_due(node, held) else None

    def _is_due(self, node: str, held: bytes | None) -> bool:
        if not self._id or held in (None, self._id):
            return False
        if len(self._chosen) < HOLDERS and node not in self._too_new:
            self._chosen.add(node)
        return node in self._chosen
