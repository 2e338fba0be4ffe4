"""What a restored server's ledger says: all that the backup knew, and what has happened since."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from pqcity_core.errors import PqcityError

from .. import config, store
from ..control import erasures, marks
from ..control.events import Enrolled, Erased, Event, InviteVoided, KemKeyErased, Marked, Revoked
from ..control.ledger import FILE as LEDGER_FILE
from ..control.ledger import Ledger
from ..control.roots import load_chain
from ..store import Database
from . import schema1
from .upgrade import certifying_roots

log = logging.getLogger(__name__)
T = TypeVar("T")
_UNREADABLE = (PqcityError, OSError, sqlite3.Error, msgspec.ValidationError, TypeError)


def own_events(folder: Path) -> list[Event] | None:
    """The folder's, or None if they cannot be read. An earlier release's are in its database."""
    with suppress(*_UNREADABLE):
        if (folder / LEDGER_FILE).exists():
            return Ledger(folder).events
        with store.connect(folder, config.load(folder).database, read_only=True) as old:
            if old.version() == 1:
                return list(schema1.fleet(old, certifying_roots(folder)))
    return None


def merge(
    folder: Path, backups: list[Event], own: list[Event], *, after_theft: bool
) -> list[Event]:
    """After a theft, the folder can still take a card's voice away, but give none. Nor can it
    erase or mark, since a thief could have signed that."""
    known = Ledger(folder, backups)
    later = [e for e in own if isinstance(e, Enrolled) and not known.card(e.node, e.identity.id)]
    if after_theft:
        for each in later:
            log.warning("%s enrolled after the backup, and must enrol again.", each.node)
        for event in own:
            if isinstance(event, Erased) and event not in known.erasures:
                log.warning("If this erasure was yours, make it again: %s", event.scope)
            if isinstance(event, Marked) and event.mark.id not in known.marks:
                log.warning("If this mark was yours, make it again: %s", event.mark.in_words())
        replaced = [(e, known.active[e.node]) for e in later if e.node in known.active]
        revoked = [event for event in own if isinstance(event, Revoked)]
        return [*backups, *revoked, *(Revoked(e.time, e.node, id) for e, id in replaced)]
    if later:
        log.info("Enrolled after the backup: %s", ", ".join(sorted({each.node for each in later})))
    held = set(own)
    added = [event for event in backups if event not in held]
    return [*own, *added, *_not_brought_back(Ledger(folder, own), added, later)]


def _not_brought_back(own: Ledger, added: list[Event], later: list[Enrolled]) -> Iterator[Revoked]:
    """A card that only the backup knows comes last, so it would take over its name. It must not if
    the folder has revoked it, or has given that name to a card that the backup does not know."""
    revoked = {event.identity for event in own.events if isinstance(event, Revoked)}
    for each in added:
        if isinstance(each, Enrolled) and not own.card(each.node, id := each.identity.id):
            if contested := any(other.node == each.node for other in later):
                log.warning(
                    "%s has one card in the backup and another in the folder. Neither may send: "
                    "invite it with --replace, and run `node enroll --again` on the true one.",
                    each.node,
                )
            if contested or id in revoked:
                yield Revoked(time.time(), each.node, id)


def revocations(folder: Path, target: Database | None, ledger: Ledger) -> list[Event]:
    """With the folder's ledger lost, the old database can still take a card's voice away."""
    query = "SELECT name, identity, revoked FROM node"
    events: list[Event] = []
    for name, identity, revoked in _salvage(folder, target, lambda old: old.rows(query)):
        if active := ledger.active.get(name):
            is_revoked = identity == active and revoked is not None
            is_replaced = not ledger.card(name, identity)
            if is_revoked or is_replaced:
                events.append(Revoked(time.time(), name, active))
    return events


def signed_marks_and_erasures(folder: Path, target: Database | None, scratch: Path) -> list[Event]:
    """With the folder's ledger lost, the old database still holds them. The marks come first, so
    that an erasure wipes their reasons."""
    roots = load_chain(scratch)
    marked = _salvage(folder, target, marks.recorded)
    erased = _salvage(folder, target, erasures.recorded)
    return [
        *(event for event in marked if marks.is_signed(event, roots)),
        *(event for event in erased if erasures.is_signed(event, roots)),
    ]


def _salvage(folder: Path, target: Database | None, read: Callable[[Database], list[T]]) -> list[T]:
    """What can still be read of the PostgreSQL `target` and of the folder's own database."""
    found: list[T] = []
    with suppress(*_UNREADABLE):
        found += read(target) if target else []
    with suppress(*_UNREADABLE), store.open_store(folder, read_only=True) as old:
        found += read(old)
    return found


def start_over(ledger: Ledger) -> Iterator[Event]:
    """An open invite may have been spent since the backup, which also holds no KEM secret."""
    yield from [InviteVoided(time.time(), node) for node in ledger.open_invites]
    yield from [KemKeyErased(time.time(), key) for key in ledger.kem_keys]
