"""The server's side of sync.

Only a sync that is both authentic and new counts against its node's rate or changes anything, so
forged and replayed ones cannot slow the node that they name.
"""

import time
from collections import defaultdict

from pqcity_core.protocol.frames import Reason, Refused, decode
from pqcity_core.protocol.keys import Purpose, Verifier
from pqcity_core.protocol.limits import KEY_PIECE_BYTES, MAX_HEADER_BYTES
from pqcity_core.protocol.roots import Certificate, Subject
from pqcity_core.protocol.sync import NO_KEM, SignedSync, Sync, Terms, read_sync, seal_terms
from pqcity_core.rate import Bucket

from ..listen.inbox import Arrival
from .state import State

MAX_SIGNING_KEYS = 256  # for each identity
SYNC_BURST, SYNCS_A_SECOND = 100, 2


class Syncs:
    def __init__(self, state: State) -> None:
        self._state, self._db = state, state.db
        self._rates: dict[int, Bucket] = defaultdict(lambda: Bucket(SYNC_BURST, SYNCS_A_SECOND))

    def answer(self, arrival: Arrival) -> bytes:
        state, signed = self._state, read_sync(arrival.frame)
        sync = signed.claim
        arrival.claim(sync.node)
        node, identity = self._authenticate(signed)
        terms = Terms(
            sync.node, sync.nonce, state.roots.since(sync.root)[1:], state.roots.current.successor,
            state.store_id, 0, list(state.accepts), state.config.kem, state.config.signature,
        )  # fmt: skip
        pair = state.accepts.get(sync.kem), state.accepts.get(sync.signing_key.algorithm)
        refusal = None if pair == ("kem", "signature") else Reason.NOT_ALLOWED
        if not refusal:
            backend = state.config.backends.get(sync.signing_key.algorithm)
            Verifier(sync.signing_key, backend).check(Purpose.SYNC, signed.body, signed.possession)
            key = state.kem_keys.current(sync.kem)
        with self._db.transaction():
            query = "SELECT epoch, run FROM node WHERE id = ? AND identity = ? AND revoked IS NULL"
            standing = self._db.row(f"{query} {self._db.for_update}", node, identity)
            if not self._db.insert("sync_nonce", [(node, sync.nonce)], "ON CONFLICT DO NOTHING")[1]:
                raise Refused(Reason.REPLAYED_SYNC)  # another worker has just taken it
            if not standing:
                refusal = Reason.REVOKED
            elif not refusal:
                self._declare_key(node, identity, signed)
                terms.epoch = self._grant(node, sync, *standing)
                terms.kem_key = key.id
                terms.offset = sync.kem_key_bytes if sync.kem_key == terms.kem_key else 0
                terms.piece = key.data[terms.offset : terms.offset + KEY_PIECE_BYTES]
        if refusal:
            terms.refusal = refusal.value
            if sync.kem != NO_KEM:
                state.refusals.count(sync.node, refusal)
        return seal_terms(terms, state.roots.signer)

    def _authenticate(self, signed: SignedSync) -> tuple[int, bytes]:
        sync = signed.claim
        if len(signed.body) > len(sync.signing_key.data) + MAX_HEADER_BYTES:
            raise Refused(Reason.OVERSIZE)
        row = self._db.row(
            "SELECT node.id, identity, certificate FROM node"
            " JOIN identity i ON i.node = node.id AND i.id = identity WHERE name = ?",
            sync.node,
        )
        if not row:
            raise Refused(Reason.UNKNOWN_NODE)
        node, identity, certificate = row
        key = decode(decode(certificate, Certificate).subject, Subject).identity
        Verifier(key).check(Purpose.ENDORSE, signed.body, signed.endorsement)
        if self._db.row("SELECT 1 FROM sync_nonce WHERE node = ? AND nonce = ?", node, sync.nonce):
            raise Refused(Reason.REPLAYED_SYNC)
        if not self._rates[node].take(time.monotonic()):
            raise Refused(Reason.TOO_MANY_SYNCS)
        return node, identity

    def _declare_key(self, node: int, identity: bytes, signed: SignedSync) -> None:
        """Earlier keys stay: they prove what they signed, and their frames may be on the way."""
        key = signed.claim.signing_key
        row = (node, key.id, identity, key.algorithm, time.time(), signed.body, signed.endorsement)
        if self._db.insert("signing_key", [row], "ON CONFLICT DO NOTHING")[1]:
            count = "SELECT count(*) FROM signing_key WHERE node = ? AND identity = ?"
            if self._db.value(count, node, identity) > MAX_SIGNING_KEYS:
                raise Refused(Reason.TOO_MANY_SYNCS)

    def _grant(self, node: int, sync: Sync, last_epoch: int, last_run: bytes | None) -> int:
        """A new epoch. Taking it from our clock keeps it rising across a restore.

        A run that had synced, and comes back after another has, means two live copies of one card.
        """
        if sync.epoch and last_run not in (None, sync.run):
            self._state.refusals.count(sync.node, Reason.CLONED)
        now = time.time()
        epoch = max(last_epoch + 1, int(now * 1000))
        self._db.change(
            "UPDATE node SET epoch = ?, run = ?, terms = ?, kem = ?, signature = ?, device = ?,"
            " last_seen = ? WHERE id = ?",
            *(epoch, sync.run, self._state.terms, sync.kem, sync.signing_key.algorithm),
            *(sync.device, now, node),
        )
        return epoch
