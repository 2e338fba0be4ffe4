"""The server's side of sync.

Only a sync that is both authentic and new counts against its node's rate or changes anything, so
forged and replayed ones cannot slow the node that they name.
"""

import logging
import os
from collections import defaultdict
from typing import NamedTuple

from pqcity_core.protocol.examination import Request
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.limits import KEY_PIECE_BYTES, LEDGER_COPY_ID_BYTES, PROTOCOL
from pqcity_core.protocol.opening import VerifiedSync
from pqcity_core.protocol.sync import NO_KEM, Sync, Terms, Trouble, seal_terms
from pqcity_core.protocol.trial import Order
from pqcity_core.protocol.update_report import UpdateOffer
from pqcity_core.rate import Bucket

from ..store import Database, keys, nodes, old_image, reports
from ..store.nodes import NodeRow
from ..store.refusals import Refusals
from . import (
    addresses,
    examinations,
    mirror,
    moves,
    settings_states,
    thresholds,
    trial_orders,
    trials,
)
from .authority import Authority
from .catch_up import catch_up
from .events import NewStore
from .holders import Holders
from .updates.rollouts import answer_report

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
_UNREADABLE = (
    "{} holds a copy of revocations or erasures that this server does not know, and cannot open. "
    "If the server has gone back and has changed its keys since, repeat those that are undone. "
    "Otherwise that node is faulty, or a backup has been stolen."
)
SHOWN_SECONDS = 7 * 86_400  # for which a snapshot is a trouble


class _Grant(NamedTuple):
    epoch: int = 0
    ledger_copy: bytes | None = None
    wants_ledger_copy: bool = False
    trial: Order | None = None
    update: UpdateOffer | None = None
    request: Request | None = None
    overtaken_until: dict[str, float] | None = None


class Syncs:
    def __init__(
        self, authority: Authority, db: Database, refusals: Refusals, holders: Holders
    ) -> None:
        self._authority, self._db, self._refusals, self._holders = authority, db, refusals, holders
        self._rates = defaultdict[bytes, Bucket](lambda: Bucket(SYNC_BURST, SYNCS_A_SECOND))
        self._resends = defaultdict[bytes, Bucket](lambda: Bucket(RESEND_BURST, RESENDS_A_SECOND))

    def answer(self, verified: VerifiedSync) -> bytes:
        sync, identity, refusal, signed, channel, endorser = verified
        authority, db = self._authority, self._db
        roots, settings = authority.roots, authority.config
        route, signer = roots.route(sync.root, sync.follows)
        is_unreadable = not self._take_back(sync)
        if authority.ledger.active.get(sync.node) != identity:  # as the copy may just have shown
            refusal = Reason.REVOKED
        card = authority.ledger.card(sync.node, identity)
        assert card
        key = None if refusal else authority.kem_keys.current(sync.kem)
        with db.transaction():
            node, now = self.admit(sync.node, sync.nonce, identity), authority.clock.now()
            check = moves.CardCheck()
            if refusal is not Reason.REVOKED:
                check = moves.check_card(authority, card, verified, route)
            if check.is_refused:
                key, refusal = None, refusal or Reason.NOT_ALLOWED
            if (
                key
                and signed
                and keys.declare(db, node.id, identity, signed, now) > MAX_SIGNING_KEYS
            ):
                raise Refused(Reason.TOO_MANY_SYNCS)
            grant = self._grant(node, identity, sync, on_channel=not signed) if key else _Grant()
            if key:
                moves.note_progress(authority, db, node.id, card, verified)
            if sync.kem != NO_KEM and refusal is not Reason.REVOKED:
                addresses.note_report(authority, db, node.id, sync, new_root=len(route) > 1)
            if key and is_unreadable:
                cause = _UNREADABLE.format(node.name)
                reports.report(db, "snapshot", cause, now, subject=node.name, lasts=SHOWN_SECONDS)
            if check.left_behind:
                nodes.refuse(db, node.id, check.left_behind, now)
                self._refusals.count(node.name, Reason.CLONED)
            elif not check.is_refused and refusal and refusal is not Reason.REVOKED:
                # A revoked card's row may be a later card's.
                self._note_refusal(node.id, sync, refusal)
        terms = Terms(
            node=sync.node,
            nonce=sync.nonce,
            roots=route[1:],
            successor=route[-1].successor,
            store=authority.ledger.store_of(sync.node).store,
            accepts=[],
            default_kem=settings.kem,
            default_signature=settings.signature,
            refusal=refusal or "",
            protocol=PROTOCOL,
            coap_port=settings.coap_port or 0,
            identity=(endorser.key if endorser else card.identity).id if refusal else b"",
            offered_root="" if signer is roots.signer else roots.current.key.algorithm,
            use_identity=check.use_identity,
            **grant._asdict(),
        )
        if refusal is not Reason.REVOKED:
            authority.fleet_settings.add_to(terms, sync.settings, channel if key else None)
            addresses.add_to(terms, authority, db, node.id, sync)
        if refusal or signed or terms.sealed_settings or sync.settings_refusal is not None:
            terms.accepts = list(authority.accepts_from(sync.node))
        if key:
            thresholds.add_to(terms, authority, db, node.id, sync, channel)
            terms.kem_key = key.id
            terms.offset = sync.kem_key_bytes if sync.kem_key == key.id else 0
            terms.piece = key.data[terms.offset : terms.offset + KEY_PIECE_BYTES]
        elif refusal and (sync.kem != NO_KEM or refusal is Reason.REVOKED):
            self._refusals.count(sync.node, refusal)
        return seal_terms(terms, signer)

    def _take_back(self, sync: Sync) -> bool:
        """False if the sync holds a ledger copy that is unknown, and does not open. The copy
        vouches for itself, so it counts even in a replayed sync, or in a revoked card's."""
        copy = sync.ledger_copy or b""
        if len(copy) > LEDGER_COPY_ID_BYTES and self._holders.copy.is_behind(copy):
            try:
                content = self._holders.copy.open(copy)
            except Refused:
                return False
            catch_up(self._authority, self._db, sync.node, content)
        return True

    def admit(self, name: str, nonce: bytes, identity: bytes) -> NodeRow:
        """Locks the node's row, unless the sync is a replay or one too many."""
        db = self._db
        if not (rows := nodes.lock(db, [name])):
            mirror.nodes(db, self._authority.ledger, [name])
            rows = nodes.lock(db, [name])
        if not nodes.is_new_nonce(db, rows[name].id, nonce):
            raise Refused(Reason.REPLAYED_SYNC)
        if not self._rates[identity].take(self._authority.clock.monotonic()):
            raise Refused(Reason.TOO_MANY_SYNCS)
        return rows[name]

    def _note_refusal(self, node: int, sync: Sync, refusal: Reason) -> None:
        why, authority = _TROUBLES.get(sync.trouble), self._authority
        if refusal is Reason.UNKNOWN_VERSION:
            why = _OLD_RELEASE
        elif sync.kem != NO_KEM:
            pair = {"kem": sync.kem, "signature": sync.signing_key.algorithm}
            accepts = authority.accepts_from(sync.node)
            names = [name for kind, name in pair.items() if accepts.get(name) != kind]
            why = (
                f"it asks for {' and '.join(pair.values())}, but {' or '.join(names)} is not "
                "under `allow` in server.toml, or is not installed on the server"
            )
        if why:
            nodes.refuse(self._db, node, why, authority.clock.now())

    def _grant(self, node: NodeRow, identity: bytes, sync: Sync, *, on_channel: bool) -> _Grant:
        """Taking a new epoch from our clock keeps epochs rising across a restore."""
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
        copy, wants_copy = self._exchange_copies(node, sync.ledger_copy)
        # A holder starts a new epoch, which no snapshot from before the copy knows. So it is told
        # to sync at its next frame even by a server that was resumed, and never restarted.
        if (
            on_channel
            and not copy
            and (sync.run, sync.epoch) == (node.run, node.epoch)
            and lost_until < node.epoch
            and erased_epoch <= node.epoch
        ):
            epoch = node.epoch  # so the node keeps its channel
        else:
            epoch = max(node.epoch + 1, lost_until + 1, erased_epoch + 1, int(now * 1000))
        nodes.grant(db, node, sync, epoch, authority.terms(node.name, sync.kem), now)
        settings_states.note_report(authority, db, node.id, identity, sync)
        trial_orders.follow_swap(authority, db, node.id, identity, sync)
        order = trials.order_for(authority, db, node.id, sync.trial_bytes)
        offer = answer_report(authority, db, node, identity, sync.update)
        request = examinations.exchange(authority, db, node.id, sync, on_channel=on_channel)
        sent = sync.sent_through
        overtaken = sent and old_image.overtaken_until(db, node, sent, erased_epoch, now)
        return _Grant(epoch, copy, wants_copy, order, offer, request, overtaken)

    def _exchange_copies(self, node: NodeRow, held: bytes | None) -> tuple[bytes | None, bool]:
        """The ledger copy to give the node, and whether it should first hand back its own."""
        holders, wanted = self._holders, False
        holders.review()
        if held and len(held) > LEDGER_COPY_ID_BYTES:
            given: bytes | None = holders.copy.sealed()
        elif wanted := holders.copy.is_behind(held or b""):
            given = None
        else:
            given = holders.give(node.name, held)
        held = held if given is None else given
        nodes.note_ledger_copy(self._db, node, held and held[:LEDGER_COPY_ID_BYTES])
        return given, wanted

    def _has_lost_batches(self, node: NodeRow, sync: Sync) -> bool:
        """When the whole machine has gone back, as to a snapshot, only a node can tell."""
        store = self._authority.ledger.store_of(node.name)
        return sync.store == store.store and nodes.lacks(self._db, node.id, sync.receipted)
