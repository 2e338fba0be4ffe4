"""Requests for a node's log or its doctor's findings, and their sealed answers."""

from collections.abc import Sequence
from typing import NamedTuple

from pqcity_core.protocol.examination import Request

from .database import Database


class Examination(NamedTuple):
    node: int
    id: bytes
    subject: str
    lines: int
    elapsed: int
    answer: bytes | None

    @property
    def request(self) -> Request:
        return Request(self.id, self.subject, self.lines)


_SELECT = f"SELECT {', '.join(Examination._fields)} FROM examination"


def add(db: Database, node: int, request: Request, elapsed: int) -> None:
    db.change("DELETE FROM examination WHERE node = ? AND subject = ?", node, request.subject)
    row = node, request.id, request.subject, request.lines, elapsed
    db.insert("examination (node, id, subject, lines, elapsed)", [row])


def of_node(db: Database, node: int) -> list[Examination]:
    """The oldest first."""
    rows = db.rows(f"{_SELECT} WHERE node = ? ORDER BY elapsed, subject", node)
    return [Examination(*row) for row in rows]


def note_answer(db: Database, node: int, id: bytes, sealed: bytes, elapsed: int) -> None:
    update = "UPDATE examination SET answer = ?, elapsed = ? WHERE node = ? AND id = ?"
    db.change(update, sealed, elapsed, node, id)


def remove(db: Database, node: int, id: bytes) -> None:
    db.change("DELETE FROM examination WHERE node = ? AND id = ?", node, id)


def ages(db: Database) -> list[tuple[int, bytes, int]]:
    """Each one's node, id and counted time."""
    return [(n, id, at) for n, id, at in db.rows("SELECT node, id, elapsed FROM examination")]


def to_tell(db: Database, now: float, again: float) -> list[int]:
    """Nodes with an open request, of which they have not been told in the last `again` seconds."""
    query = "SELECT DISTINCT node FROM examination WHERE answer IS NULL AND abs(? - told) > ?"
    return [node for (node,) in db.rows(query, now, again)]


def note_told(db: Database, nodes: Sequence[int], now: float) -> None:
    db.among("UPDATE examination SET told = ? WHERE node IN {}", nodes, now)
