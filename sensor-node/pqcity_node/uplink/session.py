"""The node's side of sync: when to ask, and what the answer lets it seal with. No sockets."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.checkpoint import Range
from pqcity_core.protocol.compact import CompactChannel, Form
from pqcity_core.protocol.frames import Reason, Refused, encode
from pqcity_core.protocol.keys import Encapsulator, PublicKey
from pqcity_core.protocol.limits import COMPACT_FRAMES, KEY_PIECE_BYTES, PROTOCOL
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.receipt import Receipt
from pqcity_core.protocol.sync import Sync, Terms, open_terms, seal_sync
from pqcity_core.rate import Bucket
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from ..outbox import timesync
from .credentials import Credentials
from .pace import Pace
from .pair import choose_pair
from .settings import UplinkSettings
from .settings_exchange import Held, SettingsExchange

log = logging.getLogger(__name__)
DAY = 86_400
# A version 2 server says when its terms change, and its weekly rotation is such a change.
SYNC_SECONDS = {1: DAY, 2: 8 * DAY}
OPEN_NONCES = 8  # on a slow link the answer to an earlier try may come first
SIGNED_EVERY = 3  # unanswered syncs, in case the server has lost the channel and no hint gets here
RENEWAL_FRAMES = COMPACT_FRAMES - 1000  # the rest are for syncs
REVOKED = (
    "The server has revoked or replaced this node. Get a token from `pqcity server invite "
    "--replace`, and enrol with --again."
)


class _Asked(NamedTuple):
    time: float
    channel: CompactChannel | None  # that carried it
    settings: Held = Held()  # as it reported them


class Session:
    def __init__(self, credentials: Credentials, config: UplinkSettings) -> None:
        self.suite: Suite | None = None  # no sync, no sealing
        self.protocol = 1  # that both sides have
        self.channel: CompactChannel | None = None
        self.refusal: str | None = None  # signed by the server, with what to do about it
        self.below_floor: str | None = None  # a default of the server's that `allow` rules out
        self.pace, self.settings = Pace(), SettingsExchange()
        self.clock: Callable[[], int | None] = timesync.trusted_time
        self.receipted: Callable[[], tuple[bytes, list[Range]]] = lambda: (b"", [])
        self._credentials, self._config = credentials, config
        self._run, self._epoch = os.urandom(16), 0
        self._asked: dict[bytes, _Asked] = {}
        self._kem, self._key_id, self._key = "", b"", b""
        self._due = self._transit = 0.0
        self._prompted, self._prompts = False, Bucket(burst=5, per_second=1 / 60)
        self._earlier_channel: CompactChannel | None = None  # whose receipts may still come
        self._channel_key, self._renew_by, self._channel_refused = b"", 0.0, False
        self._choose()

    @property
    def mode(self) -> str:
        return self._config.mode or self._credentials.membership.default_mode

    def configure(self, config: UplinkSettings) -> None:
        """Raises, and changes nothing, if the pair is not installed or its key cannot be saved."""
        old, self._config = self._config, config
        if _sealing(config) != _sealing(old):
            try:
                self._choose()
            except (crypto.CryptoError, OSError):
                self._config = old
                raise

    def take_channel(self, channel: CompactChannel | None, kem_key: bytes = b"") -> None:
        self._earlier_channel = self.channel or self._earlier_channel
        self.channel, self._channel_key, self._channel_refused = channel, kem_key, False

    def channel_for(self, now: float) -> CompactChannel | None:
        """The channel, while batches may go on it. After a rotation it serves one more day, in
        which the daily checkpoint opens the next at no further cost."""
        overdue = self._channel_key != self._key_id and now >= self._renew_by
        return (
            None
            if overdue or not self.channel or self.channel.used >= RENEWAL_FRAMES
            else self.channel
        )

    def wants_new_channel(self, now: float) -> bool:
        return self._channel_key != self._key_id or not self.channel_for(now)

    def open_receipt(self, frame: bytes) -> tuple[CompactChannel, tuple[Receipt, list[int]]]:
        for channel in filter(None, (self.channel, self._earlier_channel)):
            with suppress(Refused):
                return channel, channel.open_receipt(frame)
        raise Refused(Reason.BAD_SIGNATURE)

    def prompt(self) -> None:
        """Asks for a sync. The rate is bounded, since a hint from anybody may cause this."""
        self._prompted = True

    def hinted(self, reason: Reason | None) -> None:
        """The last sync seems to have drawn a hint, so no long answer is on its way. The hint may
        be forged, so the channel is given up only if no answer comes either."""
        if self._asked:
            self._due, self._transit = self._due - self._transit, 0.0
            self._channel_refused = reason not in (Reason.BUSY, Reason.TOO_MANY_SYNCS)

    def revoked(self) -> None:
        """The server has signed that it is so."""
        if self.refusal != REVOKED:
            log.error(REVOKED)
        self.refusal = REVOKED
        self._credentials.update(revoked=True)

    def reconnected(self) -> None:
        if self._asked:
            self._asked.clear()
            self._due = 0.0

    @property
    def waiting(self) -> bool:
        return bool(self._asked)

    @property
    def transit(self) -> float:
        """Seconds that a slow link needs for the open sync and its piece of the key."""
        return self._transit if self._asked else 0.0

    def poll(self, now: float) -> bytes | None:
        """A sync frame, if one is due."""
        if now < self._due and not self._syncs_early(now):
            return None
        if self._asked:
            self.pace.unanswered()
        channel, nonce, known = self.channel, os.urandom(16), self._credentials.membership
        doubted = self._channel_refused or self.pace.failures % SIGNED_EVERY == SIGNED_EVERY - 1
        if doubted or (channel and channel.used >= COMPACT_FRAMES):
            channel = None
        self._asked = dict(list(self._asked.items())[1 - OPEN_NONCES :])
        held = self.settings.report(on_channel=bool(channel))
        self._asked[nonce] = _Asked(now, channel, held)
        signing_key = self._signer.public
        sync = Sync(
            known.node, known.root.key.fingerprint, nonce, self._run, self._epoch,
            PublicKey(signing_key.algorithm, b"") if channel else signing_key,
            self._kem, self._key_id, len(self._key), self._config.device,
            PROTOCOL, self.clock(), *self.receipted(), *held,
        )  # fmt: skip
        began = perf_counter()
        if channel:
            frame = channel.seal(bytes((Form.SYNC,)) + encode(sync))[0]
        else:
            frame = seal_sync(sync, self._credentials.identity, self._signer)
        piece = min(crypto.algorithm(self._kem).public_bytes, KEY_PIECE_BYTES)
        self._transit = (len(frame) + piece) / SLOW_BYTES_A_SECOND
        self._due = now + (perf_counter() - began) + self.pace.wait() + self._transit
        return frame

    def receive(self, frame: bytes, now: float) -> Terms | None:
        """The terms, if they let the node seal. Raises `Refused` unless they are authentic."""
        known, identity = self._credentials.membership, self._credentials.identity.public.id
        terms, root = open_terms(frame, known.node, self._asked, known.root, identity)
        asked = self._asked[terms.nonce]
        other_settings = self.settings.answered(
            terms, asked.settings, asked.channel.keys if asked.channel else None
        )
        self._prompts.give(other_settings)  # a prompt that was true costs nothing
        self._asked.clear()
        self._prompted, self._channel_refused, self.suite = False, False, None
        self.protocol = min(max(terms.protocol, 1), PROTOCOL)
        if not (asked.channel and terms.epoch == self._epoch and root == known.root):
            self.take_channel(None)
        defaults = {"default_kem": terms.default_kem, "default_signature": terms.default_signature}
        self._credentials.update(root=root, coap_port=terms.coap_port, **defaults)
        if self._pair() != (self._kem, self._signer.public.algorithm):
            try:
                self._choose()
                return None
            except OSError as error:
                log.error("the pair stays as it is, since no new key can be saved: %s", error)
        if terms.refusal:
            self._refused(terms, now)
            return None
        self.pace.answered(now - asked.time)
        self.refusal, self._epoch = None, terms.epoch
        self._credentials.update(revoked=False, reported_broken=False)
        if not (kem := self._take_key(terms, now)):
            self._due = 0.0  # more pieces are to come
            return None
        self._due, backends, cipher = (
            now + SYNC_SECONDS[self.protocol],
            self._config.backends,
            self._config.cipher,
        )
        self.suite = Suite(
            root.key.id, known.node, terms.epoch, self._signer, kem,
            crypto.cipher(cipher, backends.get(cipher)), Codec(self._config.compression),
        )  # fmt: skip
        if not asked.channel:
            log.info("synced: sealing with %s and %s", self._kem, self._signer.public.algorithm)
        return terms

    def _syncs_early(self, now: float) -> bool:
        if not self.suite or self._asked:
            return False
        for_settings = bool(self.channel) and self.settings.take_turn(now)
        return for_settings or (self._prompted and self._prompts.take(now))

    def _take_key(self, terms: Terms, now: float) -> Encapsulator | None:
        """None until the server's KEM key is whole."""
        if terms.kem_key != self._key_id:
            self._key_id, self._key, self._renew_by = terms.kem_key, b"", now + DAY
        self._key = self._key[: terms.offset] + terms.piece
        if (key := PublicKey(self._kem, self._key)).id != terms.kem_key:
            return None
        try:
            kem = Encapsulator(key, self._config.backends.get(self._kem))
            kem.encapsulate()  # some back ends look at a key only when it is used
        except crypto.CryptoError:
            self._key_id = self._key = b""
            raise Refused(Reason.MALFORMED) from None
        self._credentials.update(kem_key=key)
        return kem

    def _pair(self) -> tuple[str, str]:
        kem, signature, self.below_floor = choose_pair(self._config, self._credentials.membership)
        return kem, signature

    def _choose(self) -> None:
        kem, signature = self._pair()
        crypto.kem(kem, self._config.backends.get(kem))
        self._signer = self._credentials.signer(signature, self._config.backends.get(signature))
        held = self._credentials.membership.kem_key
        self._key_id, self._key = (held.id, held.data) if held else (b"", b"")
        self._kem, self.suite, self.refusal, self._due = kem, None, None, 0.0
        self._asked.clear()
        self.take_channel(None)

    def _refused(self, terms: Terms, now: float) -> None:
        if terms.refusal == Reason.REVOKED:
            self.revoked()
        else:
            pair = (self._kem, self._signer.public.algorithm)
            names = " or ".join(name for name in pair if name not in terms.accepts)
            self.refusal = (
                f"The server does not accept {names or 'this node'} ({terms.refusal}). Choose "
                "another, or have it installed and named under `allow` in server.toml."
            ) + f" {self.below_floor}" * bool(self.below_floor)
            log.error(self.refusal)
        self._due = now + self.pace.wait()
        self.pace.unanswered()


def _sealing(config: UplinkSettings) -> tuple[object, ...]:
    return (
        config.kem,
        config.signature,
        config.allow,
        config.cipher,
        config.compression,
        config.backends,
    )
