"""Each node's row, and the sealed frames that its channels depend on."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from pqcity_core.protocol.checkpoint import Range
from pqcity_core.protocol.limits import MAX_CONTEXTS
from pqcity_core.protocol.sync import Sync
from pqcity_core.protocol.trial import Pair

from .database import Database, Row

MAX_CHANNELS = 256  # for each node
REQUESTED, REQUEST_SENT = 1, 2  # of a checkpoint


class NodeRow(NamedTuple):
    id: int
    name: str
    epoch: int
    run: bytes | None
    terms: bytes | None
    kem: str | None
    device: str
    live_epoch: int
    live_run: bytes | None
    earlier_run: bytes | None
    checkpoint_request: int
    ledger_copy: bytes | None


_SELECT = f"SELECT {', '.join(NodeRow._fields)} FROM node WHERE name IN {{}} ORDER BY name"


def lock(db: Database, names: Iterable[str]) -> dict[str, NodeRow]:
    """Every uniqueness key starts with the node, so no other worker can then race for a row."""
    rows = db.among(f"{_SELECT} {db.dialect.by_bytes} {db.for_update}", sorted(names))[0]
    return {row[1]: NodeRow(*row) for row in rows}


def exist(db: Database) -> bool:
    return bool(db.row("SELECT 1 FROM node LIMIT 1"))


def set_cards(db: Database, cards: list[Row]) -> None:
    """Each is a name, its card's id, when that was enrolled and revoked, and its first epoch."""
    update = """ON CONFLICT (name) DO UPDATE SET identity = excluded.identity,
        enrolled = excluded.enrolled, revoked = excluded.revoked,
        epoch = CASE WHEN excluded.epoch > node.epoch THEN excluded.epoch ELSE node.epoch END"""
    db.insert("node (name, identity, enrolled, revoked, epoch)", cards, update)


def id_of(db: Database, name: str) -> int | None:
    id: int | None = db.value("SELECT id FROM node WHERE name = ?", name)
    return id


def granted_epoch(db: Database, name: str) -> int:
    return db.value("SELECT epoch FROM node WHERE name = ?", name) or 0


def highest_epoch(db: Database, name: str) -> int:
    """That was granted to the name, or that one of its batches claims."""
    query = "SELECT max(epoch) FROM batch WHERE node = (SELECT id FROM node WHERE name = ?)"
    return max(granted_epoch(db, name), db.value(query, name) or 0)


def is_new_nonce(db: Database, node: int, nonce: bytes) -> bool:
    return bool(db.insert("sync_nonce", [(node, nonce)], "ON CONFLICT DO NOTHING"))


def grant(db: Database, node: NodeRow, sync: Sync, epoch: int, terms: bytes, now: float) -> None:
    if epoch != node.epoch:  # the channels of the last epoch stay, for frames that are on the way
        db.change("DELETE FROM channel WHERE node = ? AND epoch < ?", node.id, node.epoch)
    db.change(
        "UPDATE node SET epoch = ?, run = ?, terms = ?, kem = ?, signature = ?, device = ?,"
        " trial_bytes = ?, last_seen = ?, refusal = NULL, refused_at = NULL WHERE id = ?",
        epoch,
        sync.run,
        terms,
        sync.kem,
        sync.signing_key.algorithm,
        sync.device,
        sync.trial_bytes,
        now,
        node.id,
    )


def replace_pair(db: Database, node: int, identity: bytes, pair: Pair) -> Pair | None:
    """Notes the pair that a card has settled on, and returns the same card's earlier one."""
    query = "SELECT kem, signature FROM node_pair WHERE node = ? AND identity = ?"
    if (old := db.row(query, node, identity)) != pair:
        db.change("DELETE FROM node_pair WHERE node = ?", node)
        db.insert("node_pair", [(node, identity, *pair)])
    return Pair(*old) if old else None


def note_ledger_copy(db: Database, node: NodeRow, id: bytes | None) -> None:
    if id != node.ledger_copy:
        db.change("UPDATE node SET ledger_copy = ? WHERE id = ?", id, node.id)


def ledger_copies(db: Database, heard_since: float) -> dict[str, bytes]:
    """By each node that can hold one, the id of its ledger copy. The longest enrolled is first."""
    query = "SELECT name, ledger_copy FROM node WHERE ledger_copy IS NOT NULL AND last_seen > ?"
    return dict(db.rows(f"{query} ORDER BY enrolled", heard_since))


def refuse(db: Database, node: int, why: str, now: float) -> None:
    """The node's terms go stale too, so that if it does run, it soon syncs and clears this."""
    update = "UPDATE node SET refusal = ?, refused_at = ?, terms = NULL WHERE id = ?"
    db.change(update, why, now, node)


def heard(db: Database, ids: Collection[int], now: float) -> None:
    db.among("UPDATE node SET last_seen = ? WHERE id IN {}", list(ids), now)


def is_cloned(db: Database, node: NodeRow, run: bytes | None, epoch: int) -> bool:
    """Notes that `run` has received the grant of `epoch`.

    One card's runs follow each other. So a run that receives a grant both before and after another
    run does is a second live copy. A sync that was merely withheld never shows that.
    """
    if epoch <= node.live_epoch:
        return False
    earlier = node.earlier_run if run == node.live_run else node.live_run
    update = "UPDATE node SET live_epoch = ?, live_run = ?, earlier_run = ? WHERE id = ?"
    db.change(update, epoch, run, earlier, node.id)
    return run is not None and run == node.earlier_run


def lacks(db: Database, node: int, receipted: Iterable[Range]) -> bool:
    """Whether any of these batches is absent, other than by retention."""
    query = "SELECT expired_epoch, expired_sequence FROM node WHERE id = ?"
    expired = db.rows(query, node)[0]
    for each in receipted:
        first = max(each.first, expired[1] + 1) if each.epoch == expired[0] else each.first
        held = db.value(
            "SELECT count(DISTINCT sequence) FROM batch"
            " WHERE node = ? AND epoch = ? AND sequence BETWEEN ? AND ?",
            node,
            each.epoch,
            first,
            each.last,
        )
        if each.epoch >= expired[0] and held <= each.last - first:
            return True
    return False


def keep_frame(
    db: Database, node: int, channel: bytes, counter: int, epoch: int, kem_key: bytes, frame: bytes
) -> None:
    """Past the limits the oldest go, which a replay cannot make look new."""
    row = node, channel, counter, epoch, kem_key, -1, frame
    if not db.insert("channel", [row], "ON CONFLICT DO NOTHING"):
        return
    if counter < 0:
        newest = "SELECT id FROM channel WHERE node = ? AND counter < 0 ORDER BY epoch DESC LIMIT ?"
        delete = f"DELETE FROM channel WHERE node = ? AND id NOT IN ({newest})"
        db.change(delete, node, node, MAX_CHANNELS)
    else:
        contexts = "FROM channel WHERE node = ? AND id = ? AND counter >= 0"
        newest = f"SELECT counter {contexts} ORDER BY counter DESC LIMIT {MAX_CONTEXTS}"
        db.change(f"DELETE {contexts} AND counter NOT IN ({newest})", *(node, channel) * 2)


def kept_frame(db: Database, channel: bytes, counter: int) -> bytes | None:
    """Should two channels' ids ever collide, the earlier channel keeps it."""
    query = "SELECT frame FROM channel WHERE id = ? AND counter = ? ORDER BY epoch LIMIT 1"
    frame: bytes | None = db.value(query, channel, counter)
    return frame


def forget_channels(db: Database, erased_kem_keys: list[bytes]) -> None:
    db.among("DELETE FROM channel WHERE kem_key IN {}", erased_kem_keys)


def is_new_sign(db: Database, node: int, channel: bytes, counter: int) -> bool:
    """A replayed sign of life must not make a dead node look alive."""
    update = "UPDATE channel SET last_sign = ? WHERE node = ? AND id = ? AND counter < 0"
    return bool(db.change(f"{update} AND last_sign < ?", counter, node, channel, counter))


def request_checkpoint(db: Database, name: str) -> bool:
    """False if the node is revoked or refused, and so cannot send one."""
    update = "UPDATE node SET checkpoint_request = ? WHERE name = ? AND refusal IS NULL"
    return bool(db.change(f"{update} AND revoked IS NULL", REQUESTED, name))


def take_checkpoint_requests(db: Database) -> list[bytes]:
    """The ids of the channels on which to send the new requests."""
    new = f"SELECT id FROM node WHERE checkpoint_request = {REQUESTED}"
    if not (nodes := [id for (id,) in db.rows(new)]):
        return []
    db.among(f"UPDATE node SET checkpoint_request = {REQUEST_SENT} WHERE id IN {{}}", nodes)
    return channels_of(db, nodes)


def channels_of(db: Database, nodes: list[int]) -> list[bytes]:
    """The ids of those that the nodes have opened since their last grant."""
    query = "SELECT c.id FROM channel c JOIN node n ON n.id = c.node AND n.epoch = c.epoch"
    return [id for (id,) in db.among(f"{query} WHERE counter < 0 AND n.id IN {{}}", nodes)[0]]


def ask_to_sync(db: Database, ids: list[int]) -> None:
    db.among("UPDATE node SET terms = NULL WHERE id IN {}", ids)


def ask_all_to_sync(db: Database) -> None:
    """A sync is small, and says which batches it holds receipts for."""
    db.change("UPDATE node SET terms = NULL")


def note_thresholds(db: Database, node: int, version: bytes | None) -> None:
    db.change("UPDATE node SET thresholds = ? WHERE id = ?", version, node)


def thresholds_told(db: Database) -> list[tuple[int, str, bytes]]:
    """The id, name and version of each node that takes them and is not due to sync anyway."""
    query = (
        "SELECT id, name, thresholds FROM node WHERE thresholds IS NOT NULL AND terms IS NOT NULL"
    )
    return [(id, name, bytes(version)) for id, name, version in db.rows(query)]
