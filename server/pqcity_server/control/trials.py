"""The server's side of a running trial. A trial key can store timings, and nothing else: it does
not even show that its node is alive."""

from collections.abc import Callable

from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.limits import KEY_PIECE_BYTES
from pqcity_core.protocol.opening import VerifiedTrialMessage, VerifiedTrialSync
from pqcity_core.protocol.receipt import Outcome, Receipt
from pqcity_core.protocol.trial import (
    Order,
    Pair,
    SkipReason,
    TrialTerms,
    message_cost,
    seal_trial_terms,
    setup_cost,
)

from ..store import Database, nodes, trials
from ..store.names import Names
from ..store.trials import Part
from .authority import Authority
from .trial_orders import LONGEST_WAIT, STALL_SECONDS, stop

Admit = Callable[[str, bytes, bytes], nodes.NodeRow]  # as `Syncs.admit`
TELL_AGAIN_SECONDS, TOLD_A_TURN = 10, 25
_SKIP_REASONS: dict[str, str] = {
    SkipReason.NOT_ALLOWED: "The pair is not under `allow` in its node.toml.",
    SkipReason.NOT_INSTALLED: "The pair is not installed on it.",
}
_FAILED = "The pair failed on it, and its log says how."
_NOT_ACCEPTED = "The pair is not under `allow` in server.toml, or is not installed on the server."
_OVER_CAP = (
    "The trial needs {:,.2f} MB, and `trial_mb_a_month` in its node.toml leaves {:,.2f} MB. Ask "
    "for fewer messages or bytes."
)
_NO_TRIALS = "It takes no trials: its node.toml has `trial_mb_a_month = 0`, or it runs with --once."


def order_for(
    authority: Authority, db: Database, node: int, trial_bytes: int | None
) -> Order | None:
    """Inside the transaction that grants a sync: the oldest trial that the node can afford."""
    while parts := trials.open_parts(db, node):
        parts = [part for part in parts if part.trial == parts[0].trial]
        if refused := [part for part in parts if not _is_accepted(authority, part.pair)]:
            cause, parts = _NOT_ACCEPTED, refused
        elif not trial_bytes:
            cause = _NO_TRIALS
        elif (cost := sum(map(_cost, parts))) > trial_bytes:
            cause = _OVER_CAP.format(cost / 1e6, trial_bytes / 1e6)
        else:
            if not any(part.key_id for part in parts):
                trials.extend(db, node, authority.clock.now() + STALL_SECONDS)
            first = parts[0]
            return Order(first.token, [p.pair for p in parts], first.messages, first.payload_bytes)
        for part in parts:
            trials.end(db, part, cause)
    return None


def _cost(part: Part) -> int:
    setup = 0 if part.key_id else setup_cost(part.pair)
    return setup + (part.messages - part.received) * message_cost(part.pair, part.payload_bytes)


def _is_accepted(authority: Authority, pair: Pair) -> bool:
    return tuple(map(authority.accepts.get, pair)) == ("kem", "signature")


class Trials:
    def __init__(self, authority: Authority, db: Database, names: Names, admit: Admit) -> None:
        self._authority, self._db, self._names, self._admit = authority, db, names, admit

    def answer_sync(self, verified: VerifiedTrialSync) -> bytes:
        authority, db, sync = self._authority, self._db, verified.signed.claim
        pair, terms = Pair(sync.kem, sync.key.algorithm), TrialTerms(sync.node, sync.nonce, False)
        self._check_active(sync.node, verified.identity)
        cause = None if _is_accepted(authority, pair) else _NOT_ACCEPTED
        if sync.skip_reason:
            cause = _SKIP_REASONS.get(sync.skip_reason, _FAILED)
        # A node must not be able to have keys made that no trial asks for.
        is_asked = self._open_part(sync.node, sync.trial, pair)
        key = authority.kem_keys.current(sync.kem) if is_asked and not cause else None
        with db.transaction():
            node = self._admit(sync.node, sync.nonce, verified.identity)
            part = self._open_part(sync.node, sync.trial, pair)
            if part and cause:
                trials.end(db, part, cause)
            elif part and key:
                trials.declare(db, part, verified.signed)
                trials.extend(db, node.id, authority.clock.now() + STALL_SECONDS)
                terms.is_open, terms.received, terms.kem_key = True, part.received, key.id
                terms.offset = sync.kem_key_bytes if sync.kem_key == key.id else 0
                terms.piece = key.data[terms.offset : terms.offset + KEY_PIECE_BYTES]
        return seal_trial_terms(
            terms, authority.roots.branch_signers.get(sync.root, authority.roots.signer)
        )

    def answer_message(self, verified: VerifiedTrialMessage, transport: str, size: int) -> bytes:
        self._check_active(verified.origin.node, verified.origin.identity)
        try:
            with self._db.transaction():
                is_stored = self._store(verified, transport, size)
        except Exception:
            self._names.forget()
            raise
        return verified.ticket.seal(Receipt(Outcome.STORED if is_stored else Outcome.REJECTED))

    def end_overdue(self) -> None:
        now = self._authority.clock.now()
        stop(self._db, trials.overdue(self._db, now, LONGEST_WAIT))

    def channels_to_notify(self) -> list[bytes]:
        """The ids of a few more channels whose nodes should sync, to hear of their trial."""
        db, now = self._db, self._authority.clock.now()
        if some := dict(trials.to_tell(db, now - TELL_AGAIN_SECONDS, TOLD_A_TURN)):
            with db.transaction():
                nodes.lock(db, some.values())
                trials.note_told(db, list(some), now)
        return nodes.channels_of(db, list(some))

    def _store(self, verified: VerifiedTrialMessage, transport: str, size: int) -> bool:
        """Messages count only in their order, so a replay adds nothing."""
        authority, db, origin = self._authority, self._db, verified.origin
        node = nodes.lock(db, [origin.node]).get(origin.node)
        if not (node and (part := trials.part_with_key(db, node.id, verified.key_id))):
            raise Refused(Reason.UNKNOWN_TRIAL)
        if verified.number < part.received:
            return True
        sent = origin.algorithms[:2], verified.number, verified.payload_bytes
        if not part.due or sent != (part.pair, part.received, part.payload_bytes):
            return False
        devices, now = (node.device, authority.config.device), authority.clock.now()
        profile = *devices, transport, "trial", *origin.algorithms, *origin.backends
        trials.add_message(db, part, self._names.profile(profile), size, verified.steps, now)
        trials.extend(db, node.id, now + STALL_SECONDS)
        return True

    def _open_part(self, node: str, token: bytes, pair: Pair) -> Part | None:
        parts = trials.open_parts(self._db, nodes.id_of(self._db, node) or 0)
        return next((part for part in parts if (part.token, part.pair) == (token, pair)), None)

    def _check_active(self, node: str, identity: bytes) -> None:
        if self._authority.ledger.active.get(node) != identity:
            raise Refused(Reason.REVOKED)
