"""The ledger: who may speak, which keys are in use and what is erased or marked.

It is in `keys/`, so that whoever can write to the database, or put an older copy of it back, gains
nobody's voice. Lines are only ever added. Commands and workers share the file, and each reads on
from where it stopped. An event that is already in force changes nothing, so two ledgers merge.
The one exception is a mark's note, which an erasure overwrites in its place.

`events` has the lines' format. `Ledger` replays them into the state that they add up to.
"""

import fcntl
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock
from typing import IO, NamedTuple

import msgspec

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import PublicKey, Purpose, Verifier
from pqcity_core.protocol.limits import MAX_COUNT

from ..store.acceptance import Acceptance
from ..store.marking import Mark
from ..store.scope import Scope
from .events import (
    CaughtUp,
    Enrolled,
    Erased,
    ErasureDone,
    ErasureNarrowed,
    Event,
    IdentityChanged,
    Invited,
    InviteVoided,
    KemKeyErased,
    KemKeyMade,
    KemKeyRetired,
    Marked,
    Moved,
    NewAcceptanceKey,
    NewStore,
    Revoked,
    decode_events,
    encode_events,
)

FILE = "keys/ledger.jsonl"


@dataclass(slots=True)
class Card:
    """One enrolment that a node has, or had."""

    enrolled: Enrolled
    id: bytes  # of the key with which it enrolled
    identities: list[PublicKey]  # the current one first
    revoked: float | None = None  # or replaced
    moved_to: set[bytes] = field(default_factory=set)  # see `Moved`

    @property
    def identity(self) -> PublicKey:
        return self.identities[0]

    def endorser(self, sync: bytes, endorsement: bytes) -> PublicKey | None:
        """Which of its identities endorsed the body of a sync."""
        keys = (k for k in self.identities if Verifier(k).holds(Purpose.ENDORSE, sync, endorsement))
        return next(keys, None)


class Withdrawn(NamedTuple):
    """An invite that was voided, or the card that had spent it and was revoked or replaced."""

    invite: bytes
    time: float
    card: Card | None


@dataclass(slots=True)
class KemKeyLife:
    made: KemKeyMade
    retired: KemKeyRetired | None = None


class Ledger:
    """Any thread may read it. It changes only in `refresh` and `add`."""

    def __init__(self, folder: Path, events: Iterable[Event] | None = None) -> None:
        """With `events`, it holds just those, and has no file yet."""
        self.path, self._read, self._lock = folder / FILE, 0, RLock()
        self._held: IO[bytes] | None = None
        self.events: list[Event] = []
        self.cards: dict[str, list[Card]] = {}  # by node, oldest first
        self.active: dict[str, bytes] = {}  # by node, the id of the card that may speak
        self.open_invites: dict[str, Invited] = {}  # by node
        self.invites: dict[bytes, Invited | Enrolled] = {}  # by id, open or spent
        self.kem_keys: dict[bytes, KemKeyLife] = {}  # those not erased
        self.erasures: list[Erased] = []
        self.scopes: dict[bytes, Scope] = {}  # by an erasure's id, what it covers
        self.erased: dict[str, list[Scope]] = {}  # the same by node
        self.erasures_done: set[bytes] = set()  # their ids
        self.erasures_to_repeat: set[tuple[float, str]] = set()  # see `CaughtUp`
        self.withdrawals: list[Withdrawn | Erased | Marked] = []  # what makes up a ledger copy
        self.marks: dict[str, Marked] = {}  # by id
        self._wiped: set[str] = set()  # the ids of the marks whose notes an erasure has taken
        self._stores: dict[str | None, NewStore] = {}
        self._acceptance_keys: list[tuple[int, bytes]] = []
        self.acceptance = Acceptance(self._acceptance_keys, self._identities)
        for event in events or ():
            self._apply(event)
        if events is None:
            self.refresh()

    def refresh(self) -> None:
        with self._lock, self._open("rb") as file:
            if os.fstat(file.fileno()).st_size != self._read:
                file.seek(self._read)
                data = file.read()
                for event in decode_events(data, self.path):
                    self._apply(event)
                self._read += data.rfind(b"\n") + 1

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Up to date, and nobody else adds to it, until the block ends."""
        with self._lock:
            if self._held:
                yield
                return
            with self._open("r+b") as self._held:
                try:
                    fcntl.flock(self._held, fcntl.LOCK_EX)
                    self.refresh()
                    yield
                finally:
                    self._held = None

    def add(self, *events: Event) -> None:
        """On disk when it returns."""
        with self.locked():
            assert self._held
            self._held.truncate(self._read)
            self._held.seek(self._read)
            self._held.write(encode_events(events))
            self._held.flush()
            os.fsync(self._held.fileno())
            self.refresh()

    def wipe_notes(self) -> None:
        """Overwrites those that erasures have taken. A line stays sound wherever a power cut falls,
        and keeps its length, so that others read on from the right place."""
        marked = (each for each in self.events if isinstance(each, Marked))
        if notes := {e.note for e in marked if e.mark.id in self._wiped and any(e.note)}:
            with self.locked():
                file = self._held
                assert file
                file.seek(0)
                data = file.read()
                for note in notes:
                    for found in re.finditer(re.escape(b64encode(note)), data):
                        file.seek(found.start())
                        file.write(b64encode(bytes(len(note))))
                file.flush()
                os.fsync(file.fileno())

    def marks_by_node(self) -> dict[str, list[Mark]]:
        found: dict[str, list[Mark]] = {}
        for event in list(self.marks.values()):
            found.setdefault(event.mark.node, []).append(event.mark)
        return found

    def store_of(self, node: str | None) -> NewStore:
        return self._stores.get(node) or self._stores[None]

    @property
    def acceptance_secret(self) -> bytes:
        return self._acceptance_keys[-1][1]

    def epoch_after(self, card: Card) -> int:
        """All of the card's batches are of lower epochs, and those of later cards are not."""
        cards = self.cards[card.enrolled.node]
        return min((c.enrolled.epoch for c in cards[cards.index(card) + 1 :]), default=MAX_COUNT)

    def erased_epoch(self, node: str) -> int:
        """Erasures reach batches of up to this epoch, so new readings need one that is no lower."""
        ranks = (each.stored_through for each in self.erased.get(node, ()))
        return max((rank[0] for rank in ranks if rank), default=0)

    def card(self, node: str, identity: bytes) -> Card | None:
        return next((card for card in self.cards.get(node, ()) if card.id == identity), None)

    def active_cards(self) -> list[Card]:
        return [self.cards[name][-1] for name in list(self.active)]

    def _identities(self, node: str) -> list[bytes]:
        return [card.id for card in reversed(self.cards.get(node, ()))]

    def _open(self, mode: str) -> IO[bytes]:
        try:
            return self.path.open(mode)
        except FileNotFoundError:
            raise PqcityError(f"{self.path} is missing. Use `pqcity server restore`.") from None

    def _apply(self, event: Event) -> None:
        self.events.append(event)
        match event:
            case Invited() if event.invite not in self.invites:
                self._void_invite(event.node)
                self.invites[event.invite] = self.open_invites[event.node] = event
            case InviteVoided() if invite := self.open_invites.get(event.node):
                self.withdrawals.append(Withdrawn(invite.invite, event.time, None))
                self._void_invite(event.node)
            case Enrolled() if not self.card(event.node, identity := event.identity.id):
                if (invite := self.open_invites.get(event.node)) and invite.invite == event.invite:
                    del self.open_invites[event.node]
                for card in (cards := self.cards.setdefault(event.node, [])):
                    self._revoke(card, event.time if card.revoked is None else card.revoked)
                cards.append(Card(event, identity, [event.identity]))
                self.active[event.node], self.invites[event.invite] = identity, event
            case Revoked() if found := self.card(event.node, event.identity):
                self._revoke(found, event.time)
                if self.active.get(event.node) == event.identity:
                    del self.active[event.node]
            case IdentityChanged() if found := self.card(event.node, event.card):
                others = [key for key in found.identities if key != event.identity]
                if found.identity.id == event.previous:
                    found.identities = [event.identity, *others]
                elif found.identity != event.identity:  # as merged ledgers may have it
                    found.identities = [*others, event.identity]
            case Moved() if found := self.card(event.node, event.card):
                found.moved_to.add(event.root)
            case KemKeyMade():
                self.kem_keys.setdefault(event.key, KemKeyLife(event))
            case KemKeyRetired() if life := self.kem_keys.get(event.key):
                life.retired = life.retired or event
            case KemKeyErased():
                self.kem_keys.pop(event.key, None)
            case Erased() if event.id not in self.scopes:
                self.erasures.append(event)
                self.withdrawals.append(event)
                scope = event.scope
                if scope.erased_from is msgspec.UNSET:  # it may reach into the future
                    scope = scope.up_to(event.time, (int(event.time * 1000), 0))
                self.scopes[event.id] = scope
                self.erased.setdefault(scope.node, []).append(scope)
                self._forget_notes(scope)
            case Marked() if event.mark.id not in self.marks:
                self.marks[event.mark.id] = event
                self.withdrawals.append(event)
            case Marked() if event.reason and event.mark.id not in self._wiped:
                self.marks[event.mark.id] = event  # a ledger copy had brought it without its note
            case ErasureNarrowed() if wide := self.scopes.get(event.erasure):
                self.erased[wide.node][self.erased[wide.node].index(wide)] = event.scope
                self.scopes[event.erasure] = event.scope
            case ErasureDone():
                self.erasures_done.add(event.erasure)
            case CaughtUp():
                self.erasures_to_repeat.update(event.to_repeat)
            case NewStore():
                self._stores = (self._stores if event.node else {}) | {event.node: event}
            case NewAcceptanceKey():
                self._acceptance_keys.append((event.first_batch, event.secret))

    def _forget_notes(self, scope: Scope) -> None:
        for id, each in list(self.marks.items()):
            if each.mark.node == scope.node and scope.takes_all_of(each.mark):
                self.marks[id] = msgspec.structs.replace(each, note=bytes(len(each.note)))
                self._wiped.add(id)

    def _revoke(self, card: Card, time: float) -> None:
        """The earliest time counts, since a ledger copy may bring one that had been lost."""
        if card.revoked is None:
            self.withdrawals.append(Withdrawn(card.enrolled.invite, time, card))
        card.revoked = time if card.revoked is None else min(card.revoked, time)

    def _void_invite(self, node: str) -> None:
        if invite := self.open_invites.pop(node, None):
            del self.invites[invite.invite]
