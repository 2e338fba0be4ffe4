"""Keeps `node_settings` true: each row compares what server.toml wants with the node's report."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pqcity_core.protocol.settings import MAX_SETTINGS_BYTES
from pqcity_core.protocol.sync import Sync

from ..store import Database, nodes
from .authority import Authority
from .fleet_settings import FleetSettings, Wanted
from .ledger import Enrolled, NewStore, Revoked

NOTIFIED_A_TURN = 25  # of upkeep, so that a large fleet does not sync all at once
_TOO_LARGE = f"Its sections come to more than {MAX_SETTINGS_BYTES:,} bytes."
_NODES = """SELECT n.id, n.name, r.version, r.refusal, s.state, s.error
FROM node n
LEFT JOIN settings_report r ON r.node = n.id AND r.identity = n.identity
LEFT JOIN node_settings s ON s.node = n.id
WHERE n.name IN {}"""
_CHANNELS = """SELECT c.id FROM channel c JOIN node n ON n.id = c.node AND n.epoch = c.epoch
WHERE c.counter < 0 AND n.id IN {}"""
_NO_ROW = None, None
State = tuple[str | None, str | None]  # applied, pending or refused, and why


class _Node(NamedTuple):
    id: int
    name: str
    version: bytes | None
    refusal: str | None
    state: str | None
    error: str | None


def note_report(authority: Authority, db: Database, node: int, identity: bytes, sync: Sync) -> None:
    """Inside the transaction that grants `sync`."""
    query = "SELECT identity, version, refusal FROM settings_report WHERE node = ?"
    earlier = db.row(query, node) or (identity, b"", None)
    refusal = sync.settings_refusal
    if refusal:
        refusal = "".join(each if each.isprintable() else " " for each in refusal)
    elif refusal is not None and earlier[:2] == (identity, sync.settings):
        refusal = earlier[2] or ""  # a signed sync gives no reason
    if (report := (identity, sync.settings, refusal)) != earlier:
        db.change("DELETE FROM settings_report WHERE node = ?", node)
        db.insert("settings_report", [(node, *report)])
    _update(authority, db, [sync.node])


class SettingsStates:
    """Follows server.toml and the ledger, for nodes that say nothing."""

    def __init__(self, authority: Authority, db: Database) -> None:
        self._authority, self._db = authority, db
        self._settings: FleetSettings | None = None
        self._followed = 0  # events of the ledger
        self._to_notify: list[int] = []  # nodes that hold another version

    def follow(self) -> None:
        authority, db, ledger = self._authority, self._db, self._authority.ledger
        new = ledger.events[self._followed :]
        is_restored = any(isinstance(event, NewStore) and not event.node for event in new)
        if is_restored or self._settings is not authority.fleet_settings:
            names = list(ledger.cards)
        else:
            names = list({event.node for event in new if isinstance(event, Enrolled | Revoked)})
        if names:
            authority.mirror(db)
        found = list(_compare(authority, db, names))
        if changed := [node.name for node, state in found if state != (node.state, node.error)]:
            with db.transaction():
                nodes.lock(db, changed)
                _update(authority, db, changed)
        if self._settings is not authority.fleet_settings:
            wanted = authority.fleet_settings.wanted
            self._to_notify = [
                node.id for node, _ in found if (node.version or b"") != wanted(node.name).version
            ]
        self._settings, self._followed = authority.fleet_settings, self._followed + len(new)

    def channels_to_notify(self) -> list[bytes]:
        """The ids of a few more channels whose nodes should sync."""
        some, self._to_notify = self._to_notify[:NOTIFIED_A_TURN], self._to_notify[NOTIFIED_A_TURN:]
        return [id for (id,) in self._db.among(_CHANNELS, some)[0]]


def _update(authority: Authority, db: Database, names: Sequence[str]) -> None:
    """Inside a transaction that has locked these nodes."""
    now = authority.clock.now()
    changed = [
        (n.id, *new) for n, new in _compare(authority, db, names) if new != (n.state, n.error)
    ]
    db.among("DELETE FROM node_settings WHERE node IN {}", [id for id, _, _ in changed])
    db.insert("node_settings (node, state, error, since)", [(*r, now) for r in changed if r[1]])


def _compare(
    authority: Authority, db: Database, names: Sequence[str]
) -> Iterator[tuple[_Node, State]]:
    """Each node as the tables have it, and the state that it is in."""
    for node in map(_Node._make, db.among(_NODES, names)[0]):
        wanted = authority.fleet_settings.wanted(node.name)
        has_row = wanted.sets_anything and node.name in authority.ledger.active
        yield node, _state(node, wanted) if has_row else _NO_ROW


def _state(node: _Node, wanted: Wanted) -> State:
    if wanted.too_large:
        return "refused", _TOO_LARGE
    if (node.version or b"") != wanted.version:
        return "pending", None
    return ("applied", None) if node.refusal is None else ("refused", node.refusal or None)
