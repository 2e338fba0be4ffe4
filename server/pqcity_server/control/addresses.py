"""The server's side of a move to another address: announcing it, and telling each node."""

from contextlib import suppress

from msgspec import structs

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.address import Progress
from pqcity_core.protocol.limits import MAX_COUNT
from pqcity_core.protocol.sync import NO_KEM, Sync, Terms

from ..config import announced
from ..config.announced import Announced
from ..query.addresses import Stage, followers
from ..store import Database, addresses
from .authority import Authority
from .sync_prompts import SyncPrompts

BELIEVED_SERIALS = MAX_COUNT // 2  # so that a stolen node cannot use them up


def announce(authority: Authority, db: Database, draft: Announced) -> Announced:
    """Gives it a serial, which rises whatever the clock says, and past any that nodes hold."""
    with authority.ledger.locked():
        serials = [
            int(authority.clock.now() * 1000),
            addresses.highest_serial(db, BELIEVED_SERIALS),
        ]
        with suppress(PqcityError):  # this mends a damaged file
            if last := announced.load(authority.folder):
                serials.append(last.announcement.serial)
        numbered = structs.replace(draft.announcement, serial=max(serials) + 1)
        new = structs.replace(draft, announcement=numbered)
        files.save(authority.folder / announced.FILE, new)
    return new


def note_report(authority: Authority, db: Database, node: int, sync: Sync, new_root: bool) -> None:
    """Inside the transaction that answers `sync`. With `new_root`, the node is about to drop what
    it reports."""
    report, now, uses = sync.address, authority.announced, None
    if report and new_root:
        return
    if not (report and report.id):  # as after a return to an old image of its card
        uses = addresses.enrolled_at(db, node)
    elif now and (report.id, report.progress) == (now.announcement.id, Progress.ARRIVED):
        uses = now.address
    elif report.progress == Progress.ARRIVED and (
        not now or report.serial > now.announcement.serial
    ):  # by a move that a restore has lost, so it has arrived where it was just heard
        uses = authority.started_with.address
    addresses.note_report(db, node, report, uses)


def add_to(terms: Terms, authority: Authority, db: Database, node: int, sync: Sync) -> None:
    if not (now := authority.announced):
        return
    if sync.kem == NO_KEM:  # a probe, by which a node judges this address
        is_due = True
    elif not sync.address:
        is_due = False
    elif sync.address.id:
        is_due = sync.address.id != now.announcement.id or bool(terms.roots)
    else:
        is_due = now.is_news(addresses.enrolled_at(db, node))
    terms.address = now.announcement if is_due else None


class AddressChanges:
    """Asks each node that has not heard to sync."""

    def __init__(self, authority: Authority, db: Database, prompts: SyncPrompts) -> None:
        self._authority, self._db, self._prompts = authority, db, prompts
        self._announced: Announced | None = None
        self._cards: int | None = None

    def follow(self) -> None:
        authority, db = self._authority, self._db
        if self._cards != (cards := len(authority.ledger.cards)):
            addresses.fill_gaps(db, authority.started_with.address)
            self._cards = cards
        if self._announced != authority.announced:
            waiting = followers(db, authority.announced)
            self._prompts.add(each.id for each in waiting if each.stage is Stage.NOT_HEARD)
            self._announced = authority.announced
