"""Carries over, from the database that a restore replaces, what befell the fleet since the backup.

That database may be damaged or tampered with. So it can always revoke, but it can bring in an
identity only with the root's certificate, and never one that the backup knows to be retired.
"""

import logging
import sqlite3
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Refused, decode
from pqcity_core.protocol.roots import Certificate, Root

from ..db import Database

log = logging.getLogger(__name__)
UNREADABLE = (PqcityError, sqlite3.Error, msgspec.ValidationError)


class _Node(NamedTuple):
    id: int
    name: str
    identity: bytes
    enrolled: float
    revoked: float | None
    epoch: int


def carry_over(old: Database, new: Database, root: Root) -> bool:
    """False if some of the old fleet could not be read. `root` is the current one."""
    nodes, whole = _read(old, new)
    for node in nodes:
        held = new.row("SELECT id, identity FROM node WHERE name = ?", node.name)
        if not held or held[1] != node.identity:
            known = "SELECT 1 FROM identity WHERE node = ? AND id = ?"
            if held and new.row(known, held[0], node.identity):
                continue  # a card that the backup has already seen replaced
            if not _adopt(old, new, node, root):
                log.warning("%s: its latest card cannot be verified. Enrol it again.", node.name)
                node = node._replace(revoked=node.revoked or time.time())
        new.change(
            "UPDATE node SET revoked = coalesce(revoked, ?), epoch = greatest(epoch, ?)"
            " WHERE name = ?",
            *(node.revoked, node.epoch, node.name),
        )
    return whole


def _read(old: Database, new: Database) -> tuple[list[_Node], bool]:
    """Row by row, so that one bad page costs only the nodes on it."""
    held, nodes = {row[0]: row[1] for row in new.rows("SELECT id, name FROM node")}, []
    try:
        ids, listed = [id for (id,) in old.rows("SELECT id FROM node")], True
    except UNREADABLE:
        ids, listed = list(held), False
    query = f"SELECT {', '.join(_Node._fields)} FROM node WHERE id = ?"
    for id in ids:
        with suppress(*UNREADABLE):
            nodes.append(msgspec.convert(old.row(query, id), _Node))
    # Nodes are never deleted, so a database that lacks one is not what followed the backup.
    complete = set(held.values()) <= {node.name for node in nodes}
    return nodes, listed and complete and len(nodes) == len(ids)


def _adopt(old: Database, new: Database, node: _Node, root: Root) -> bool:
    """Brings in a node that enrolled, or a card that took over, after the backup."""
    cards = {}
    with suppress(*UNREADABLE):
        query = "SELECT certificate, created FROM identity WHERE node = ?"
        for certificate, created in msgspec.convert(
            old.rows(query, node.id), list[tuple[bytes, float]]
        ):
            with suppress(Refused):
                subject = decode(certificate, Certificate).check([root])
                if subject.node == node.name:
                    cards[subject.identity.id] = certificate, created
    if node.identity not in cards:
        return False
    ((id,),), _ = new.insert(
        "node (name, identity, enrolled)",
        [(node.name, node.identity, node.enrolled)],
        "ON CONFLICT (name) DO UPDATE SET identity = excluded.identity,"
        " enrolled = excluded.enrolled, revoked = NULL RETURNING id",
    )
    rows = [(id, identity, *rest) for identity, rest in cards.items()]
    new.insert("identity (node, id, certificate, created)", rows, "ON CONFLICT DO NOTHING")
    return True
