"""Revokes, erases and marks again what a ledger copy holds and the ledger has lost, and says so."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from pqcity_core.overlay import FAR
from pqcity_core.protocol.limits import MAX_COUNT

from ..store import Database, erasure
from ..store.marking import Mark
from ..store.scope import Scope
from . import erasures, marks
from .authority import Authority
from .events import CaughtUp, Event, Invited, InviteVoided, Revoked
from .ledger import Card, Ledger
from .ledger_copy import INVITE_BYTES, Content, Erasure, Revocation

log = logging.getLogger(__name__)
NAMED = 10  # nodes in one sentence


@dataclass
class _Lost:
    """What the copy has, and the ledger has not."""

    invites: list[tuple[Revocation, str]] = field(default_factory=list)  # with the node's name
    cards: list[tuple[Revocation, Card]] = field(default_factory=list)
    erasures: list[Erasure] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)


def catch_up(authority: Authority, db: Database, holder: str, copy: Content) -> None:
    """When it returns, the revoked cards are refused. Upkeep then carries out the erasures."""
    ledger = authority.ledger
    if _lost(ledger, copy) == _Lost():
        return
    with db.transaction(alone=True), ledger.locked():
        lost, now = _lost(ledger, copy), authority.clock.now()
        events: list[Event] = [InviteVoided(entry.time, node) for entry, node in lost.invites]
        events += [Revoked(entry.time, card.enrolled.node, card.id) for entry, card in lost.cards]
        events += [erasures.sign(authority, e.scope, e.time) for e in lost.erasures if e.scope]
        events += [marks.sign(authority, each, b"") for each in lost.marks]
        findings = _findings(lost, copy)
        too_large = [(each.time, each.node) for each in lost.erasures if not each.scope]
        for entry, card in lost.cards:
            scope, finding = _stored_meanwhile(ledger, db, entry, card)
            events += [erasures.sign(authority, scope, authority.clock.now())] if scope else []
            findings += [finding] if finding else []
        if findings:
            summary = (
                f"The server has gone back, as to a snapshot, and {holder} has handed back its "
                f"copy of the latest revocations, erasures and marks. {' '.join(findings)} "
                "Nodes that enrolled after the snapshot must enrol again. "
                "Take a new snapshot or backup."
            )
            log.warning("%s", summary)
            events.append(CaughtUp(now, holder, summary, tuple(too_large)))
        ledger.add(*events)


def _lost(ledger: Ledger, copy: Content) -> _Lost:
    """A card that the ledger does not know cannot speak, so it needs no revocation."""
    lost, by_invite = _Lost(), {id[:INVITE_BYTES]: each for id, each in ledger.invites.items()}
    for entry in copy.revocations:
        if isinstance(found := by_invite.get(entry.invite), Invited):
            lost.invites.append((entry, found.node))
        elif found and (card := ledger.card(found.node, found.identity.id)):
            # A restore voids an invite that may have been spent, rightly, before then.
            is_meant = entry.stored_through or found.time >= entry.time
            if is_meant and (card.revoked is None or card.revoked > entry.time):
                lost.cards.append((entry, card))
    known = {
        (event.time, event.scope.node) for event in ledger.erasures
    } | ledger.erasures_to_repeat
    lost.erasures = [each for each in copy.erasures if (each.time, each.node) not in known]
    lost.marks = [each for each in copy.marks if each.id not in ledger.marks]
    return lost


def _findings(lost: _Lost, copy: Content) -> list[str]:
    revoked = [card.enrolled.node for _, card in lost.cards if card.revoked is None]
    nodes = {
        "Revoked again": revoked + [node for _, node in lost.invites],
        "Erased again from": [each.node for each in lost.erasures if each.scope],
        "Marked again as before, but without the reasons": [each.node for each in lost.marks],
        "Too large for the copy, so repeat the erasure from": [
            each.node for each in lost.erasures if not each.scope
        ],
    }
    findings = [f"{what}: {_listed(names)}." for what, names in nodes.items() if names]
    times = {e.time for e, _ in (*lost.invites, *lost.cards)} | {e.time for e in lost.erasures}
    if (times | {each.made for each in lost.marks}) & set(copy.cut_at):
        findings.append("The copy had no room for earlier ones, so repeat any that are undone.")
    return findings


def _stored_meanwhile(
    ledger: Ledger, db: Database, entry: Revocation, card: Card
) -> tuple[Scope | None, str]:
    """What the card stored after its revocation goes, as it would have been refused.

    No clock alone may erase, so a batch must both have arrived after the revocation and outrank all
    that the card had delivered by then. One that shows only one of the two stays, and is named.
    """
    node, below = card.enrolled.node, ledger.epoch_after(card)
    delivered = entry.stored_through or (card.enrolled.epoch - 1, MAX_COUNT)
    late = erasure.late_batches(db, node, below, delivered, entry.time)
    after = max([delivered, *(each.rank for each in late if each.time < entry.time)])
    gone = [each for each in late if each.rank > after]
    kept = sum(each.readings for each in late if each.rank <= after)
    scope, findings = None, []
    if gone:
        through = max(each.rank for each in gone)
        scope = Scope(node, None, None, None, -FAR, through, stored_after=after)
        scope = erasure.as_stored(db, scope)
        findings.append(
            f"The {sum(each.readings for each in gone):,} readings that the revoked card of {node} "
            "stored meanwhile are erased, except where they were forwarded."
        )
    if kept:
        findings.append(
            f"{kept:,} readings of {node} that may be from before its revocation stay: check the "
            "latest by `received` in the view `versions`."
        )
    return scope if scope and scope.erased_from else None, " ".join(findings)


def _listed(names: Iterable[str]) -> str:
    unique = sorted(set(names))
    more = f" and {len(unique) - NAMED:,} more" if len(unique) > NAMED else ""
    return ", ".join(unique[:NAMED]) + more
