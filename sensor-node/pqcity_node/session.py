"""The node's side of sync: when to ask, and what the answer lets it seal with. No sockets."""

import logging
import os
from contextlib import suppress
from time import perf_counter

from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.keys import DEFAULT_KEM, DEFAULT_SIGNATURE, Encapsulator, PublicKey
from pqcity_core.protocol.limits import KEY_PIECE_BYTES
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.sync import Sync, Terms, open_terms, seal_sync
from pqcity_core.rate import Bucket
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from .config import NodeConfig
from .credentials import Credentials
from .pace import Pace

log = logging.getLogger(__name__)
SYNC_SECONDS = 24 * 3600
OPEN_NONCES = 8  # on a slow link the answer to an earlier try may come first


class Session:
    def __init__(self, credentials: Credentials, config: NodeConfig) -> None:
        self.suite: Suite | None = None  # no sync, no sealing
        self.refusal: str | None = None  # signed by the server, with what to do about it
        self.pace = Pace()
        self._credentials, self._config = credentials, config
        self._run, self._epoch = os.urandom(16), 0
        self._asked: dict[bytes, float] = {}
        self._kem, self._key_id, self._key = "", b"", b""
        self._due = self._transit = 0.0
        self._prompted, self._prompts = False, Bucket(burst=5, per_second=1 / 60)
        self._choose()

    def configure(self, config: NodeConfig) -> None:
        """Raises, and changes nothing, if the pair is not installed or its key cannot be saved."""
        old, self._config = self._config, config
        if _sealing(config) != _sealing(old):
            try:
                self._choose()
            except (crypto.CryptoError, OSError):
                self._config = old
                raise

    def prompt(self) -> None:
        """Asks for a sync. The rate is bounded, since a hint from anybody may cause this."""
        self._prompted = True

    def hinted(self) -> None:
        """The last sync seems to have drawn a hint, so no long answer is on its way."""
        if self._asked:
            self._due, self._transit = self._due - self._transit, 0.0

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
        prompted = self._prompted and self.suite and not self._asked and self._prompts.take(now)
        if now < self._due and not prompted:
            return None
        if self._asked:
            self.pace.unanswered()
        nonce = os.urandom(16)
        self._asked = dict(list(self._asked.items())[1 - OPEN_NONCES :]) | {nonce: now}
        known = self._credentials.membership
        sync = Sync(
            known.node, known.root.key.fingerprint, nonce, self._run, self._epoch,
            self._signer.public, self._kem, self._key_id, len(self._key), self._config.device,
        )  # fmt: skip
        began = perf_counter()
        frame = seal_sync(sync, self._credentials.identity, self._signer)
        piece = min(crypto.algorithm(self._kem).public_bytes, KEY_PIECE_BYTES)
        self._transit = (len(frame) + piece) / SLOW_BYTES_A_SECOND
        self._due = now + (perf_counter() - began) + self.pace.wait() + self._transit
        return frame

    def receive(self, frame: bytes, now: float) -> Terms | None:
        """The terms, if they let the node seal. Raises `Refused` unless they are authentic."""
        known = self._credentials.membership
        terms, root = open_terms(frame, known.node, self._asked, known.root)
        round_trip = now - self._asked[terms.nonce]
        self._asked.clear()
        self._prompted, self.suite = False, None
        self._remember(
            root=root, default_kem=terms.default_kem, default_signature=terms.default_signature
        )
        if self._pair() != (self._kem, self._signer.public.algorithm):
            try:
                self._choose()
                return None
            except OSError as error:
                log.error("the pair stays as it is, since no new key can be saved: %s", error)
        if terms.refusal:
            self._refused(terms, now)
            return None
        self.pace.answered(round_trip)
        self.refusal, self._epoch = None, terms.epoch
        held = self._key[: terms.offset] if terms.kem_key == self._key_id else b""
        self._key_id, self._key = terms.kem_key, held + terms.piece
        key = PublicKey(self._kem, self._key)
        if key.id != terms.kem_key:  # more pieces to come
            self._due = 0.0
            return None
        backends, cipher = self._config.backends, self._config.cipher
        try:
            kem = Encapsulator(key, backends.get(self._kem))
            kem.encapsulate()  # some back ends look at a key only when it is used
        except crypto.CryptoError:
            self._key_id = self._key = b""
            raise Refused(Reason.MALFORMED) from None
        self._remember(kem_key=key)
        self._due = now + SYNC_SECONDS
        self.suite = Suite(
            root.key.id, known.node, terms.epoch, self._signer, kem,
            crypto.cipher(cipher, backends.get(cipher)), Codec(self._config.compression),
        )  # fmt: skip
        log.info("synced: sealing with %s and %s", self._kem, self._signer.public.algorithm)
        return terms

    def _pair(self) -> tuple[str, str]:
        """A fleet default that this machine lacks gives way to the built-in one."""
        known = self._credentials.membership
        kem = _installed(known.default_kem, "kem")
        signature = _installed(known.default_signature, "signature")
        return (
            self._config.kem or kem or DEFAULT_KEM,
            self._config.signature or signature or DEFAULT_SIGNATURE,
        )

    def _choose(self) -> None:
        kem, signature = self._pair()
        crypto.kem(kem, self._config.backends.get(kem))
        self._signer = self._credentials.signer(signature, self._config.backends.get(signature))
        held = self._credentials.membership.kem_key
        self._key_id, self._key = (held.id, held.data) if held else (b"", b"")
        self._kem, self.suite, self.refusal, self._due = kem, None, None, 0.0
        self._asked.clear()

    def _remember(self, **changes: object) -> None:
        """On a full disk the change holds for this run, and the next sync brings it again."""
        with suppress(OSError):
            self._credentials.remember(structs.replace(self._credentials.membership, **changes))

    def _refused(self, terms: Terms, now: float) -> None:
        self.refusal = "The server has revoked or replaced this node. Enrol it again."
        if terms.refusal != Reason.REVOKED:
            pair = (self._kem, self._signer.public.algorithm)
            names = " or ".join(name for name in pair if name not in terms.accepts)
            self.refusal = (
                f"The server does not accept {names or 'this node'} ({terms.refusal}). Choose "
                "another in node.toml, or have it installed and named under `allow` in server.toml."
            )
        log.error(self.refusal)
        self._due = now + self.pace.wait()
        self.pace.unanswered()


def _sealing(config: NodeConfig) -> tuple[object, ...]:
    return config.kem, config.signature, config.cipher, config.compression, config.backends


def _installed(name: str, kind: str) -> str | None:
    try:
        row = crypto.algorithm(name)
    except crypto.CryptoError:
        return None
    return row.name if row.kind == kind and row.available else None
