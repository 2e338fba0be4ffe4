"""What each node said of the settings from server.toml, and the state that the panels show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .database import Database

State = tuple[str | None, str | None]  # applied, pending, refused or None, and why
_NODES = """SELECT n.id, n.name, r.version, r.refusal, s.state, s.error
FROM node n
LEFT JOIN settings_report r ON r.node = n.id AND r.identity = n.identity
LEFT JOIN node_settings s ON s.node = n.id
WHERE n.name IN {}"""


class NodeSettings(NamedTuple):
    id: int
    name: str
    version: bytes | None  # as its current card last said, like `refusal`
    refusal: str | None
    state: str | None
    error: str | None


def load(db: Database, names: Sequence[str]) -> list[NodeSettings]:
    return [NodeSettings(*row) for row in db.among(_NODES, names)[0]]


def note_report(
    db: Database,
    node: int,
    identity: bytes,
    version: bytes,
    refusal: str | None,
    overridden: Sequence[str],
) -> None:
    """An empty `refusal`, as in a signed sync, keeps the reason that was given for that version."""
    query = "SELECT identity, version, refusal, overridden FROM settings_report WHERE node = ?"
    earlier = db.row(query, node) or (identity, b"", None, None)
    if refusal == "" and earlier[:2] == (identity, version):
        refusal = earlier[2] or ""
    if (report := (identity, version, refusal, ", ".join(overridden) or None)) != earlier:
        db.change("DELETE FROM settings_report WHERE node = ?", node)
        db.insert("settings_report", [(node, *report)])


def set_states(db: Database, states: Mapping[int, State], now: float) -> None:
    db.among("DELETE FROM node_settings WHERE node IN {}", list(states))
    rows = [(node, state, error, now) for node, (state, error) in states.items() if state]
    db.insert("node_settings (node, state, error, since)", rows)
