"""The tables of trials. Whatever changes a node's parts has locked that node's row."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pqcity_core.protocol.trial import Pair, SignedTrialSync

from . import rollups
from .database import SKIP_CONFLICTS, Database

_ONE = "WHERE trial = ? AND node = ? AND place = ?"


class Part(NamedTuple):
    """One pair on one node, with what its trial asks for."""

    trial: int
    node: int
    place: int
    name: str  # the node's
    kem: str
    signature: str
    received: int
    due: float | None  # None once it has ended
    cause: str | None
    key_id: bytes | None
    token: bytes
    messages: int
    payload_bytes: int

    @property
    def pair(self) -> Pair:
        return Pair(self.kem, self.signature)

    @property
    def id(self) -> tuple[int, int, int]:
        return self.trial, self.node, self.place


class Plan(NamedTuple):
    pairs: Sequence[Pair]
    messages: int
    payload_bytes: int
    swap: str | None = None


class Invitation(NamedTuple):
    node: int
    due: float | None  # None if the node is not asked
    cause: str | None = None


class Candidate(NamedTuple):
    """What decides whether a node is asked."""

    id: int
    state: str
    refusal: str | None
    trial_bytes: int | None
    heartbeat_interval: float | None


class Route(NamedTuple):
    transport: str
    pair: Pair


def candidate(db: Database, name: str) -> Candidate:
    (row,) = db.rows(
        "SELECT n.id, v.state, v.refusal, n.trial_bytes, h.heartbeat_interval"
        " FROM nodes v JOIN node n ON n.name = v.node LEFT JOIN heartbeat h ON h.node = n.id"
        " WHERE v.node = ?",
        name,
    )
    return Candidate(*row)


def latest_batch(db: Database, node: int) -> Route | None:
    row = db.row(
        "SELECT transport, kem, signature FROM profile WHERE id = (SELECT profile FROM batch"
        " WHERE node = ? ORDER BY epoch DESC, sequence DESC LIMIT 1)",
        node,
    )
    return Route(row[0], Pair(*row[1:])) if row else None


def count(db: Database, swap: str, since: float, until: float) -> int:
    """The trials of this swap, less those that came to nothing."""
    query = """SELECT count(DISTINCT t.id) FROM trial t JOIN trial_part p ON p.trial = t.id
        WHERE t.swap = ? AND t.time BETWEEN ? AND ? AND p.cause IS NULL"""
    return int(db.value(query, swap, since, until))


def _parts(db: Database, where: str, *values: object) -> list[Part]:
    rows = db.rows(
        "SELECT p.trial, p.node, p.place, n.name, p.kem, p.signature, p.received, p.due, p.cause,"
        " p.key_id, t.token, t.messages, t.payload_bytes FROM trial_part p"
        f" CROSS JOIN trial t CROSS JOIN node n WHERE t.id = p.trial AND n.id = p.node AND {where}",
        *values,
    )
    return sorted(map(Part._make, rows), key=lambda part: part.id)


def parts_of(db: Database, trial: int) -> list[Part]:
    return _parts(db, "p.trial = ?", trial)


def open_parts(db: Database, node: int) -> list[Part]:
    """Those of the oldest trial come first."""
    return _parts(db, "p.node = ? AND p.due IS NOT NULL", node)


def part_with_key(db: Database, node: int, key_id: bytes) -> Part | None:
    return next(reversed(_parts(db, "p.node = ? AND p.key_id = ?", node, key_id)), None)


def overdue(db: Database, now: float, longest: float) -> list[Part]:
    """A time that is further off than the `longest` wait came from a wrong clock."""
    return _parts(db, "p.due IS NOT NULL AND (p.due + 0 < ? OR p.due + 0 > ?)", now, now + longest)


def add(db: Database, plan: Plan, invited: Sequence[Invitation], now: float, elapsed: int) -> int:
    trial: int = db.value(
        "INSERT INTO trial (token, time, elapsed, messages, payload_bytes, swap)"
        " VALUES (?, ?, ?, ?, ?, ?) RETURNING id",
        os.urandom(16),
        now,
        elapsed,
        plan.messages,
        plan.payload_bytes,
        plan.swap,
    )
    rows = [
        (trial, each.node, place, *pair, each.due, each.cause)
        for each in invited
        for place, pair in enumerate(plan.pairs)
    ]
    db.insert("trial_part (trial, node, place, kem, signature, due, cause)", rows)
    return trial


def end(db: Database, part: Part, cause: str) -> None:
    update = f"UPDATE trial_part SET due = NULL, cause = ? {_ONE} AND due IS NOT NULL"
    db.change(update, cause, *part.id)


def extend(db: Database, node: int, due: float) -> None:
    """Later trials wait their turn, so theirs too."""
    db.change("UPDATE trial_part SET due = ? WHERE node = ? AND due IS NOT NULL", due, node)


def declare(db: Database, part: Part, signed: SignedTrialSync) -> None:
    update = f"UPDATE trial_part SET key_id = ?, sync = ?, endorsement = ? {_ONE}"
    db.change(update, signed.claim.key.id, signed.body, signed.endorsement, *part.id)


def declaration(db: Database, node: str, key_id: bytes) -> tuple[bytes, bytes] | None:
    """A trial sync and its endorsement, which are only a claim until they are checked."""
    return db.row(
        "SELECT p.sync, p.endorsement FROM trial_part p JOIN node n ON n.id = p.node"
        " WHERE n.name = ? AND p.key_id = ?",
        node,
        key_id,
    )


def add_message(
    db: Database,
    part: Part,
    profile: int,
    wire_bytes: int,
    steps: tuple[int | None, ...],
    now: float,
) -> None:
    """The part's next. It ends with its last."""
    row = *part.id, part.received, now, profile, part.payload_bytes, wire_bytes, *steps
    db.insert("trial_message", [row], SKIP_CONFLICTS)
    due = part.due if part.received + 1 < part.messages else None
    db.change(f"UPDATE trial_part SET received = received + 1, due = ? {_ONE}", due, *part.id)
    rollups.add_steps(db, [(profile, steps)], now)


def to_tell(db: Database, before: float, limit: int) -> list[tuple[int, str]]:
    """The id and name of nodes that have not synced for their trial, nor been asked since."""
    return db.rows(
        "SELECT DISTINCT n.id, n.name FROM trial_part p CROSS JOIN node n"
        " WHERE p.due IS NOT NULL AND p.told < ? AND n.id = p.node AND n.terms IS NULL LIMIT ?",
        before,
        limit,
    )


def note_told(db: Database, nodes: Sequence[int], now: float) -> None:
    db.among("UPDATE trial_part SET told = ? WHERE due IS NOT NULL AND node IN {}", nodes, now)


def expire(db: Database, is_overdue: Callable[[int], bool]) -> None:
    """Removes the oldest trial, if retention is due for the counted time at which it began."""
    oldest = db.row("SELECT id, elapsed FROM trial ORDER BY id LIMIT 1")
    if oldest and is_overdue(oldest[1]):
        with db.transaction(alone=True):
            db.change("DELETE FROM trial_message WHERE trial = ?", oldest[0])
            db.change("DELETE FROM trial_part WHERE trial = ?", oldest[0])
            db.change("DELETE FROM trial WHERE id = ?", oldest[0])
