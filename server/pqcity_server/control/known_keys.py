"""The keys that opening a frame needs. What comes from the database is checked before use."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

from pqcity_core.protocol.compact import Context
from pqcity_core.protocol.frames import Reason, Refused, Type, decode
from pqcity_core.protocol.keys import Decapsulator, PublicKey, Purpose, Verifier
from pqcity_core.protocol.limits import MAX_CONTEXTS
from pqcity_core.protocol.message import Header
from pqcity_core.protocol.opening import OPENER, Identity, OpenChannel, VerifiedBatch, open_frame
from pqcity_core.protocol.sync import Sync
from pqcity_core.protocol.trial import TrialSync

from ..store import Database, keys, nodes, trials
from .authority import Authority
from .ledger import Card

_MESSAGE, _COMPACT = Type.MESSAGE.prefix, Type.COMPACT.prefix
CACHED = 12_000  # signing keys, and channels
CACHED_TRIAL_KEYS = 2_000
RECENT_CARDS = 3  # a replaced card among them is told so; a forged sync costs this many checks


class _Declared(NamedTuple):
    """A signing key, with the identity that endorsed it."""

    card: Card
    endorser: PublicKey
    verifier: Verifier

    def check_endorser(self) -> None:
        """At each use, since a handover ends the keys and channels of the earlier identity."""
        if self.endorser != self.card.identity:
            raise Refused(Reason.NOT_ALLOWED)


class KnownKeys:
    """For any thread. `db` is a connection of its own."""

    def __init__(self, authority: Authority, db: Database) -> None:
        self._authority, self._db, self._reading = authority, db, Lock()
        self._declared = lru_cache(CACHED)(self._read_declaration)
        self.trial_key = lru_cache(CACHED_TRIAL_KEYS)(self._trial_key)
        self._opened = lru_cache(CACHED)(self._read_opener)
        self._contexts = OrderedDict[tuple[bytes, int], Context]()  # the oldest first
        self._contexts_of = defaultdict[str, deque[tuple[bytes, int]]](deque)  # by node

    def forget(self) -> None:
        """Drops all from memory, as when a KEM key is erased or the database has gone back."""
        self._declared.cache_clear()
        self.trial_key.cache_clear()
        self._opened.cache_clear()
        with self._reading:
            self._contexts.clear()
            self._contexts_of.clear()

    def signing_key(self, node: str, id: bytes) -> tuple[bytes, Verifier]:
        declared = self._declared(node, id)
        declared.check_endorser()
        return declared.card.id, declared.verifier

    def channel(self, id: bytes) -> OpenChannel:
        opened, declared = self._opened(id)
        declared.check_endorser()
        return opened

    def context(self, id: bytes, counter: int) -> Context:
        """One can take 100 kB, so no node may have many in memory."""
        if context := self._contexts.get(place := (id, counter)):
            return context
        context, node = self._context(id, counter), self.channel(id).origin.node
        with self._reading:
            self._contexts[place] = context
            (own := self._contexts_of[node]).append(place)
            if len(own) > MAX_CONTEXTS:
                self._contexts.pop(own.popleft(), None)
            if len(self._contexts) > 4 * CACHED:
                self._contexts.popitem(last=False)
        return context

    def identities(self, node: str) -> Sequence[Identity]:
        if not (cards := self._authority.ledger.cards.get(node)):
            raise Refused(Reason.UNKNOWN_NODE)
        recent = reversed(cards[-RECENT_CARDS:])
        return [
            Identity(card.id, key, key is card.identity)
            for card in recent
            for key in card.identities
        ]

    def kem_key(self, id: bytes) -> Decapsulator:
        return self._authority.kem_keys.get(id).decapsulator

    def granted_epoch(self, node: str) -> int:
        with self._reading:
            return nodes.granted_epoch(self._db, node)

    def _read_declaration(self, node: str, id: bytes) -> _Declared:
        self.identities(node)
        with self._reading:
            row = keys.declaration(self._db, node, id)
        if not row or not (card := self._authority.ledger.card(node, row.identity)):
            raise Refused(Reason.UNKNOWN_SIGNER)
        if not (endorser := card.endorser(row.sync, row.endorsement)):
            raise Refused(Reason.UNKNOWN_SIGNER)
        sync = decode(row.sync, Sync)
        if (sync.node, sync.signing_key.id) != (node, id):
            raise Refused(Reason.UNKNOWN_SIGNER)
        return _Declared(card, endorser, self._verifier(node, sync.signing_key))

    def _trial_key(self, node: str, id: bytes) -> tuple[bytes, Verifier]:
        identities = self.identities(node)
        with self._reading:
            row = trials.declaration(self._db, node, id)
        for identity in identities:
            if (
                row
                and identity.is_latest
                and Verifier(identity.key).holds(Purpose.TRIAL_SYNC, *row)
            ):
                sync = decode(row[0], TrialSync)
                if (sync.node, sync.key.id) == (node, id):
                    return identity.card, self._verifier(node, sync.key)
        raise Refused(Reason.UNKNOWN_TRIAL)

    def _verifier(self, node: str, key: PublicKey) -> Verifier:
        authority = self._authority
        if authority.accepts_from(node).get(key.algorithm) != "signature":
            raise Refused(Reason.NOT_ALLOWED)
        return Verifier(key, authority.config.backends.get(key.algorithm))

    def _read_opener(self, id: bytes) -> tuple[OpenChannel, _Declared]:
        opener = self._reopen(id, OPENER)
        assert opener.opens and opener.seal
        header = decode(opener.seal.header, Header)
        return opener.opens, self._declared(header.node, header.signing_key)

    def _context(self, id: bytes, counter: int) -> Context:
        channel = self.channel(id).channel
        batch = self._reopen(id, counter).batch if 0 <= counter < 1 << 16 else None
        if not batch:
            raise Refused(Reason.UNKNOWN_CHANNEL)
        return Context(counter, batch, channel.codec.name)

    def _reopen(self, id: bytes, counter: int) -> VerifiedBatch:
        """A frame that was kept sealed passes every check again."""
        with self._reading:
            frame = nodes.kept_frame(self._db, id, counter)
        if frame and frame.startswith(_MESSAGE if counter == OPENER else _COMPACT + id):
            found = open_frame(frame, None, self, self._authority.policy())
            if isinstance(found, VerifiedBatch) and found.keep == (id, counter):
                return found
        raise Refused(Reason.UNKNOWN_CHANNEL)
