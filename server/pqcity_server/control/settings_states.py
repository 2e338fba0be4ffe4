"""Keeps `node_settings` true: each row compares what server.toml wants with the node's report."""

from collections.abc import Iterator, Sequence

from pqcity_core.protocol.settings import MAX_SETTINGS_BYTES, keys_in
from pqcity_core.protocol.sync import Sync

from ..config import MEND_PAIR
from ..store import Database, node_settings, nodes
from ..store.node_settings import NodeSettings, State
from .authority import Authority
from .events import Enrolled, NewStore, Revoked
from .fleet_settings import FleetSettings, Wanted
from .sync_prompts import SyncPrompts

_TOO_LARGE = f"Its sections come to more than {MAX_SETTINGS_BYTES:,} bytes."
_NO_ROW = None, None


def note_report(authority: Authority, db: Database, node: int, identity: bytes, sync: Sync) -> None:
    """Inside the transaction that grants `sync`."""
    if refusal := sync.settings_refusal:
        refusal = "".join(each if each.isprintable() else " " for each in refusal)
    overridden = _overridden(authority, sync)
    node_settings.note_report(db, node, identity, sync.settings, refusal, overridden)
    _update(authority, db, [sync.node])


def _overridden(authority: Authority, sync: Sync) -> list[str]:
    """Of a node that does not tell, only the pair shows."""
    if sync.overridden is not None:
        return keys_in(sync.overridden)
    wanted = authority.config.node_sections.of(sync.node)
    used = {"kem": sync.kem, "signature": sync.signing_key.algorithm}
    return [key for key, name in used.items() if getattr(wanted, key) not in (None, name)]


class SettingsStates:
    """Follows server.toml and the ledger, for nodes that say nothing."""

    def __init__(self, authority: Authority, db: Database, prompts: SyncPrompts) -> None:
        self._authority, self._db, self._prompts = authority, db, prompts
        self._settings: FleetSettings | None = None
        self._followed = 0  # events of the ledger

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
            self._prompts.add(
                node.id for node, _ in found if (node.version or b"") != wanted(node.name).version
            )
        self._settings, self._followed = authority.fleet_settings, self._followed + len(new)


def _update(authority: Authority, db: Database, names: Sequence[str]) -> None:
    """Inside a transaction that has locked these nodes."""
    found = _compare(authority, db, names)
    changed = {node.id: new for node, new in found if new != (node.state, node.error)}
    node_settings.set_states(db, changed, authority.clock.now())


def _compare(
    authority: Authority, db: Database, names: Sequence[str]
) -> Iterator[tuple[NodeSettings, State]]:
    """Each node as the tables have it, and the state that it is in."""
    for node in node_settings.load(db, names):
        wanted = authority.fleet_settings.wanted(node.name)
        has_row = wanted.sets_anything and node.name in authority.ledger.active
        yield node, _state(node, wanted) if has_row else _NO_ROW


def _state(node: NodeSettings, wanted: Wanted) -> State:
    if wanted.too_large:
        return "refused", _TOO_LARGE
    if (node.version or b"") != wanted.version:
        return "pending", None
    if names := " and ".join(name for name in wanted.ruled_out if name in (node.refusal or "")):
        cause = f"Its [[node]] in server.toml names {names}, which `allow` there rules out."
        return "refused", f"{cause} {MEND_PAIR}"
    return ("applied", None) if node.refusal is None else ("refused", node.refusal or None)
