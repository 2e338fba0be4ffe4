"""The public side of the roots: one chain, and a branch for each algorithm that the city has left.

The next root was announced under the old algorithm, and not every node can follow another. So a
move makes that key the head of a branch, which serves such nodes and rotates as the chain does: its
successor is off the machine too. That successor signs the bridge to the chain in advance. The
bridge names the chain's root together with its successor, so a thief of both roots in use can lead
no node to a key of his own, however long it waits on the branch.
"""

from collections.abc import Container

from msgspec import Struct

from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.roots import Root


class Branch(Struct):
    chain: list[Root]  # from the first root of its algorithm
    bridge: Root  # the successor of the last of those, which leads to `target`
    target: bytes  # the fingerprint of the root that was current when this branch last rotated
    left_for: bytes  # the fingerprint of the first root after the move

    @property
    def head(self) -> bytes:
        return self.chain[-1].key.fingerprint


class Lineage(Struct):
    chain: list[Root]  # from the first root to the current one, across each move's first bridge
    broker_secret: bytes
    branches: list[Branch] = []  # the oldest first
    follows_allow: bool = False  # False for a chain of release 1.0.0, until its next rotation

    def __repr__(self) -> str:
        return f"Lineage({len(self.chain)} roots)"

    def since_last_move(self) -> list[Root]:
        return _from(self.branches[-1].left_for, self.chain) if self.branches else self.chain

    def all_roots(self) -> list[Root]:
        """Those that a node may have held. One may stand twice."""
        return [*(root for each in self.branches for root in each.chain), *self.since_last_move()]

    def route(self, fingerprint: bytes, stop_at: Container[bytes] = ()) -> list[Root]:
        """From that root to the current one, or to the first of these heads of branches."""
        route = []
        for branch in self.branches:
            if rest := _from(fingerprint, branch.chain):
                route += rest
                if branch.head in stop_at:
                    return route
                route.append(branch.bridge)
                fingerprint = branch.target
        if not (rest := _from(fingerprint, self.since_last_move())):
            raise Refused(Reason.UNKNOWN_ROOT)
        return route + rest


def _from(fingerprint: bytes, chain: list[Root]) -> list[Root]:
    starts = (at for at, root in enumerate(chain) if root.key.fingerprint == fingerprint)
    return chain[next(starts, len(chain)) :]
