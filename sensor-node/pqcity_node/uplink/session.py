"""The node's side of sync: what it asks, and what the answer lets it seal with. No sockets."""

import logging
import os
from collections.abc import Callable
from time import perf_counter

import pqcity_crypto as crypto
from pqcity_core.protocol.allow import may_anchor
from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.checkpoint import Range
from pqcity_core.protocol.compact import CompactChannel, Form
from pqcity_core.protocol.frames import Reason, encode
from pqcity_core.protocol.keys import PublicKey, Signer
from pqcity_core.protocol.limits import KEY_PIECE_BYTES, PROTOCOL
from pqcity_core.protocol.message import Suite
from pqcity_core.protocol.roots import crosses_bridge
from pqcity_core.protocol.settings import as_bits
from pqcity_core.protocol.sync import Sync, Terms, open_terms, seal_sync
from pqcity_core.protocol.trial import Order
from pqcity_core.transport import SLOW_BYTES_A_SECOND

from ..outbox import timesync
from .addresses import AddressExchange
from .channels import Channels
from .credentials import Credentials
from .examination_exchange import ExaminationExchange
from .ledger_copy import HeldCopy
from .pair import choose_pair, disallowed_keys_note
from .server_key import ServerKey
from .settings import UplinkSettings
from .settings_exchange import Held, SettingsExchange
from .sync_schedule import OpenSync, SyncSchedule
from .thresholds_exchange import ThresholdsExchange
from .update_exchange import UpdateExchange

log = logging.getLogger(__name__)
SIGNED_EVERY = 3  # unanswered syncs, in case the server has lost the channel and no hint gets here
REVOKED = (
    "The server has revoked or replaced this node. Get a token from `pqcity server invite "
    "--replace`, and enrol with --again."
)
OLD_SERVER = (
    "The server runs the first release of pqcity, whose protocol this node does not speak. "
    "Upgrade the server; readings wait here until then."
)


class Session:
    def __init__(self, credentials: Credentials, config: UplinkSettings) -> None:
        self.suite: Suite | None = None  # no sync, no sealing
        self.refusal: str | None = None  # signed by the server, with what to do about it
        self.below_floor: str | None = None  # a default of the server's that `allow` rules out
        self.schedule, self.settings = SyncSchedule(), SettingsExchange()
        self.addresses, self.examination = AddressExchange(credentials), ExaminationExchange()
        self.clock: Callable[[], int | None] = timesync.trusted_time
        self.receipted: Callable[[], tuple[bytes, list[Range]]] = lambda: (b"", [])
        self.sent_through: Callable[[], tuple[int, int] | None] = lambda: None
        self.trial_bytes: Callable[[float], int] = lambda now: 0  # that trials may still cost
        self.thresholds: ThresholdsExchange | None = None
        self.updates = UpdateExchange()
        self.trial: Order | None = None  # from the last grant
        self._credentials, self._config = credentials, config
        self._run, self._epoch = os.urandom(16), 0
        self._signer: Signer
        self._offered_root = ""  # the algorithm that the last terms named
        self._server_key, self._ledger_copy = ServerKey(), HeldCopy(credentials)
        self.channels = Channels(self._server_key)
        self._switch_pair()
        self._warn_of_disallowed_keys()

    @property
    def mode(self) -> str:
        return self._config.mode

    @property
    def channel(self) -> CompactChannel | None:
        return self.channels.current

    @property
    def waiting(self) -> bool:
        return bool(self.schedule.open)

    @property
    def unsettled(self) -> bool:
        """Whether the node has yet to take the server's settings, or owes it a report."""
        owes = self.examination.unsettled or self.addresses.is_unsettled(self._config)
        return owes or self.settings.unsettled

    def configure(self, config: UplinkSettings) -> None:
        """Raises, and changes nothing, if the pair is not installed or its key cannot be saved."""
        old, self._config = self._config, config
        if _sealing(config) != _sealing(old):
            try:
                self._switch_pair()
            except (crypto.CryptoError, OSError):
                self._config = old
                raise
            self._warn_of_disallowed_keys()

    def prompt(self) -> None:
        """Asks for a sync, which follows at a bounded rate."""
        self.schedule.prompt()

    def hinted(self, reason: Reason | None) -> None:
        """The last sync seems to have drawn a hint. The hint may be forged, so the channel is
        given up only if no answer comes either."""
        if self.waiting:
            self.schedule.hinted()
            self.channels.doubted = reason not in (Reason.BUSY, Reason.TOO_MANY_SYNCS)

    def revoked(self) -> None:
        """The server has signed that it is so."""
        self._note_refusal(REVOKED)
        self._credentials.update(revoked=True)

    def reconnected(self) -> None:
        if self.waiting:
            self.schedule.restart()

    def start_over(self) -> None:
        """Nothing is sealed until a signed sync has been granted."""
        self.suite = self.refusal = None
        self.schedule.restart()
        self.channels.replace(None)

    def poll(self, now: float) -> bytes | None:
        """A sync frame, if one is due."""
        schedule = self.schedule
        if not (schedule.is_due(now) or self._syncs_early(now)):
            return None
        if self.waiting:
            schedule.pace.unanswered()
        must_sign = schedule.pace.failures % SIGNED_EVERY == SIGNED_EVERY - 1
        channel = None if must_sign else self.channels.for_sync()
        held = self.settings.report(on_channel=bool(channel))
        sync, began = self._new_sync(held, now, on_channel=bool(channel)), perf_counter()
        if channel:
            frame, _ = channel.seal(bytes((Form.SYNC,)) + encode(sync))
        else:
            frame = seal_sync(sync, self._credentials.identity, self._signer)
        piece = min(crypto.algorithm(sync.kem).public_bytes, KEY_PIECE_BYTES)
        transit = (len(frame) + piece) / SLOW_BYTES_A_SECOND
        asked = OpenSync(now, channel, held, sync.update, sync.address, sync.answer)
        schedule.sent(sync.nonce, asked, perf_counter() - began, transit)
        return frame

    def receive(self, frame: bytes, now: float) -> Terms | None:
        """The terms, if they let the node seal. Raises `Refused` unless they are authentic."""
        known, identity = self._credentials.membership, self._credentials.identity.public.id
        terms, root = open_terms(frame, known.node, self.schedule.open, known.root, identity)
        asked = self.schedule.open[terms.nonce]
        if terms.protocol < PROTOCOL:
            self._end_exchange()
            self._refused(OLD_SERVER, now)
            return None
        if (name := root.key.algorithm) != known.root.key.algorithm and not self._may_take(name):
            self._end_exchange()
            self._refused(f"The server's root is {name}. Put it under `allow` in node.toml.", now)
            return None
        channel_keys = asked.channel.keys if asked.channel else None
        if self.settings.answered(terms, asked.settings, channel_keys):
            self.schedule.refund_prompt()
        if self.thresholds and not terms.refusal:
            self.thresholds.answered(terms, channel_keys)
        self.updates.answered(terms, asked.update)
        if not terms.refusal and self.examination.answered(terms, asked.answer):
            self.schedule.refund_prompt()
        self.addresses.answered(terms, asked.address)
        self._end_exchange()
        if not (asked.channel and terms.epoch == self._epoch and root == known.root):
            self.channels.replace(None)
        self._credentials.update(
            root=root,
            coap_port=terms.coap_port,
            default_kem=terms.default_kem,
            default_signature=terms.default_signature,
        )
        has_crossed = crosses_bridge([known.root, *terms.roots])
        if any((self._follow_default_pair(), self._follow_policy(terms), has_crossed)):
            self.schedule.restart()  # the next sync shows the server what the node has taken
            return None
        if terms.refusal == Reason.REVOKED:
            self.revoked()
            self.schedule.refused(now)
        elif terms.refusal:
            self._refused(self._why_not_accepted(terms), now)
        else:
            self._take_grant(terms, asked, now)
        return terms if self.suite else None

    def _syncs_early(self, now: float) -> bool:
        if not self.suite or self.waiting:
            return False
        if self.channel and (
            self.settings.take_turn(now) or (self.thresholds and self.thresholds.take_turn(now))
        ):
            return True
        if self.channel and (self.updates.take_turn(now) or self.examination.take_turn(now)):
            return True
        return self.addresses.take_turn(self._config, now) or self.schedule.take_prompt(now)

    def _new_sync(self, held: Held, now: float, *, on_channel: bool) -> Sync:
        known, signing_key = self._credentials.membership, self._signer.public
        (store, receipted), nonce = self.receipted(), os.urandom(16)
        hands_over = not on_channel and self._hands_over()
        return Sync(
            node=known.node,
            root=known.root.key.fingerprint,
            nonce=nonce,
            run=self._run,
            epoch=self._epoch,
            signing_key=PublicKey(signing_key.algorithm, b"") if on_channel else signing_key,
            kem=self._server_key.algorithm,
            kem_key=self._server_key.id,
            kem_key_bytes=len(self._server_key.data),
            device=self._config.device,
            protocol=PROTOCOL,
            clock=self.clock(),
            store=store,
            receipted=receipted,
            settings=held.version,
            settings_refusal=held.refusal,
            overridden=as_bits(held.overridden),
            ledger_copy=self._ledger_copy.report(),
            thresholds=self.thresholds.held if self.thresholds else None,
            update=self.updates.for_sync(on_channel=on_channel),
            trial_bytes=self.trial_bytes(now),
            follows=self._followed_root(),
            handover=self._credentials.handover(nonce) if hands_over else None,
            address=self.addresses.report(self._config),
            examinable=self.examination.is_served,
            answer=self.examination.report(on_channel=on_channel),
            sent_through=self.sent_through(),
        )

    def _end_exchange(self) -> None:
        self.schedule.answered()
        self.suite, self.channels.doubted = None, False

    def _take_grant(self, terms: Terms, asked: OpenSync, now: float) -> None:
        """Sets `suite`, unless more of the server's key is to come, or it wants the ledger copy."""
        config, credentials, key = self._config, self._credentials, self._server_key
        self.schedule.pace.answered(now - asked.sent)
        self.refusal, self._epoch, self.trial = None, terms.epoch, terms.trial
        credentials.update(revoked=False, reported_broken=False, handing_over=False)
        kem = key.add_piece(terms, config.backends.get(key.algorithm), now)
        if self._ledger_copy.answered(terms) or not kem:
            self.schedule.restart()
            return
        credentials.update(kem_key=key.public)
        self.schedule.granted(now)
        self.suite = Suite(
            root=credentials.membership.root.key.id,
            node=credentials.membership.node,
            epoch=terms.epoch,
            signer=self._signer,
            kem=kem,
            cipher=crypto.cipher(config.cipher, config.backends.get(config.cipher)),
            codec=Codec(config.compression),
        )
        if not asked.channel:
            log.info("synced: sealing with %s and %s", *self._pair_in_use())

    def _pair_in_use(self) -> tuple[str, str]:
        return self._server_key.algorithm, self._signer.public.algorithm

    def _pair_wanted(self) -> tuple[str, str]:
        kem, signature, self.below_floor = choose_pair(self._config, self._credentials.membership)
        return kem, signature

    def _follow_default_pair(self) -> bool:
        """Whether the fleet's defaults have made the node switch, so that it must sync again."""
        if self._pair_wanted() == self._pair_in_use():
            return False
        try:
            self._switch_pair()
        except OSError as error:
            log.error("the pair stays as it is, since no new key can be saved: %s", error)
            return False
        return True

    def _hands_over(self) -> bool:
        """A server that has gone back may have forgotten the identity, and then gives no terms."""
        return self._credentials.membership.handing_over or self.schedule.pace.failures > 0

    def _may_take(self, algorithm: str) -> bool:
        return may_anchor(algorithm, "signature", self._config.allow)

    def _followed_root(self) -> str:
        return self._offered_root if self._may_take(self._offered_root) else ""

    def _follow_policy(self, terms: Terms) -> bool:
        """Whether the node has accepted a new root's algorithm, or taken another identity."""
        followed, self._offered_root = self._followed_root(), terms.offered_root
        accepts_root = self._followed_root() not in ("", followed)
        wanted, credentials = terms.use_identity, self._credentials
        if wanted == credentials.identity.public.algorithm or not self._may_take(wanted):
            return accepts_root
        signature = self._signer.public.algorithm
        try:
            backend = self._config.backends.get(signature)
            self._signer = credentials.take_identity(wanted, signature, backend)
        except OSError as error:
            log.error("the identity stays as it is, since no new key can be saved: %s", error)
            return accepts_root
        log.info("taking an identity of %s", wanted)
        self.channels.replace(None)
        return True

    def _warn_of_disallowed_keys(self) -> None:
        identity = self._credentials.identity.public.algorithm
        if warning := disallowed_keys_note(self._config, self._credentials.membership, identity):
            log.warning(warning)

    def _switch_pair(self) -> None:
        (kem, signature), backends = self._pair_wanted(), self._config.backends
        crypto.kem(kem, backends.get(kem))
        self._signer = self._credentials.signer(signature, backends.get(signature))
        self._server_key.start_with(kem, self._credentials.membership.kem_key)
        self.start_over()

    def _why_not_accepted(self, terms: Terms) -> str:
        names = " or ".join(name for name in self._pair_in_use() if name not in terms.accepts)
        if terms.use_identity and not names:
            return (
                f"The server knows this card by another identity, of {terms.use_identity}. Put "
                "that under `allow` in node.toml, or enrol with a new token and --again."
            )
        return (
            f"The server does not accept {names or 'this node'} ({terms.refusal}). Choose another, "
            f"or have it installed and named under `allow` in server.toml. {self.below_floor or ''}"
        ).rstrip()

    def _refused(self, why: str, now: float) -> None:
        self._note_refusal(why)
        self.schedule.refused(now)

    def _note_refusal(self, why: str) -> None:
        if why != self.refusal:
            log.error(why)
        self.refusal = why


def _sealing(config: UplinkSettings) -> tuple[object, ...]:
    return (
        config.kem,
        config.signature,
        config.allow,
        config.cipher,
        config.compression,
        config.backends,
    )
