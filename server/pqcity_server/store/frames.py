"""Stores a group of deliveries in one transaction.

The nodes' rows are locked first. That makes revocation hold from the next frame on, and since
every uniqueness key starts with the node, no other worker can race for the same rows.
"""

import time
from typing import NamedTuple

from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.limits import CHANNEL_SECONDS, EPOCH_SLACK_MS
from pqcity_core.protocol.records import Kind

from ..db import Row, marks
from ..ingest.opener import Delivery
from ..ingest.state import State
from . import readings, records, rollups
from .names import Names

MAX_CHANNELS = 256  # for each node
_COLUMNS = """frame (node, epoch, sequence, root, records, source, seed, time, profile,
    readings, payload_bytes, wire_bytes, encapsulate_ns, encrypt_ns, node_hash_ns, sign_ns,
    server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns)"""


class Verdict(NamedTuple):
    reason: Reason | None  # why nothing new was stored
    stale: bool


class _Node(NamedTuple):
    identity: bytes
    revoked: float | None
    epoch: int
    terms: bytes | None
    device: str


class Store:
    def __init__(self, state: State) -> None:
        self._state, self._db, self.names = state, state.db, Names(state.db)

    def commit(self, group: list[Delivery]) -> list[Verdict]:
        try:
            with self._db.transaction():
                return self._write(group, time.time())
        except BaseException:
            self.names.forget()
            raise

    def _write(self, group: list[Delivery], now: float) -> list[Verdict]:
        ids = sorted({delivery.origin.peer.node for delivery in group})
        query = f"SELECT id, {', '.join(_Node._fields)} FROM node WHERE id IN {marks(ids)}"
        locked = self._db.rows(f"{query} ORDER BY id {self._db.for_update}", *ids)
        nodes = {id: _Node(*rest) for id, *rest in locked}
        reasons = [_objection(d, nodes[d.origin.peer.node], now) for d in group]
        if self._db.setting("pruned_before"):
            reasons = [why or self._pruned(d) for d, why in zip(group, reasons, strict=True)]
        profiles = {
            index: self._profile(d, nodes[d.origin.peer.node])
            for index, d in enumerate(group)
            if not reasons[index]
        }
        # Workers share these rows. Making them in one order rules out deadlock.
        profile_ids = {each: self.names.profile(each) for each in sorted(set(profiles.values()))}
        sound = {
            index: self._frame_row(group[index], profile_ids[profile], now)
            for index, profile in profiles.items()
        }
        returned, _ = self._db.insert(
            _COLUMNS,
            list(sound.values()),
            "ON CONFLICT DO NOTHING RETURNING node, epoch, sequence, root, id",
        )
        new = {row[:4]: row[4] for row in returned}
        stored, seals, reading_rows = [], [], []
        for index, row in sound.items():
            delivery = group[index]
            if frame := new.pop(row[:4], None):
                stored.append(row)
                reading_rows += records.store(self._db, self.names, delivery, frame, row[5], now)
            else:
                reasons[index] = Reason.DUPLICATE
            if delivery.seal:  # even for a duplicate, since the first copy may have had none
                seals.append((frame or self._frame_id(row), *delivery.seal))
            if delivery.opens:
                self._keep_opener(delivery.origin.peer.node, delivery.opens.id, delivery, now)
        self._db.insert("seal", seals, "ON CONFLICT DO NOTHING")
        if seen := list({row[0] for row in stored}):
            self._db.change(f"UPDATE node SET last_seen = ? WHERE id IN {marks(seen)}", now, *seen)
            readings.store(self._db, reading_rows, now)
            rollups.add_frames(self._db, [(row[0], *row[8:]) for row in stored], now)
        return [
            Verdict(reason, self._stale(delivery, nodes[delivery.origin.peer.node]))
            for delivery, reason in zip(group, reasons, strict=True)
        ]

    def _pruned(self, d: Delivery) -> Reason | None:
        query = "SELECT 1 FROM pruned WHERE node = ? AND root = ?"
        gone = d.content and self._db.row(query, d.origin.peer.node, d.content[1].root)
        return Reason.DUPLICATE if gone else None

    def _profile(self, d: Delivery, node: _Node) -> tuple[str, ...]:
        how = d.arrival.transport, "message" if d.seal else "channel"
        return (
            node.device,
            self._state.config.device,
            *how,
            *d.origin.algorithms,
            *d.origin.backends,
        )

    def _frame_row(self, d: Delivery, profile: int, now: float) -> Row:
        assert d.content
        batch, id = d.content
        peer, theirs, ours = d.origin.peer, d.node_steps, d.server_steps
        return (
            *(peer.node, id.epoch, id.sequence, id.root, id.count),
            *(self.names.source(peer.node, batch.source), batch.seed, now),
            profile,
            [record.kind for record in batch.records].count(Kind.READING.value),
            sum([len(record.body) for record in batch.records]),
            len(d.arrival.frame),
            *(theirs.encapsulate, theirs.encrypt, theirs.hash, theirs.sign),
            *(ours.hash, ours.verify, ours.decapsulate, ours.decrypt),
        )

    def _frame_id(self, row: Row) -> int:
        query = "SELECT id FROM frame WHERE node = ? AND epoch = ? AND sequence = ? AND root = ?"
        return int(self._db.value(query, *row[:4]))

    def _keep_opener(self, node: int, id: bytes, opener: Delivery, now: float) -> None:
        opened = min(now, opener.origin.epoch / 1000)
        if opened < now - CHANNEL_SECONDS:
            return
        row = (node, id, opened, opener.arrival.frame)
        if self._db.insert("channel", [row], "ON CONFLICT DO NOTHING")[1]:
            newest = "SELECT id FROM channel WHERE node = ? ORDER BY opened DESC LIMIT ?"
            delete = f"DELETE FROM channel WHERE node = ? AND id NOT IN ({newest})"
            self._db.change(delete, node, node, MAX_CHANNELS)

    def _stale(self, delivery: Delivery, node: _Node) -> bool:
        origin, state = delivery.origin, self._state
        retired = origin.kem_key in state.kem_keys.retired
        return retired or origin.epoch < node.epoch or node.terms != state.terms


def _objection(delivery: Delivery, node: _Node, now: float) -> Reason | None:
    if node.revoked is not None or node.identity != delivery.origin.peer.identity:
        return Reason.REVOKED
    # An epoch from the future would let a stolen card outrank its replacement for good.
    latest = max(node.epoch, now * 1000) + EPOCH_SLACK_MS
    return None if delivery.content and delivery.content[1].epoch <= latest else Reason.BAD_BATCH
