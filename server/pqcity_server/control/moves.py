"""Brings each card to the algorithms of `server.toml`, and says what has yet to follow."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.allow import allows
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE
from pqcity_core.protocol.opening import VerifiedSync
from pqcity_core.protocol.roots import Root, crosses_bridge
from pqcity_core.protocol.sync import NO_KEM

from ..query import policy
from ..store import Database, keys
from . import mirror, roots
from .authority import Authority
from .events import IdentityChanged, Moved
from .ledger import Card

log = logging.getLogger(__name__)
ROTATE = "`pqcity server rotate --root`"
NODES_LAG = (
    "Some nodes still use algorithms that server.toml has replaced. `pqcity server policy` shows "
    "which, and why."
)
_OLD_ROOT_IS_GONE = (
    "it runs a release that cannot follow the root's algorithm, but another copy of its card has "
    "followed. If this one is an old image, upgrade it; otherwise revoke the node"
)
_OTHER_IDENTITY = (
    "another copy of its card has taken a new identity. If this one is an old image, upgrade it or "
    "enrol it again; otherwise revoke the node"
)


class CardCheck(NamedTuple):
    is_refused: bool = False
    use_identity: str = ""  # the algorithm of the identity that the node should take, if another
    left_behind: str = ""  # why, if the sync is from a copy of the card that cannot catch up


def check_card(
    authority: Authority, card: Card, verified: VerifiedSync, route: list[Root]
) -> CardCheck:
    """For a sync that is new. Only a card's current identity can hand over, and only to the
    algorithm that the settings name. Any other is told which to use, and gets no grant."""
    sync, wanted, endorser = verified.sync, authority.config.identity_signature, verified.endorser
    key, asks_for_grant = endorser.key if endorser else card.identity, sync.kem != NO_KEM
    is_due = asks_for_grant and key.algorithm == wanted != card.identity.algorithm
    if is_due and endorser and endorser.vouched_by == card.identity.id:
        now = authority.clock.now()
        authority.ledger.add(IdentityChanged(now, sync.node, card.id, endorser.vouched_by, key))
        log.info("%s has taken an identity of %s", sync.node, wanted)
    if key != card.identity:
        is_stuck = sync.follows is None or key.algorithm == card.identity.algorithm
        why = _OTHER_IDENTITY if asks_for_grant and is_stuck else ""
        return CardCheck(True, card.identity.algorithm, why)
    if asks_for_grant and sync.follows is None and crosses_bridge(route):
        return CardCheck(True, left_behind=_OLD_ROOT_IS_GONE)
    return CardCheck(use_identity=wanted if wanted != key.algorithm else "")


def note_progress(
    authority: Authority, db: Database, node: int, card: Card, verified: VerifiedSync
) -> None:
    """For a sync that is granted. Once a card has followed in everything, `allow` binds it."""
    sync, chain = verified.sync, authority.roots
    has_root = sync.root in chain.since_last_move
    pair = sync.kem, sync.signing_key.algorithm
    kept = {name for name in pair if name not in authority.accepts}
    held = chain.algorithms[sync.root]
    kept |= set() if has_root else {held}
    kept |= {card.identity.algorithm} - {authority.config.identity_signature}
    if not kept and chain.last_move and chain.last_move not in card.moved_to:
        authority.ledger.add(Moved(authority.clock.now(), sync.node, card.id, chain.last_move))
    if sync.follows is None:
        why = "its release cannot follow: upgrade it"
    else:
        why = f"it keeps {' and '.join(sorted(kept))}: see its node.toml, and any [[node]] for it"
    keys.note_policy(db, node, held, why if kept else None)


def has_followed(authority: Authority, card: Card) -> bool:
    is_wanted = card.identity.algorithm == authority.config.identity_signature
    return is_wanted and not authority.is_moving(card.enrolled.node)


def progress(authority: Authority, db: Database) -> list[policy.Progress]:
    cards = {card.enrolled.node: card for card in authority.ledger.active_cards()}
    identities = {name: card.identity.algorithm for name, card in cards.items()}
    followed = {name for name, card in cards.items() if has_followed(authority, card)}
    return policy.progress(db, identities, followed, authority.accepts)


def close_branches(authority: Authority, db: Database) -> None:
    """Erases the secret of each old root that no card needs any longer."""
    ledger, branches = authority.ledger, authority.roots.lineage.branches
    for at, branch in enumerate(branches):
        if branch.head in authority.roots.branch_signers:
            later = {each.left_for for each in branches[at:]}
            with ledger.locked():  # so that no card enrols meanwhile
                if not all(later & card.moved_to for card in ledger.active_cards()):
                    continue
                authority.roots = roots.close_branch(authority.folder, branch)
            log.info("every node has left %s, so that root is erased", branch.bridge.key.algorithm)
            with db.transaction():
                mirror.root(db, authority.roots, authority.clock.now())


def root_is_being_replaced(authority: Authority) -> bool:
    """`rotate --policy` writes `server.toml` first, so the root lags it until that command ends."""
    if authority.roots.current.key.algorithm == authority.config.root_signature:
        return False
    try:
        with roots.lock(authority.folder, shared=True):
            return roots.load_chain(authority.folder)[-1] != authority.roots.current
    except PqcityError:
        return True


def admits_old_releases(authority: Authority) -> bool:
    """Whether a node of release 1.0.0, which knows only the built-in algorithms, may enrol."""
    chain = authority.roots
    is_allowed = {DEFAULT_KEM, DEFAULT_SIGNATURE} <= authority.accepts.keys()
    is_readable = chain.current.key.algorithm == DEFAULT_SIGNATURE
    return is_readable and (is_allowed or not chain.lineage.follows_allow)


def enrolment_kems(authority: Authority) -> set[str]:
    kems = {authority.config.enrolment_kem}
    return kems | {DEFAULT_KEM} if admits_old_releases(authority) else kems


def shortfalls(authority: Authority) -> Iterator[str]:
    """Each way in which what is in use is not what `server.toml` says."""
    settings, root = authority.config, authority.roots.current.key.algorithm
    anchors = settings.enrolment_kem, settings.root_signature, settings.identity_signature
    for name in dict.fromkeys(anchors):
        if not allows(settings.allow, row := crypto.algorithm(name)):
            user = "enrolment uses" if row.kind == "kem" else "the root and identities use"
            yield f"`allow` holds no sound {row.kind} that is installed, so {user} {name}. Add one."
    if root != settings.root_signature:
        wanted = settings.root_signature
        yield f"The root is {root}, but server.toml calls for {wanted}. Run {ROTATE}."
    if enrolment_kems(authority) - {settings.enrolment_kem} - authority.accepts.keys():
        yield (
            f"Nodes of release 1.0.0 enrol with {DEFAULT_KEM}, which is not under `allow`, until "
            f"you run {ROTATE}."
        )
    if not all(has_followed(authority, card) for card in authority.ledger.active_cards()):
        yield NODES_LAG
        if clash := settings.pair_outside_allow:
            yield f"{clash}, which `allow` rules out. Take that out."
