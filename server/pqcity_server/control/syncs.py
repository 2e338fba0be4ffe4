"""The server's side of sync.

Only a sync that is both authentic and new counts against its node's rate or changes anything, so
forged and replayed ones cannot slow the node that they name.
"""

import logging
import os
from collections import defaultdict

from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.limits import KEY_PIECE_BYTES, PROTOCOL
from pqcity_core.protocol.opening import VerifiedSync
from pqcity_core.protocol.sync import NO_KEM, Sync, Terms, Trouble, seal_terms
from pqcity_core.rate import Bucket

from ..store import Database, keys, nodes
from ..store.nodes import NodeRow
from ..store.refusals import Refusals
from . import mirror, settings_states
from .authority import Authority
from .ledger import NewStore

log = logging.getLogger(__name__)
MAX_SIGNING_KEYS = 256  # for each identity
SYNC_BURST, SYNCS_A_SECOND = 100, 2
RESEND_BURST, RESENDS_A_SECOND = 20, 1 / 3600  # each adds a line to the ledger
_TROUBLES: dict[str, str] = {
    Trouble.BROKEN_CONFIG: "its node.toml is broken, so it does not start; `pqcity node doctor` "
    "on the node says where",
    Trouble.ACCOUNT_REFUSED: "the broker does not accept its account",
}
_OLD_RELEASE = (
    "it runs the first release of pqcity, whose protocol this server does not speak. Upgrade the "
    "node; its readings wait in its outbox until then"
)


class Syncs:
    def __init__(self, authority: Authority, db: Database, refusals: Refusals) -> None:
        self._authority, self._db, self._refusals = authority, db, refusals
        self._rates = defaultdict[bytes, Bucket](lambda: Bucket(SYNC_BURST, SYNCS_A_SECOND))
        self._resends = defaultdict[bytes, Bucket](lambda: Bucket(RESEND_BURST, RESENDS_A_SECOND))

    def answer(self, verified: VerifiedSync) -> bytes:
        sync, identity, refusal, signed, channel = verified
        authority, db = self._authority, self._db
        roots, settings = authority.roots, authority.config
        later_roots = roots.since(sync.root)[1:]
        key = None if refusal else authority.kem_keys.current(sync.kem)
        with db.transaction():
            if not (rows := nodes.lock(db, [sync.node])):
                mirror.nodes(db, authority.ledger, [sync.node])
                rows = nodes.lock(db, [sync.node])
            node = rows[sync.node]
            if not nodes.is_new_nonce(db, node.id, sync.nonce):
                raise Refused(Reason.REPLAYED_SYNC)
            if not self._rates[identity].take(authority.clock.monotonic()):
                raise Refused(Reason.TOO_MANY_SYNCS)
            now = authority.clock.now()
            if (
                key
                and signed
                and keys.declare(db, node.id, identity, signed, now) > MAX_SIGNING_KEYS
            ):
                raise Refused(Reason.TOO_MANY_SYNCS)
            epoch = self._grant(node, identity, sync, on_channel=not signed) if key else 0
            if refusal and refusal is not Reason.REVOKED:  # the row may be a later card's
                self._note_refusal(node.id, sync, refusal)
        terms = Terms(
            sync.node, sync.nonce, later_roots, roots.current.successor,
            authority.ledger.store_of(sync.node).store, epoch,
            [], settings.kem, settings.signature, refusal or "",
            protocol=PROTOCOL, coap_port=settings.coap_port or 0,
            identity=identity if refusal else b"",
        )  # fmt: skip
        if refusal is not Reason.REVOKED:
            authority.fleet_settings.add_to(terms, sync.settings, channel if key else None)
        if refusal or signed or terms.sealed_settings or sync.settings_refusal is not None:
            terms.accepts = list(authority.accepts)
        if key:
            terms.kem_key = key.id
            terms.offset = sync.kem_key_bytes if sync.kem_key == key.id else 0
            terms.piece = key.data[terms.offset : terms.offset + KEY_PIECE_BYTES]
        elif refusal and (sync.kem != NO_KEM or refusal is Reason.REVOKED):
            self._refusals.count(sync.node, refusal)
        return seal_terms(terms, roots.signer)

    def _note_refusal(self, node: int, sync: Sync, refusal: Reason) -> None:
        why, authority = _TROUBLES.get(sync.trouble), self._authority
        if refusal is Reason.UNKNOWN_VERSION:
            why = _OLD_RELEASE
        elif sync.kem != NO_KEM:
            pair = {"kem": sync.kem, "signature": sync.signing_key.algorithm}
            names = [name for kind, name in pair.items() if authority.accepts.get(name) != kind]
            why = (
                f"it asks for {' and '.join(pair.values())}, but {' or '.join(names)} is not "
                "under `allow` in server.toml, or is not installed on the server"
            )
        if why:
            nodes.refuse(self._db, node, why, authority.clock.now())

    def _grant(self, node: NodeRow, identity: bytes, sync: Sync, *, on_channel: bool) -> int:
        """The epoch. Taking a new one from our clock keeps epochs rising across a restore."""
        authority, db, now = self._authority, self._db, self._authority.clock.now()
        if sync.clock is not None:
            authority.clock.witness(node.name, sync.clock)
        if self._has_lost_batches(node, sync):
            if not self._resends[identity].take(authority.clock.monotonic()):
                raise Refused(Reason.TOO_MANY_SYNCS)
            log.warning("%s holds receipts for batches that are gone; it sends again", node.name)
            authority.ledger.add(
                NewStore(now, node.name, os.urandom(16), max(node.epoch, int(now * 1000)))
            )
        if sync.epoch <= node.epoch and nodes.is_cloned(db, node, sync.run, sync.epoch):
            self._refusals.count(node.name, Reason.CLONED)
        lost_until = authority.ledger.store_of(node.name).epoch
        erased_epoch = authority.ledger.erased_epoch(node.name)
        if (
            on_channel
            and (sync.run, sync.epoch) == (node.run, node.epoch)
            and lost_until < node.epoch
            and erased_epoch <= node.epoch
        ):
            epoch = node.epoch  # so the node keeps its channel
        else:
            epoch = max(node.epoch + 1, lost_until + 1, erased_epoch + 1, int(now * 1000))
        nodes.grant(db, node, sync, epoch, authority.terms(node.name, sync.kem), now)
        settings_states.note_report(authority, db, node.id, identity, sync)
        return epoch

    def _has_lost_batches(self, node: NodeRow, sync: Sync) -> bool:
        """When the whole machine has gone back, as to a snapshot, only a node can tell."""
        store = self._authority.ledger.store_of(node.name)
        return sync.store == store.store and nodes.lacks(self._db, node.id, sync.receipted)
