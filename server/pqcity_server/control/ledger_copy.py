"""The ledger copy: the latest revocations, erasures and marks, sealed, for a few nodes to hold.

A machine that goes back to a snapshot forgets its ledger's last lines, and only a node can remind
it. The copy's key comes from the current root and acceptance key. So no node can read or forge a
copy, and nor can a thief of the server, once either key has been replaced. Its salt comes from the
`CopyKey`, which a thief of a backup lacks.

A copy only ever takes away, and each entry names one invite, or one erasure with its own moment.
A mark has its own id, and so has one that takes it off. So an old copy that comes again changes
nothing. No copy holds a mark's reason, since an erasure could not reach it there.
"""

import hmac
from collections.abc import Iterator

from msgspec import Struct

import pqcity_crypto as crypto
from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.frames import Reason, Refused, decode, encode
from pqcity_core.protocol.keys import DEFAULT_CIPHER, ZERO_NONCE, Purpose, decrypt, derive
from pqcity_core.protocol.limits import LEDGER_COPY_ID_BYTES

from ..store import Database, erasure
from ..store.marking import Mark
from ..store.scope import BatchRank, Scope
from . import copy_key
from .authority import Authority
from .events import Erased, Marked
from .ledger import Ledger, Withdrawn

# Together these keep a copy within the protocol's limit.
MAX_CARDS, MAX_INVITES, MAX_ERASURES = 1000, 250, 200
SCOPE_BYTES, PLAIN_SCOPE_BYTES = 50_000, 1_000_000  # of all scopes, compressed and not
MARK_BYTES = 15_000  # of all marks, before compression
INVITE_BYTES = 16  # of an invite's id
PADDED_TO = 512  # bytes, which hides how many entries there are
_HALF = LEDGER_COPY_ID_BYTES // 2
_ID_KEY_NAME = "ids of ledger copies"  # no broker account can have this name


class Revocation(Struct, array_like=True):
    invite: bytes  # the start of its id, which also stands for the card that spent it
    time: float
    stored_through: BatchRank | None  # what the card had delivered; None for an unspent invite


class Erasure(Struct, array_like=True):
    time: float  # with the node, it tells the erasure from all others
    node: str
    scope: Scope | None  # None if there was no room for it


class Content(Struct, array_like=True):
    revocations: list[Revocation]
    erasures: list[Erasure]
    cut_at: list[float]  # the time of the oldest entry of each kind that has more than fit
    marks: list[Mark] = []


class LedgerCopy:
    """For one thread. Half of its id stands for the ledger's lines, and half for the key."""

    def __init__(self, authority: Authority, db: Database) -> None:
        self._authority, self._db = authority, db
        self._copy_key = copy_key.load_or_replace(
            authority.folder, authority.ledger, authority.clock
        )
        self._stages = [hmac.digest(authority.roots.password(_ID_KEY_NAME).encode(), b"", "sha256")]
        self._known: set[bytes] = set()  # the first half of each id that this ledger has had
        self._secret = self._key_mark = self._sealed = b""

    def id(self) -> bytes:
        """Empty while nothing has been revoked, erased or marked."""
        ledger, stages = self._authority.ledger, self._stages
        for each in ledger.withdrawals[len(stages) - 1 :]:
            stages.append(hmac.digest(stages[-1], encode(_name(each)), "sha256"))
            self._known.add(stages[-1][:_HALF])
        if self._secret != (secret := self._authority.roots.key.secret + ledger.acceptance_secret):
            self._secret, self._key_mark = secret, derive(secret, Purpose.LEDGER_COPY, b"")[0]
        return stages[-1][:_HALF] + self._key_mark[:_HALF] if self._known else b""

    def is_behind(self, held: bytes) -> bool:
        """Whether the copy with this id may hold something that the ledger lacks."""
        self.id()
        return bool(held) and held[:_HALF] not in self._known

    def sealed(self) -> bytes:
        if not (id := self.id()):
            return b""
        if not self._sealed.startswith(id):
            packed = Codec().compress(encode(_content(self._authority.ledger, self._db)))
            plain = packed + b"\1" + bytes(-(len(packed) + 1) % PADDED_TO)
            head = id + self._copy_key.salt(id, plain)
            cipher = crypto.cipher(DEFAULT_CIPHER)
            self._sealed = head + cipher.encrypt(self._key(head), ZERO_NONCE, plain, b"")
        return self._sealed

    def open(self, copy: bytes) -> Content:
        """Raises `Refused` unless this server sealed it, under the keys that it has now."""
        self.id()
        start = LEDGER_COPY_ID_BYTES + copy_key.SALT_BYTES
        cipher, key = crypto.cipher(DEFAULT_CIPHER), self._key(copy[:start])
        plain = decrypt(cipher, key, ZERO_NONCE, copy[start:], b"")
        id, salt = copy[:LEDGER_COPY_ID_BYTES], copy[LEDGER_COPY_ID_BYTES:start]
        if not self._copy_key.accepts(id, plain, salt, self._authority.clock):
            raise Refused(Reason.BAD_SIGNATURE)
        return decode(Codec().decompress(plain.rstrip(b"\0")[:-1]), Content)

    def _key(self, head: bytes) -> bytes:
        return derive(self._secret, Purpose.LEDGER_COPY, b"box" + head)[0]


def _name(entry: Withdrawn | Erased | Marked) -> object:
    if isinstance(entry, Withdrawn):
        return entry.invite
    return entry.mark.id if isinstance(entry, Marked) else (entry.time, entry.scope.node)


def _content(ledger: Ledger, db: Database) -> Content:
    withdrawn = [each for each in ledger.withdrawals if isinstance(each, Withdrawn)]
    cards = [each for each in withdrawn if each.card]
    invites = [each for each in withdrawn if not each.card]
    kinds = (cards, MAX_CARDS), (invites, MAX_INVITES), (ledger.erasures, MAX_ERASURES)
    marks = _latest_marks(ledger)
    return Content(
        [_revocation(ledger, db, each) for each in cards[-MAX_CARDS:] + invites[-MAX_INVITES:]],
        list(_erasures(ledger))[::-1],
        [entries[-most].time for entries, most in kinds if len(entries) > most]
        + [each.made for each in marks[:1] if len(marks) < len(ledger.marks)],
        marks,
    )


def _latest_marks(ledger: Ledger) -> list[Mark]:
    """As many as fit, the oldest first. So none comes without those that took it off."""
    room, found = MARK_BYTES, list[Mark]()
    for event in reversed(list(ledger.marks.values())):
        if (room := room - len(encode(event.mark))) < 0:
            break
        found.append(event.mark)
    return found[::-1]


def _revocation(ledger: Ledger, db: Database, withdrawn: Withdrawn) -> Revocation:
    invite, time, card = withdrawn
    if not card:
        return Revocation(invite[:INVITE_BYTES], time, None)
    delivered = erasure.newest_rank(db, card.enrolled.node, ledger.epoch_after(card))
    return Revocation(invite[:INVITE_BYTES], card.revoked or time, delivered)


def _erasures(ledger: Ledger) -> Iterator[Erasure]:
    """The newest first, since they have first claim on the room."""
    room, plain_room = SCOPE_BYTES, PLAIN_SCOPE_BYTES
    for event in reversed(ledger.erasures[-MAX_ERASURES:]):
        plain = encode(scope := ledger.scopes[event.id])
        size = len(Codec().compress(plain))
        if fits := size <= room and len(plain) <= plain_room:
            room, plain_room = room - size, plain_room - len(plain)
        yield Erasure(event.time, scope.node, scope if fits else None)
